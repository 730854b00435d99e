"""One agent's code, step after step."""

import ast
from collections.abc import Collection, Iterable

from loudly.rules.analysis.flow.statements import Statements
from loudly.rules.analysis.flow.step_flow import StepFlow
from loudly.rules.analysis.flow.values import UNKNOWN, Listing, Scope
from loudly.rules.analysis.flow.walk import Memory, OutOfFuel
from loudly.rules.analysis.syntax import parse

MAX_CODE_CHARACTERS = 200_000
# In visits to nodes of the tree. The base pays for helpers of earlier steps.
_BASE_FUEL = 10_000
_FUEL_PER_CHARACTER = 4


class Flow:
    def __init__(self, tools: Collection[str] = (), *, variables: Iterable[str] = ()) -> None:
        """Without `tools`, a tool is any called name that is not a builtin, imported or defined.

        `variables` are the names that the agent was handed with its task.
        """
        self._memory = Memory(tools, infers=not tools, scope=Scope(None, [dict.fromkeys(variables, UNKNOWN)]))
        self._steps = 0

    def step(
        self,
        code: str,
        *,
        number: int | None = None,
        failed_at: int | None = None,
        text_tools: Collection[str] = (),
    ) -> StepFlow:
        """Never raises. Code that does not parse did nothing.

        `failed_at` is the line of the step's error. `text_tools` are known to return a string.
        """
        self._steps += 1
        number = self._steps if number is None else number
        if len(code) > MAX_CODE_CHARACTERS:
            return self.skip(number)
        try:
            tree = parse(code)
        except (SyntaxError, ValueError):
            return StepFlow(number)
        except (RecursionError, MemoryError):
            return self.skip(number)
        fuel = _BASE_FUEL + _FUEL_PER_CHARACTER * len(code)
        walk = Statements(self._memory, Listing(number, code.encode().splitlines()), text_tools, fuel)
        try:
            _run(walk, tree.body, failed_at)
            _read_unused_helpers(walk)
        except (OutOfFuel, RecursionError):
            walk.found.complete = self.skip(number).complete
        walk.found.cuts = list(walk.cuts.values())
        walk.found.helpers = list(walk.helpers)
        return walk.found

    def skip(self, number: int) -> StepFlow:
        """A step ran whose code cannot be read. It may have bound any name to anything."""
        self._memory.scope = Scope()
        self._memory.blind = True
        return StepFlow(number, complete=False)

    def expect(self, names: Iterable[str]) -> None:
        """Where the tools are not listed, these are known to be among them before any call."""
        if self._memory.infers:
            self._memory.inferred.update(names)

    def disown(self, name: str) -> None:
        """A name that was taken for a tool has turned out not to exist."""
        self._memory.inferred.discard(name)
        if self._memory.infers and self._memory.scope.get(name) is None:
            self._memory.scope.set(name, UNKNOWN)


def _run(walk: Statements, body: list[ast.stmt], failed_at: int | None) -> None:
    spans = (node for node in body if failed_at and node.lineno <= failed_at <= (node.end_lineno or 0))
    failed = next(spans, None)
    if isinstance(failed, ast.FunctionDef | ast.AsyncFunctionDef) and failed.lineno != failed_at:
        # The error is inside a helper, so the step got as far as its first use.
        later = body[body.index(failed) + 1 :]
        failed = next((node for node in later if _uses(node, failed.name)), None)
        failed_at = failed.lineno if failed else None
    # smolagents names only the outermost statement, which may have run to its end.
    walk.last_line = failed.end_lineno if failed and failed.lineno == failed_at else failed_at
    try:
        walk.block(body)
    finally:
        walk.found.calls = list(walk.calls.values())


def _uses(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement))


def _read_unused_helpers(walk: Statements) -> None:
    """They show what they do to tools, though their calls were not made and they changed no name."""
    answer, inferred = walk.found.answer, walk.memory.inferred
    for function in walk.defined:
        if not function.used:
            walk.scope.layers.append({})
            walk.enter(function, function.node, [], {})
            walk.scope.layers.pop()
    # A name that only an unused helper calls may yet be defined.
    inferred -= {call.tool for call in walk.calls.values()} - {call.tool for call in walk.found.calls}
    walk.found.answer = answer
