"""The value of a step: that of its last statement, as in smolagents.

An assignment's is what it assigned. A block's is the last one in it that is not None. `while` has none.

A `for` loop must run at full speed, so its assignments are not followed: their variables are read when it
has ended, and the last in the source wins. What it assigns to an item or an attribute is not seen.
"""

from __future__ import annotations

import _ast

from loudly.sandbox.worker.nodes import blocks, call, load, make, statement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The names that an assignment binds, or the attribute that holds an expression's value; and whether
    # it stands under a condition.
    Source = tuple[tuple[str, ...] | str, bool]

KEEPER = "<last value>"

_BRANCHING = (_ast.If, _ast.Try, _ast.TryStar, _ast.With, _ast.Match)
# The usual calls in a hot loop. They give None, so there is nothing to keep.
_NO_VALUE = {"print", "append", "appendleft", "add", "extend", "update", "insert", "heappush"}
_MISSING = object()


class LastValue:
    """What the rewritten code reports to."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.value: Any = None
        self._variables = variables
        self._before: dict[str, Any] = {}
        self._nothing_to_read = False

    def __getitem__(self, key: Any) -> Any:
        """Turns what stands between brackets, slices included, into a value."""
        return key

    def keep(self, value: Any) -> Any:
        if value is not None:
            self.value = value
        return value

    def before_loop(self, items: Any, names: tuple[str, ...]) -> Any:
        self._before = {name: self._variables.get(name, _MISSING) for name in names}
        self._nothing_to_read = type(items) in (list, tuple, range, dict, set, str) and not items
        return items

    def after_loop(self, sources: tuple[Source, ...]) -> None:
        for source, conditional in () if self._nothing_to_read else sources:
            if isinstance(source, str):
                self.keep(getattr(self, source, None))
            elif all(name in self._variables for name in source):
                values = tuple(self._variables[name] for name in source)
                if not conditional or any(self._variables[name] is not self._before[name] for name in source):
                    self.keep(values if len(values) > 1 else values[0])
        # It is asked before the loop's `else` too, and must not then undo the value of that.
        self._nothing_to_read = True


def keep_last_value(body: list[Any]) -> None:
    if body:
        body[-1:] = _keeping(body[-1])


def _keeper(attribute: str, at: Any, context: Any = _ast.Load) -> Any:
    return make(_ast.Attribute, at, value=load(KEEPER, at), attr=attribute, ctx=context())


def _keeping(node: Any) -> list[Any]:
    """The statements that do what `node` does, and report its value."""
    if isinstance(node, _ast.Expr | _ast.Assign | _ast.AnnAssign) and node.value is not None:
        node.value = call(_keeper("keep", node.value), node.value)
    elif isinstance(node, _ast.AugAssign) and isinstance(node.target, _ast.Name):
        return [node, statement(call(_keeper("keep", node), load(node.target.id, node)))]
    elif isinstance(node, _ast.AugAssign):
        return _keeping_update(node)
    elif isinstance(node, _BRANCHING):
        for block in blocks(node):
            if block is not getattr(node, "finalbody", None):
                block[:] = [new for old in block for new in _keeping(old)]
    elif isinstance(node, _ast.For):
        return _keeping_loop(node)
    return [node]


def _keeping_update(node: Any) -> list[Any]:
    """`a[i] += x` in its three parts, since to read `a[i]` again afterwards could run code twice."""

    def hold(slot: str, value: Any) -> Any:
        return make(_ast.Assign, node, targets=[_keeper(slot, node, _ast.Store)], value=value)

    target = node.target
    steps, place = [hold("owner", target.value)], {"attr": getattr(target, "attr", None)}
    if isinstance(target, _ast.Subscript):
        key = make(_ast.Subscript, node, value=load(KEEPER, node), slice=target.slice, ctx=_ast.Load())
        steps.append(hold("key", key))
        place = {"slice": _keeper("key", node)}
    read, write = (
        make(type(target), target, value=_keeper("owner", node), ctx=context(), **place)
        for context in (_ast.Load, _ast.Store)
    )
    node.target = _keeper("item", node, _ast.Store)
    kept = call(_keeper("keep", node), _keeper("item", node))
    return [*steps, hold("item", read), node, make(_ast.Assign, node, targets=[write], value=kept)]


def _keeping_loop(loop: Any) -> list[Any]:
    sources = tuple(_sources_in(loop.body, conditional=False))
    otherwise = [new for old in loop.orelse for new in _keeping(old)]
    if not sources:
        loop.orelse = otherwise
        return [loop]
    names = tuple(name for source, _ in sources if not isinstance(source, str) for name in source)
    loop.iter = call(_keeper("before_loop", loop.iter), loop.iter, make(_ast.Constant, loop, value=names))
    read = statement(call(_keeper("after_loop", loop), make(_ast.Constant, loop, value=sources)))
    loop.orelse = [read, *otherwise]
    return [loop, read]


def _sources_in(block: list[Any], conditional: bool) -> list[Source]:
    found: list[Source] = []
    for index, node in enumerate(block):
        if isinstance(node, _ast.Assign | _ast.AugAssign | _ast.AnnAssign) and node.value is not None:
            target = node.targets[0] if isinstance(node, _ast.Assign) else node.target
            parts = getattr(target, "elts", [target])
            if parts and all(isinstance(part, _ast.Name) for part in parts):
                found.append((tuple(part.id for part in parts), conditional))
        elif isinstance(node, _ast.Expr) and _called_name(node.value) not in _NO_VALUE:
            slot = f"at_{node.lineno}_{node.col_offset}"
            block[index] = make(
                _ast.Assign, node, targets=[_keeper(slot, node, _ast.Store)], value=node.value
            )
            found.append((slot, conditional))
        elif isinstance(node, (*_BRANCHING, _ast.For)):
            for inner in blocks(node):
                found += _sources_in(inner, conditional or not isinstance(node, _ast.For | _ast.With))
    return found


def _called_name(expression: Any) -> str | None:
    function = getattr(expression, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", None)
