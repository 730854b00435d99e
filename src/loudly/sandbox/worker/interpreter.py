"""Runs the steps of generated code on CPython, in one module that lasts from step to step.

This is about meaning, not safety: the kernel confines the worker. The worker's start is timed, so this
module and those that it needs import next to nothing until they have a use for it.
"""

from __future__ import annotations

import builtins
import io
import math
import sys

from loudly.sandbox.refusals import blamed
from loudly.sandbox.worker import rewrite
from loudly.sandbox.worker.last_value import KEEPER, LastValue
from loudly.sandbox.worker.toolbox import Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import ModuleType
    from typing import Any

    from loudly.sandbox.worker.toolbox import CallTool

# What smolagents lets code use without an import.
_MATH = "ceil floor log exp sin cos tan asin acos atan atan2 degrees radians sqrt"


class Outcome:
    """How a step ended. `error` has the keys kind, error_type, line and message."""

    __slots__ = ("error", "is_final", "value")

    def __init__(self, value: Any = None, error: dict[str, Any] | None = None, is_final: bool = False):
        self.value = value
        self.error = error
        self.is_final = is_final


def is_allowed(module: str, imports: Iterable[str]) -> bool:
    """As in smolagents: "a" allows only `a`, "a.b" allows `a` too, and "a.*" allows `a` and all below it."""
    for entry in imports:
        for wanted, given in zip(module.split("."), [*entry.split("."), None], strict=False):
            if given == "*":
                return True
            if given != wanted:
                break
        else:
            return True
    return False


def _is_variable(name: object) -> bool:
    """Code can put any key into `globals()`."""
    return isinstance(name, str) and name.isidentifier() and not name.startswith("__")


class Interpreter:
    """`confined` only chooses the words for a PermissionError: the sandbox's refusal, or the system's."""

    def __init__(self, imports: Iterable[str], call_tool: CallTool, *, confined: bool = True) -> None:
        self.imports = list(imports)
        self.confined = confined
        self._step = 0
        # By file name: the step's number and code.
        self._sources: dict[str, tuple[int, str]] = {}
        self._unpublished: list[str] = []
        # Generated code has builtins of its own, so libraries see neither the tools nor the allow-list.
        self._builtins: dict[str, Any] = {
            **{name: getattr(math, name) for name in _MATH.split()},
            **vars(builtins),
            "__import__": self._import,
            "exit": sys.exit,
            "quit": sys.exit,
        }
        self._module: ModuleType = type(sys)("__main__")
        self._globals = vars(self._module)
        self._tools = Toolbox(call_tool, self._globals, self._builtins)

    def set_tools(self, names: Iterable[str]) -> None:
        """These take the place of all earlier tools."""
        self._tools.replace(names)

    def set_variables(self, variables: dict[str, Any]) -> None:
        self._globals.update(variables)

    def variables(self) -> dict[str, Any]:
        """Those that the code or the host has set."""
        named = self._globals.items()
        return {name: value for name, value in named if _is_variable(name)}

    def run(self, code: str, step: int | None = None) -> Outcome:
        """Never raises. Errors in later steps call this one `step`: by default, the last one's plus 1."""
        self._step = self._step + 1 if step is None else step
        filename = f"<step {self._step}>"
        if filename in self._sources:
            # A second run counts from 1 again, and the first one's functions still need their lines.
            filename = f"<step {self._step} #{len(self._sources)}>"
        while filename in self._sources:
            filename = f"{filename[:-1]}'>"
        try:
            program = rewrite.compile_step(code, filename, self._tools.names)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            from loudly.sandbox.worker.explain import explain_syntax

            return Outcome(error=explain_syntax(error, code))

        self._sources[filename] = self._step, code
        self._unpublished.append(filename)
        self._publish_sources()
        self._globals["__builtins__"] = self._builtins
        self._builtins[KEEPER] = last = LastValue(self._globals)
        self._tools.begin_step()
        main, stdin, stdout = sys.modules["__main__"], sys.stdin, sys.stdout
        sys.modules["__main__"], sys.stdin = self._module, io.TextIOWrapper(io.BytesIO(), "utf-8")
        try:
            exec(program, self._globals)
            outcome = Outcome(last.value)
        except BaseException as error:
            outcome = Outcome(error=None if self._tools.answered else self._explain(error, filename))
        finally:
            sys.modules["__main__"], sys.stdin, sys.stdout = main, stdin, stdout
            self._builtins.pop(KEEPER, None)
        if (notes := self._tools.end_step()) and not stdout.closed:
            stdout.write(notes)
        return Outcome(self._tools.answer, is_final=True) if self._tools.answered else outcome

    def _explain(self, error: BaseException, filename: str) -> dict[str, Any]:
        try:
            from loudly.sandbox.worker.explain import explain

            return explain(error, filename, self._sources, self._tools.raiser_of(error), self.confined)
        except Exception as trouble:
            # The code may have left no memory, or no file descriptor, to do better with.
            name, line, entry = type(error).__name__, None, error.__traceback__
            while entry:
                if entry.tb_frame.f_code.co_filename in self._sources:
                    line = entry.tb_lineno
                entry = entry.tb_next
            is_full = isinstance(error, MemoryError) or isinstance(
                trouble, MemoryError | OSError | ImportError
            )
            return {
                "kind": "limit" if is_full else "runtime",
                "error_type": name,
                "line": line,
                "message": f"{name} on line {line}. Free memory and open files: the sandbox limits both.",
            }

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        # C code, such as `strptime`, imports through its caller's builtins, and always in this way.
        from_library = globals is not None and fromlist == []
        if not (from_library or level or name == "__future__" or is_allowed(name, self.imports)):
            error = ImportError(
                f"Import of {name} is not allowed. Authorized imports are: {sorted(self.imports)}", name=name
            )
            advice = "This is the user's rule, and will not change. Use the allowed modules or your tools."
            raise blamed(error, "policy", advice)
        module = builtins.__import__(name, globals, locals, fromlist, level)
        self._publish_sources()
        return module

    def _publish_sources(self) -> None:
        """Lets `traceback` and `inspect` quote generated code, once something has loaded their cache."""
        if self._unpublished and (cache := getattr(sys.modules.get("linecache"), "cache", None)) is not None:
            for filename in self._unpublished:
                code = self._sources[filename][1]
                lines = [f"{line}\n" for line in rewrite.lines_of(code)]
                cache[filename] = len(code), None, lines, filename
            self._unpublished.clear()
