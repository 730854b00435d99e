"""Describes the class of a host's object as data, from which the worker builds a stand-in.

No library is imported here. An object can only be of such a kind if its library is loaded already.
"""

import dataclasses
import enum
import sys
from types import MemberDescriptorType
from typing import Any, NamedTuple

from loudly.sandbox.wire import exact_strings

_SCALARS = (type(None), bool, int, float, str, bytes)
# The operators that a class may have of its own. The stand-in's library makes the others.
_OPERATORS = frozenset(
    f"__{name}__"
    for names in (
        "call len iter next getitem setitem delitem contains bool int float enter exit",
        "add sub mul truediv radd rsub rmul neg lt le gt ge",
    )
    for name in names.split()
)
# What a class inherits from these, its stand-in has too.
LIBRARIES = ("builtins", "abc", "typing", "enum", "sqlite3", "pydantic.main", "pydantic.root_model")

Options = tuple[tuple[str, Any], ...]


class Shape(NamedTuple):
    kind: str
    name: str
    # Each field's name, and the options that its library declares it with.
    fields: tuple[tuple[str, Options], ...]
    options: Options
    # The methods and properties that stay on the host.
    methods: tuple[str, ...]
    properties: tuple[str, ...]
    constants: Options


def is_row(value: object) -> bool:
    sqlite3 = sys.modules.get("sqlite3")
    return sqlite3 is not None and isinstance(value, sqlite3.Row)


def shape_of(value: Any) -> Shape:
    cls = type(value)
    kind, fields, options = _layout(value, cls)
    own = {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__ not in LIBRARIES
        for name, member in vars(base).items()
        if name not in fields and (name in _OPERATORS or not name.startswith("_"))
        if name != "model_post_init" and not (options.get("order") and name[2:-2] in ("lt", "le", "gt", "ge"))
    }
    methods = [name for name, member in own.items() if callable(member) or isinstance(member, classmethod)]
    properties = [
        name
        for name, member in own.items()
        if name not in methods and hasattr(member, "__get__") and not isinstance(member, MemberDescriptorType)
    ]
    shape = Shape(
        kind,
        cls.__name__,
        tuple((name, tuple(declared.items())) for name, declared in fields.items()),
        tuple(options.items()),
        tuple(methods),
        tuple(properties),
        tuple((name, member) for name, member in own.items() if type(member) in _SCALARS),
    )
    return Shape(*map(exact_strings, shape))


def fields_of(value: Any, shape: Shape) -> list[tuple[str, Any]]:
    """The declared fields that are set, then the public attributes that were added to them."""
    if shape.kind == "row":
        return list(zip(value.keys(), value, strict=True))
    if shape.kind == "enum":
        return [("name", exact_strings(value.name))]
    found = {name: item for name, _ in shape.fields if (item := getattr(value, name, ...)) is not ...}
    added = (value.model_extra or {}) if shape.kind == "pydantic" else getattr(value, "__dict__", {})
    known = {*shape.properties, *found}
    return [*found.items(), *(pair for pair in added.items() if pair[0] not in known and pair[0][:1] != "_")]


def _layout(value: Any, cls: Any) -> tuple[str, dict[str, dict[str, Any]], dict[str, Any]]:
    if is_row(value):
        return "row", {}, {}
    if isinstance(value, tuple) and hasattr(cls, "_fields"):
        return "namedtuple", {name: {} for name in cls._fields}, {}
    if isinstance(value, enum.Enum) and not isinstance(value, enum.Flag):
        members = {name: {"value": member.value} for name, member in cls.__members__.items()}
        if all(type(member["value"]) in _SCALARS for member in members.values()):
            mixed = next((base.__name__ for base in (str, int, float) if isinstance(value, base)), None)
            return "enum", members, {"mixed": mixed, "shows_value": isinstance(value, enum.ReprEnum)}
    if isinstance(value, (*_SCALARS, dict, list, tuple, set)):
        return "object", {}, {}
    if (pydantic := sys.modules.get("pydantic.main")) and isinstance(value, pydantic.BaseModel):
        return "pydantic", *_model_layout(cls)
    hashable = cls.__hash__ not in (None, object.__hash__)
    if dataclasses.is_dataclass(cls):
        given = getattr(cls, "__dataclass_params__")  # noqa: B009 - the stubs lack it
        fields = {each.name: {"repr": each.repr, "compare": each.compare} for each in dataclasses.fields(cls)}
        options = {"eq": given.eq, "order": given.order, "frozen": given.frozen, "unsafe_hash": hashable}
        return "dataclass", fields, options
    if hasattr(cls, "__attrs_attrs__"):
        fields = {each.name: {"repr": bool(each.repr), "eq": bool(each.eq)} for each in cls.__attrs_attrs__}
        return "attrs", fields, {"eq": cls.__eq__ is not object.__eq__, "unsafe_hash": hashable}
    return "object", {}, {}


def _model_layout(cls: Any) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    fields = {}
    for name, field in cls.model_fields.items():
        fields[name] = {"serialization_alias": field.serialization_alias, "repr": field.repr}
        fields[name]["exclude"] = bool(field.exclude) or None
        if type(field.default) in _SCALARS:
            fields[name]["default"] = field.default
    for name, field in cls.model_computed_fields.items():
        fields[name] = {"serialization_alias": field.alias, "repr": field.repr}
    decorated = cls.__pydantic_decorators__
    marks = [type(mark).__name__ for field in cls.model_fields.values() for mark in field.metadata]
    own_dump = decorated.field_serializers or decorated.model_serializers
    return fields, {
        "root": bool(cls.__pydantic_root_model__),
        "frozen": bool(cls.model_config.get("frozen")),
        "by_alias": bool(cls.model_config.get("serialize_by_alias")),
        "own_dump": bool(own_dump) or any(mark.endswith("Serializer") for mark in marks),
    }
