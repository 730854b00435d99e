"""Which calls of generated code stand in a loop that may never end. The code is only ever parsed."""

import ast
import builtins
from collections import deque
from collections.abc import Iterable, Iterator

from loudly.rules.analysis.syntax import last_name, nodes_in, nodes_of, syntax_tree
from loudly.trace.events import Code

# Where repeats within one step stop the run, unless `repeats` is higher still.
MOST_FAILURES = 10
MOST_ENDLESS_CALLS = 100

# What is kept of code that is not stored whole: it makes calls in a loop of that kind.
ENDLESS_LOOP = "endless-loop"
FINITE_LOOP = "finite-loop"

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MAPS = frozenset({"map", "apply", "applymap", "starmap", "filter", "sorted"})
_LOOP_WORDS = ("while", "for", "map", "apply", "filter", "sorted", "def ", "iter")


class StepCodes:
    """The code of an agent's latest steps. It is parsed only when a call has repeated for long."""

    def __init__(self) -> None:
        self._codes: deque[Code] = deque(maxlen=64)
        self._endless_names: set[str] | None = None

    def add(self, code: Code) -> None:
        self._codes.append(code)
        self._endless_names = None

    def may_never_end(self, tool: str) -> bool:
        """Whether the latest code calls the tool in a `while` or its like."""
        code = self._codes[-1]
        if code.marks:
            return FINITE_LOOP not in code.hints and any(ENDLESS_LOOP in each.hints for each in self._codes)
        if self._endless_names is None:
            self._endless_names = endlessly_used_names(code.code, (each.code for each in self._codes))
        return tool in self._endless_names


class _Program:
    """Steps that share their names. A later definition takes the place of an earlier one."""

    def __init__(self, codes: Iterable[str]) -> None:
        self._definitions: dict[str, ast.AST] = {}
        for code in codes:
            for node in nodes_of(code):
                if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
                    self._definitions[node.name] = node
                elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                    self._definitions[node.targets[0].id] = node.value

    def reached(self, roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
        """The nodes below these, and those of every helper that they use."""
        waiting, followed = list(roots), set()
        while waiting:
            for node in nodes_in(waiting.pop()):
                yield node
                name = last_name(node)
                if name not in followed and _is_callable(helper := self._definitions.get(name)) and helper:
                    followed.add(name)
                    waiting.append(helper)

    def endless_parts(self, nodes: list[ast.AST]) -> Iterator[ast.AST]:
        for node in nodes:
            if self._is_endless(node):
                # What stands under `else` runs once.
                yield from [node.test, *node.body] if isinstance(node, ast.While) else [node]
            elif isinstance(node, ast.Call) and self._repeats_its_argument(last_name(node.func)):
                yield from (*node.args, *node.keywords)

    def _is_endless(self, node: ast.AST) -> bool:
        if isinstance(node, ast.For | ast.AsyncFor):
            return self._never_runs_out(node.iter)
        if isinstance(node, _COMPREHENSIONS):
            return any(self._never_runs_out(each.iter) for each in node.generators)
        if isinstance(node, _FUNCTIONS):
            return _calls_itself_unchanged(node)
        if isinstance(node, ast.Call) and last_name(node.func) in ("iter", "map"):
            return self._never_runs_out(node)
        return isinstance(node, ast.While)

    def _never_runs_out(self, items: ast.AST | None, depth: int = 8) -> bool:
        if isinstance(items, ast.Name) and depth:
            return self._never_runs_out(self._definitions.get(items.id), depth - 1)
        if not isinstance(items, ast.Call) or not depth:
            return False
        name, given = last_name(items.func), len(items.args) + len(items.keywords)
        if isinstance(helper := self._definitions.get(name), _FUNCTIONS):
            loops = (node for node in nodes_in(helper) if isinstance(node, ast.While))
            return any(isinstance(node, ast.Yield) for loop in loops for node in nodes_in(loop))
        if name in ("count", "cycle", "repeat"):
            # Not the methods of a list or a table.
            module = last_name(items.func.value) if isinstance(items.func, ast.Attribute) else "itertools"
            return module in ("itertools", "it") and (name != "repeat" or given == 1)
        if name == "iter" and given == 2:
            return True
        sources = {"enumerate": items.args[:1], "zip": items.args, "map": items.args[1:]}.get(name)
        return bool(sources) and all(self._never_runs_out(each, depth - 1) for each in sources or ())

    def _repeats_its_argument(self, name: str) -> bool:
        """As `until` does in `until(lambda: status() == "done")`."""
        helper = self._definitions.get(name)
        if not isinstance(helper, _FUNCTIONS):
            return False
        loops = filter(self._is_endless, nodes_in(helper))
        called = {
            last_name(node.func) for loop in loops for node in nodes_in(loop) if isinstance(node, ast.Call)
        }
        return not called.isdisjoint(_parameters(helper))


def endlessly_used_names(code: str, earlier: Iterable[str] = ()) -> set[str]:
    """The names that the code uses in a `while` or its like, also through helpers of `earlier` steps.

    >>> sorted(endlessly_used_names("while busy(): pass\\nfor row in rows: rate()"))
    ['busy']
    """
    tree = syntax_tree(code)
    if tree is None:
        return set()
    program = _Program([*earlier, code])
    # A helper runs only where it is used.
    run = list(program.reached(node for node in tree.body if not isinstance(node, _FUNCTIONS)))
    return {last_name(node) for node in program.reached(program.endless_parts(run))} - {""}


def loop_hints(code: str) -> tuple[str, ...]:
    """
    >>> loop_hints("while busy(): pass"), loop_hints("[rate() for row in rows]"), loop_hints("rate()")
    (('endless-loop',), ('finite-loop',), ())
    """
    if not any(word in code for word in _LOOP_WORDS):
        return ()
    nodes = list(nodes_of(code))
    parts = list(_Program([code]).endless_parts(nodes))
    endless = {node for part in parts for node in nodes_in(part)}
    finite = (
        inner
        for node in nodes
        if isinstance(node, (ast.For, *_COMPREHENSIONS)) or _is_map(node)
        for inner in nodes_in(node)
        if inner not in endless
    )
    found = {
        ENDLESS_LOOP: any(map(_may_call_a_tool, endless)),
        FINITE_LOOP: any(map(_may_call_a_tool, finite)),
    }
    return tuple(hint for hint, holds in found.items() if holds)


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {node.arg for node in nodes_in(function.args) if isinstance(node, ast.arg)}


def _is_callable(definition: ast.AST | None) -> bool:
    """A variable that holds a tool's result does not call the tool again."""
    if isinstance(definition, ast.Call):
        return last_name(definition.func) == "partial"
    return isinstance(definition, (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.Name))


def _calls_itself_unchanged(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Recursion that is a `while` in other words. One that works through its arguments comes to an end."""
    nodes = nodes_in(function)
    assigned = {node.id for node in nodes if type(node) is ast.Name and type(node.ctx) is ast.Store}
    unchanged = _parameters(function) - assigned
    return any(
        isinstance(node.func, ast.Name)
        and node.func.id == function.name
        and all(
            isinstance(value, ast.Name) and value.id in unchanged
            for value in (*node.args, *(keyword.value for keyword in node.keywords))
        )
        for node in nodes
        if isinstance(node, ast.Call)
    )


def _is_map(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) in _MAPS


def _may_call_a_tool(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return _is_map(node) or (isinstance(node.func, ast.Name) and not hasattr(builtins, node.func.id))
