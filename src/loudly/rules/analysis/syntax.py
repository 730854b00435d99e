"""Generated code as a tree, parsed and walked once however many rules ask. Nobody may change a tree."""

import ast
import warnings
from collections.abc import Sequence
from functools import lru_cache

_LEAVES = frozenset({ast.Name, ast.Constant})


@lru_cache(maxsize=4)
def parse(code: str) -> ast.Module:
    # The parser warns of things such as "\d", which are no concern of whoever reads a trace.
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def syntax_tree(code: str) -> ast.Module | None:
    try:
        return parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


@lru_cache(maxsize=4)
def nodes_of(code: str) -> Sequence[ast.AST]:
    """Empty for code that does not parse."""
    tree = syntax_tree(code)
    return nodes_in(tree) if tree else ()


def last_name(node: ast.AST) -> str:
    """`write` of both `write` and `file.write`. Empty for any other node."""
    return node.id if type(node) is ast.Name else node.attr if type(node) is ast.Attribute else ""


def columns_of(node: ast.stmt | ast.expr | ast.excepthandler, line: bytes) -> tuple[int, int]:
    """Where the node stands on its first line, in characters. The parser counts bytes."""
    end = node.end_col_offset if node.end_lineno == node.lineno else len(line.rstrip())
    return len(line[: node.col_offset].decode(errors="ignore")), len(line[:end].decode(errors="ignore"))


def nodes_in(tree: ast.AST) -> list[ast.AST]:
    """As `ast.walk`, in a third of its time, but without the `Load` or `Store` below a name.

    >>> [type(node).__name__ for node in nodes_in(parse("f(1)"))]
    ['Module', 'Expr', 'Call', 'Name', 'Constant']
    """
    nodes = [tree]
    for node in nodes:
        if type(node) in _LEAVES:
            continue
        for name in node._fields:
            child = getattr(node, name)
            if type(child) is list:
                for item in child:
                    if isinstance(item, ast.AST):
                        nodes.append(item)
            elif child is not None and isinstance(child, ast.AST):
                nodes.append(child)
    return nodes
