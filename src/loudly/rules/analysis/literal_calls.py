"""The tool calls that a step's code spells out, for sources that do not record them."""

import ast
import builtins
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from loudly.rules.analysis.syntax import nodes_in, nodes_of, parse
from loudly.trace.roles import role_of

_BUILTINS = frozenset(dir(builtins))
_BINDING = frozenset({ast.Name, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.alias})


class LiteralCall(NamedTuple):
    tool: str
    # None unless the call runs exactly once, and all its arguments are literals.
    arguments: dict[str, Any] | None
    # The step's output is this call's result, with at most fixed text around it.
    shown: bool = False


class CallReader:
    """Reads the steps of one run in order, since a name that one step defines is no tool in the next."""

    def __init__(self) -> None:
        self._own: set[str] = set()

    def read(self, code: str, tools: Collection[str]) -> Sequence[LiteralCall]:
        bound, called = _names(code)
        self._own.update(bound)
        names = frozenset(
            name
            for name in called
            if name not in self._own
            and (name in tools if tools else name and name not in _BUILTINS)
            and role_of(name) != "answer"
        )
        return _calls_of(code, names) if names else ()


# Several rules read each step.
@lru_cache(maxsize=2)
def _names(code: str) -> tuple[list[str], list[str]]:
    """Those that the code binds and those that it calls, each as often as it does."""
    nodes = nodes_of(code)
    return _bound_names(nodes), [getattr(node.func, "id", "") for node in nodes if type(node) is ast.Call]


@lru_cache(maxsize=2)
def _calls_of(code: str, tools: frozenset[str]) -> Sequence[LiteralCall]:
    is_alone = sum(name in tools for name in _names(code)[1]) == 1
    found = []
    literals: dict[str, ast.expr] = {}
    for statement in parse(code).body:
        value = statement.value if isinstance(statement, ast.Assign | ast.Expr) else None
        nodes = nodes_in(statement)
        for node in nodes:
            if type(node) is ast.Call and (tool := getattr(node.func, "id", "")) in tools:
                once = node is value or node in _printed(value)
                shown = once and is_alone and _shows_only(code, statement, node)
                found.append(LiteralCall(tool, _arguments(node, literals) if once else None, shown))
        for name in _bound_names(nodes) if literals else ():
            literals.pop(name, None)
        # Only constants, since a list may be changed in place.
        if isinstance(value, ast.Constant) and (name := _target(statement)):
            literals[name] = value
    return found


def _bound_names(nodes: Sequence[ast.AST]) -> list[str]:
    return [name for node in nodes if type(node) in _BINDING and (name := _bound_name(node))]


def _bound_name(node: ast.AST) -> str:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return node.id
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node.name
    return node.asname or node.name if isinstance(node, ast.alias) else ""


def _target(statement: ast.stmt) -> str:
    return getattr(statement.targets[0], "id", "") if isinstance(statement, ast.Assign) else ""


def _printed(node: ast.AST | None) -> list[ast.expr]:
    return node.args if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print" else []


def _shows_only(code: str, statement: ast.stmt, call: ast.Call) -> bool:
    shown = [part for node in nodes_of(code) for part in _printed(node) if not isinstance(part, ast.Constant)]
    last = parse(code).body[-1]
    if isinstance(last, ast.Expr | ast.Assign) and not _printed(last.value):
        shown.append(last.value)
    name = _target(statement)
    stores = _names(code)[0].count(name)
    return bool(shown) and stores < 2 and all(p is call or getattr(p, "id", None) == name for p in shown)


def _arguments(call: ast.Call, literals: dict[str, ast.expr]) -> dict[str, Any] | None:
    given = {str(position): value for position, value in enumerate(call.args)}
    given.update((keyword.arg or "**", keyword.value) for keyword in call.keywords)
    try:
        return {
            name: ast.literal_eval(literals.get(getattr(value, "id", ""), value))
            for name, value in given.items()
        }
    except (ValueError, TypeError, RecursionError):
        return None
