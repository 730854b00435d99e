"""Compiles a step, with the few additions that tools and the answer need. Lines stay as they were."""

from __future__ import annotations

import _ast
import sys

from loudly.sandbox.wire import ANSWER_TOOL
from loudly.sandbox.worker.last_value import keep_last_value
from loudly.sandbox.worker.nodes import blocks, call, load, make, statement, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import CodeType
    from typing import Any

# Builtins that the additions use. No code can spell these names, so none can clash with them.
ANSWERED = "<answered>"
GUARD = "<guard>"
UNLESS_ENDED = "<unless ended>"
CALLEE = "<callee>"
RECLAIM = "<reclaim>"

_DEFINITIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.ClassDef)
_TRIES = (_ast.Try, _ast.TryStar)
_MAY_SWALLOW = (_ast.With, _ast.AsyncWith, _ast.TryStar)


def lines_of(code: str) -> list[str]:
    """As the compiler counts them: `splitlines` also breaks at form feeds and Unicode separators."""
    return code.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def compile_step(code: str, filename: str, tools: Collection[str]) -> CodeType:
    # Python takes deeper expressions from text than from a tree, unless the tree is given more room.
    # In 3.12 that room is fixed, at about 1,500 levels in 3.12.1.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 4000))
    try:
        return _compile(code, filename, tools, guard=True)
    except SyntaxError as error:
        # A guard counts towards Python's limit of about 20 nested blocks, and must not make code invalid.
        if "statically nested" not in error.msg:
            raise
        return _compile(code, filename, tools, guard=False)
    finally:
        sys.setrecursionlimit(limit)


def _compile(code: str, filename: str, tools: Collection[str], guard: bool) -> CodeType:
    tree: Any = compile(code.removeprefix("\ufeff"), filename, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    keep_last_value(tree.body)
    if any(name in code for name in tools):
        _protect_calls(tree, tools)
    if tools:
        _reclaim_names(tree.body, tools)
    if ANSWER_TOOL in tools:
        _let_answer_through(tree.body, guard)
    program: CodeType = compile(tree, filename, "exec", dont_inherit=True, optimize=0)
    return program


def _protect_calls(tree: Any, tools: Collection[str]) -> None:
    for node in [node for node in walk(tree) if type(node) is _ast.Call]:
        if type(name := node.func) is _ast.Name and name.id in tools:
            node.func = call(load(CALLEE, name), make(_ast.Constant, name, value=name.id), name)


def _reclaim_names(block: list[Any], tools: Collection[str]) -> None:
    """Follows each global statement that binds a tool's name with one that takes the name back."""
    rewritten = []
    for node in block:
        rewritten.append(node)
        if any(name in tools or name == "*" for name in _bound_by(node)):
            rewritten.append(statement(call(load(RECLAIM, node))))
        if not isinstance(node, _DEFINITIONS):
            for inner in blocks(node):
                _reclaim_names(inner, tools)
    block[:] = rewritten


def _bound_by(node: Any) -> list[str]:
    if isinstance(node, _DEFINITIONS):
        return [node.name]
    if isinstance(node, _ast.Import | _ast.ImportFrom) and getattr(node, "module", "") != "__future__":
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, _ast.Assign | _ast.AnnAssign):
        targets = node.targets if isinstance(node, _ast.Assign) else [node.target]
        return [part.id for target in targets for part in walk(target) if type(part) is _ast.Name]
    return []


def _let_answer_through(block: list[Any], guard: bool) -> None:
    """No `except` may catch the answer, and no `finally` or context manager may drop it."""
    for index, node in enumerate(block):
        for inner in blocks(node):
            _let_answer_through(inner, guard)
        if isinstance(node, _TRIES) and node.handlers:
            first = node.handlers[0]
            again = make(_ast.Raise, first, exc=None, cause=None)
            node.handlers.insert(
                0, make(_ast.ExceptHandler, first, type=load(ANSWERED, first), name=None, body=[again])
            )
        if last := getattr(node, "finalbody", None):
            last.insert(0, statement(call(load(UNLESS_ENDED, last[0]))))
        if guard and (isinstance(node, _MAY_SWALLOW) or getattr(node, "finalbody", None)):
            item = _ast.withitem(context_expr=call(load(GUARD, node)), optional_vars=None)
            block[index] = make(_ast.With, node, items=[item], body=[node])
