"""Classes for the host's objects whose own class the worker cannot import. `shapes` describes them.

A record's stand-in is made by the record's own library, so it converts, compares and dumps as the real one.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from loudly.sandbox.refusals import refusal
from loudly.sandbox.worker.borrowing import STANDS_IN, borrowed

_ADVICE = "Read the object's fields, or pass it to a tool, which gets the real object."


class StandIn:
    """Any object that is no record: its repr, and its attributes where they came along."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise refusal(TypeError(f"the class {type(self).__name__} exists only outside the sandbox"), _ADVICE)

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            if isinstance(part, dict):
                # pydantic keeps the fields one level down.
                vars(self).update(part.get("__dict__", part))

    def __getattr__(self, name: str) -> Any:
        has = ", ".join(field for field in vars(self) if not field.startswith("_")) or "none"
        text = f"{type(self).__name__!r} object has no attribute {name!r} in the sandbox (its fields: {has})"
        raise refusal(AttributeError(text), f"Only an object's data comes into the sandbox. {_ADVICE}")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


@cache
def bare_class(name: str) -> Any:
    return type(name, (StandIn,), {})


@cache
def class_for(shape: tuple[Any, ...]) -> Any:
    kind, name, fields, options, methods, properties, constants = shape
    made = _MAKERS[kind](name, {field: dict(declared) for field, declared in fields}, dict(options))
    for member, constant in constants:
        setattr(made, member, constant)
    for method in methods:
        setattr(made, method, _refusing(f"the method {name}.{method}"))
    for member in properties:
        setattr(made, member, property(_refusing(f"the property {name}.{member}")))
    setattr(made, STANDS_IN, True)
    own_repr, own_str = made.__repr__, made.__str__
    made.__repr__ = lambda self: borrowed.host_text(self, "repr") or own_repr(self)
    made.__str__ = lambda self: borrowed.host_text(self, "str") or own_str(self)
    return made


def enum_member(found: Any, shape: tuple[Any, ...], name: str) -> Any:
    return (class_for(shape) if issubclass(found, StandIn) else found)[name]


def row(names: tuple[str, ...], cells: tuple[Any, ...]) -> Any:
    import sqlite3

    return sqlite3.Row(_cursor(names), cells)


@lru_cache(64)
def _cursor(names: tuple[str, ...]) -> Any:
    """A row takes its names from a cursor's description, which outlasts the connection."""
    import sqlite3

    columns = ", ".join('null as "{}"'.format(name.replace('"', '""')) for name in names)
    connection = sqlite3.connect(":memory:")
    cursor = connection.execute(f"select {columns}")
    connection.close()
    return cursor


def _refusing(what: str) -> Callable[..., Any]:
    def refuse(*args: object, **kwargs: object) -> Any:
        # No AttributeError, which `hasattr` and pydantic would swallow.
        error = RuntimeError(f"{what} exists only outside the sandbox")
        raise refusal(error, f"The methods of an object from a tool are never run for your code. {_ADVICE}")

    return refuse


def _object(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    return type(name, (StandIn,), {})


def _namedtuple(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    made: Any = namedtuple("Row", list(fields), rename=True)  # type: ignore[misc]
    made.__name__ = made.__qualname__ = name
    return made


def _enum(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    import enum

    base: Any = enum.ReprEnum if options["shows_value"] else enum.Enum
    members = {member: declared["value"] for member, declared in fields.items()}
    return base(name, members, type={"str": str, "int": int, "float": float}.get(options["mixed"]))


def _dataclass(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    from dataclasses import field, make_dataclass

    return make_dataclass(
        name, [(key, Any, field(**declared)) for key, declared in fields.items()], **options
    )


def _attrs(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    import attr

    return attr.make_class(name, {key: attr.ib(**declared) for key, declared in fields.items()}, **options)


def _pydantic(name: str, fields: dict[str, Any], options: dict[str, Any]) -> Any:
    import warnings

    import pydantic

    config = {"frozen": options["frozen"], "serialize_by_alias": options["by_alias"]}
    namespace: dict[str, Any] = {key: pydantic.Field(**declared) for key, declared in fields.items()}
    namespace["__annotations__"] = dict.fromkeys(fields, Any)
    namespace["__module__"] = __name__
    namespace["model_config"] = config if options["root"] else config | {"extra": "allow"}
    if options["own_dump"]:
        # A dump without the model's own serializers would be wrong in silence.
        refuse = _refusing(f"the serializer of {name}")
        namespace["dump_on_host"] = pydantic.model_serializer(lambda self: refuse())
    base: Any = pydantic.RootModel if options["root"] else pydantic.BaseModel
    with warnings.catch_warnings(action="ignore"):
        return type(base)(name, (base,), namespace)


_MAKERS = {
    "object": _object,
    "namedtuple": _namedtuple,
    "enum": _enum,
    "dataclass": _dataclass,
    "attrs": _attrs,
    "pydantic": _pydantic,
}
