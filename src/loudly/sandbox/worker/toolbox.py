"""Tools as generated code meets them: names that cannot be taken over, and an answer that ends the step."""

from __future__ import annotations

import _thread
import sys

from loudly.sandbox.tool_errors import is_stand_in, stand_ins_of
from loudly.sandbox.wire import ANSWER_TOOL
from loudly.sandbox.worker import rewrite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    CallTool = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]

_MISSING = object()
# What fails in these, such as drawing a chart or finding memory, failed on the way to a tool or back.
_CARRIERS = ("loudly.sandbox.worker.arguments", "loudly.sandbox.worker.unpacking", "loudly.sandbox.wire")


class Answered(BaseException):
    """Unwinds the code once the answer tool has returned."""


class Ended(BaseException):
    """The host's reply to a call was to end the step there."""


class Toolbox:
    """The tools live in the code's builtins. A global of the same name hides one, but not for long."""

    def __init__(self, call_tool: CallTool, globals: dict[str, Any], builtins: dict[str, Any]) -> None:
        self._call_tool = call_tool
        self._globals = globals
        self._builtins = builtins
        self.names: dict[str, Callable[..., Any]] = {}
        self._hidden_builtins: dict[str, Any] = {}
        self.answered = False
        # The step unwinds as it does after an answer, but no `finally` runs.
        self._ended = False
        self.answer: Any = None
        self._answering = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        # The names that this step tried to take over, and whether it was for plain data.
        self._taken: dict[str, bool] = {}
        builtins[rewrite.ANSWERED] = Answered
        builtins[rewrite.GUARD] = lambda: _Guard(self)
        builtins[rewrite.UNLESS_ENDED] = self._unwind_if_ended
        builtins[rewrite.CALLEE] = self._callee
        builtins[rewrite.RECLAIM] = self._reclaim

    def replace(self, names: Iterable[str]) -> None:
        for name in self.names:
            self._builtins.pop(name, None)
        self._builtins.update(self._hidden_builtins)
        self.names = {name: self._proxy(name) for name in names}
        self._hidden_builtins = {name: self._builtins[name] for name in self.names if name in self._builtins}
        self._builtins.update(self.names)

    def begin_step(self) -> None:
        self.answered, self.answer, self._ended = False, None, False
        self._reclaim(everything=True)
        self._taken.clear()

    def end_step(self) -> str:
        """Returns what the step's output should say about tools' names."""
        self._reclaim(everything=True)
        return "".join(
            f"Note: `{name}` is a tool, and calls still go to it. Your variable of that name lasted only "
            "for this step: give it another name.\n"
            if is_data
            else f"Note: `{name}` is a tool, so your own definition of it was ignored, and calls still go "
            "to the real tool. Call it without defining or importing it.\n"
            for name, is_data in self._taken.items()
        )

    def raiser_of(self, error: BaseException) -> str | None:
        """The tool that raised this error, if one did."""
        tool, entry = None, error.__traceback__
        while entry:
            if entry.tb_frame.f_code is Toolbox._call.__code__:
                tool = entry.tb_frame.f_locals.get("name")
            elif entry.tb_frame.f_globals.get("__name__") in _CARRIERS:
                tool = None
            entry = entry.tb_next
        return tool

    def _proxy(self, name: str) -> Callable[..., Any]:
        def tool(*args: Any, **kwargs: Any) -> Any:
            if name == ANSWER_TOOL:
                with self._answering:
                    if not self.answered:
                        self.answer = self._call(name, args, kwargs)
                        self.answered = True
                raise Answered
            if self.answered and not _is_cleaning_up():
                raise Answered
            return self._call(name, args, kwargs)

        tool.__name__ = tool.__qualname__ = name
        return tool

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._unwind_if_ended()
        try:
            return self._call_tool(name, args, kwargs)
        except Ended:
            self.answered = self._ended = True
            raise Answered from None
        except Exception as error:
            # The code cannot import a tool's own exception class. An `except` looks its name up only now.
            for stand_in in stand_ins_of(error):
                known = self._builtins.get(stand_in.__name__)
                if known is None or is_stand_in(known):
                    self._builtins[stand_in.__name__] = stand_in
            raise

    def _unwind_if_ended(self) -> None:
        if self._ended:
            raise Answered

    def _callee(self, name: str, found: Any) -> Any:
        """What `name(...)` calls. A local or a parameter of that name is left alone."""
        return self.names.get(name, found) if self._globals.get(name, _MISSING) is found else found

    def _reclaim(self, everything: bool = False) -> None:
        """Data stays until the step ends, or `price = price("fig"); print(price)` would print the tool."""
        for name in self.names.keys() & self._globals.keys():
            value = self._globals[name]
            is_data = not callable(value) and not isinstance(value, type(sys))
            if value is not self.names[name]:
                self._taken[name] = is_data
            if everything or not is_data:
                del self._globals[name]


class _Guard:
    """Stands round a statement that could swallow `Answered`, and raises it anew.

    A statement that began after the answer is part of the cleaning up, and is left to finish.
    """

    __slots__ = ("_began_late", "_tools")

    def __init__(self, tools: Toolbox) -> None:
        self._tools = tools

    def __enter__(self) -> None:
        self._began_late = self._tools.answered

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self._tools.answered and not self._began_late and kind is not Answered:
            raise Answered


def _is_cleaning_up() -> bool:
    """No `except` of generated code catches `Answered`, so only a `finally` or `__exit__` has it in hand."""
    error, seen = sys.exception(), set()
    while error is not None and id(error) not in seen:
        if isinstance(error, Answered):
            return True
        seen.add(id(error))
        error = error.__context__
    return False
