"""Small tools for syntax trees. They use `_ast`, since `ast` is slow to import."""

from __future__ import annotations

import _ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def make(kind: Any, at: Any, **fields: Any) -> Any:
    """A node in the place of `at`, so that errors keep their lines."""
    return kind(
        **fields,
        lineno=at.lineno,
        col_offset=at.col_offset,
        end_lineno=at.end_lineno,
        end_col_offset=at.end_col_offset,
    )


def load(name: str, at: Any) -> Any:
    return make(_ast.Name, at, id=name, ctx=_ast.Load())


def call(function: Any, *args: Any) -> Any:
    return make(_ast.Call, function, func=function, args=list(args), keywords=[])


def statement(expression: Any) -> Any:
    return make(_ast.Expr, expression, value=expression)


def walk(root: Any) -> Iterator[Any]:
    """Every node, without recursion: a long sum is a deep tree."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        for field in node._fields:
            child = getattr(node, field, None)
            if type(child) is list:
                waiting += [item for item in child if isinstance(item, _ast.AST)]
            elif isinstance(child, _ast.AST):
                waiting.append(child)


def blocks(node: Any) -> list[list[Any]]:
    """The lists of statements directly in a statement, in the order of the source."""
    clauses = getattr(node, "handlers", None) or getattr(node, "cases", ())
    found = [
        getattr(node, "body", None),
        *(clause.body for clause in clauses),
        getattr(node, "orelse", None),
        getattr(node, "finalbody", None),
    ]
    return [block for block in found if block]
