"""What is known of a value without running anything, and the scopes that hold such values."""

import ast
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from loudly.rules.analysis.flow.step_flow import Call, Cut, Helper, Place

# Of one value: the most calls that it remembers, and the most members that are told apart.
MAX_ORIGINS = 32
MAX_MEMBERS = 64
_MAX_JOIN_DEPTH = 3


class Listing(Struct, frozen=True):
    """The code of a step. Lines are bytes, since the parser counts in those."""

    step: int
    lines: list[bytes]


class Function(Struct, eq=False):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: "Scope"
    listing: Listing
    defaults: dict[str, "Value"]
    helper: Helper | None = None
    used: bool = False


class Value(Struct, frozen=True):
    # Every call that went into it, and every call that decided on it.
    calls: tuple[Call, ...] = ()
    deciders: tuple[Call, ...] = ()
    # The call whose result this still is, or is a part of.
    source: Call | None = None
    # `text`: known to be a string. `item`: one of a returned list. `position`: found by `.find`.
    form: Literal["whole", "text", "item", "field", "position"] = "whole"
    # A text of the agent's that quotes the result.
    composed: bool = False
    # The cut that made this piece.
    cut: Cut | None = None
    # An edit that proves to be a cut if a number is then read from it.
    edit: Place | None = None
    # A literal string, or the text that an edit or a search looked for.
    text: str | None = None
    # Of the agent's own containers: any member, and members by index or key.
    element: "Value | None" = None
    members: "Mapping[object, Value] | None" = None
    is_dict: bool = False
    function: Function | None = None
    tool: str | None = None
    # The dotted name of a builtin or of something imported.
    name: str | None = None


UNKNOWN = Value()


def union(groups: Iterable[Iterable[Call]]) -> tuple[Call, ...]:
    return tuple(islice(dict.fromkeys(chain.from_iterable(groups)), MAX_ORIGINS))


def derived(*values: Value) -> Value:
    """Something new, worked out from these."""
    calls: tuple[Call, ...] = ()
    deciders: tuple[Call, ...] = ()
    for value in values:
        if value.calls and value.calls != calls:
            calls = union((calls, value.calls)) if calls else value.calls
        if value.deciders and value.deciders != deciders:
            deciders = union((deciders, value.deciders)) if deciders else value.deciders
    return Value(calls, deciders)


def mixed(main: Value, *others: Value) -> Value:
    """`main`, which the others went into as well."""
    both = derived(main, *others)
    return replace(main, calls=both.calls, deciders=both.deciders)


def either(first: Value, second: Value, depth: int = 0) -> Value:
    """One of the two. What leads back to a tool is kept."""
    if first is second:
        return first
    main = max(first, second, key=_interest)
    if first.element is not None and second.element is not None and depth < _MAX_JOIN_DEPTH:
        element = either(first.element, second.element, depth + 1)
        main = replace(main, element=element, members=main.members if depth else None)
    return mixed(main, first, second)


def _interest(value: Value) -> tuple[bool, ...]:
    is_result = value.source is not None
    return is_result and value.form != "field", is_result, bool(value.calls), value.element is not None


def any_of(values: Iterable[Value]) -> Value:
    result = None
    for value in values:
        result = value if result is None else either(result, value)
    return result or UNKNOWN


def container(members: Mapping[object, Value], *, is_dict: bool = False) -> Value:
    element = any_of(members.values())
    apart = members if len(members) <= MAX_MEMBERS else None
    return replace(derived(element), element=element, members=apart, is_dict=is_dict)


def many(element: Value) -> Value:
    return replace(derived(element), element=element)


def member(value: Value, key: object = None) -> Value:
    """What `value[key]` gives. The key is None where it is not a literal."""
    if value.members is not None and key in value.members:
        return value.members[key]
    if value.element is not None:
        return derived(value) if key is not None and value.members else value.element
    if value.source is None or value.cut is not None:
        return replace(derived(value), source=value.source, cut=value.cut)
    is_item = value.form == "whole" and isinstance(key, int)
    return replace(derived(value), source=value.source, form="item" if is_item else "field")


def each(value: Value) -> Value:
    """What a loop over it gives."""
    if value.is_dict:
        return derived(value)
    return value.element if value.element is not None else member(value, 0)


def as_text(*parts: Value) -> Value:
    """A string that holds these."""
    for part in parts:
        if part.source is not None and part.form in ("whole", "text"):
            return replace(mixed(part, *parts), form="text", composed=part.composed or len(parts) > 1)
    return derived(*parts)


class Scope(Struct, eq=False):
    parent: "Scope | None" = None
    # A branch writes to a layer of its own, so that its cost does not grow with the number of names.
    layers: list[dict[str, Value]] = field(default_factory=lambda: [{}])
    # Declared `global` or `nonlocal`.
    outer_names: frozenset[str] = frozenset()

    def get(self, name: str) -> Value | None:
        for layer in reversed(self.layers):
            if name in layer:
                return layer[name]
        return self.parent.get(name) if self.parent else None

    def set(self, name: str, value: Value) -> None:
        if self.parent and name in self.outer_names:
            self.parent.change(name, value)
        else:
            self.layers[-1][name] = value

    def change(self, name: str, value: Value) -> None:
        """In whichever scope holds the name."""
        if self.parent and not any(name in layer for layer in self.layers):
            self.parent.change(name, value)
        else:
            self.layers[-1][name] = value
