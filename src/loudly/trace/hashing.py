"""Hashes of whole values. Rules compare these, so equal values hash alike and others never do."""

import os
import sys
from hashlib import sha256
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import msgspec

from loudly.values import TAG, encode

# Looked for with `find`: `in` first tries it as an integer, which takes longer than the search.
TAG_IN_JSON = f'"{TAG}":'.encode()
# No UTF-8 text starts with this byte, so the hashes of 1 and "1" differ.
DATA_PREFIX = b"\xff"

# Copied for each hash, since OpenSSL 3 looks the algorithm up again for each new one.
_SHA256 = sha256()
_MAX_INSPECTED_OBJECTS = 20_000
_UNORDERED = {"set": "items", "frozenset": "items"} | dict.fromkeys(
    ("dict", "Counter", "defaultdict"), "entries"
)

sorted_json = msgspec.json.Encoder(order="sorted").encode


def text_hash(text: str) -> str:
    return digest(str.encode(text, errors="surrogatepass"))


def data_hash(data: Any) -> str:
    """The hash of tagged data. The order of a dict or a set does not count."""
    if isinstance(data, str):
        return text_hash(data)
    try:
        return json_hash(data, sorted_json(data))
    except (TypeError, ValueError, RecursionError):
        return StateHasher().hash(data)


def digest(raw: bytes) -> str:
    hasher = _SHA256.copy()
    hasher.update(raw)
    return hasher.hexdigest()[:16]


def unique_hash() -> str:
    return os.urandom(8).hex()


def json_hash(data: Any, raw: bytes) -> str:
    """`data_hash`, for a caller that already has the `sorted_json` of the data."""
    return digest(DATA_PREFIX + (sorted_json(_in_order(data)) if raw.find(TAG_IN_JSON) >= 0 else raw))


def _in_order(data: Any) -> Any:
    if type(data) is list:
        return [_in_order(item) for item in data]
    if type(data) is not dict:
        return data
    fields = {key: _in_order(item) for key, item in data.items()}
    if field := _UNORDERED.get(fields.get(TAG, "")):
        fields[field] = sorted(fields.get(field, ()), key=sorted_json)
    return fields


class StateHasher:
    """Hashes a value by the state of the objects in it, not by their reprs.

    Equal hashes stop a run as a loop. So where some state cannot be seen (a generator, a socket, a nest
    too deep to walk), the hash equals no other.
    """

    def __init__(self) -> None:
        # By id: the object, to keep the id its own, and its hash.
        self._known: dict[int, tuple[Any, str]] = {}

    def hash(self, value: Any) -> str:
        try:
            return self._hash(value)
        except Exception:
            return unique_hash()

    def _hash(self, value: Any) -> str:
        data = encode(value, opaque=self._stand_in)
        raw = sorted_json(data)
        if raw.count(b'"why":"') > raw.count(b'"why":"cyclic"') and _is_partial(data):
            raise ValueError("a part was left out")
        return json_hash(data, raw)

    def _stand_in(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, dict | list | tuple | set | frozenset | str | bytes):
            return None
        if id(value) not in self._known:
            # A stack overflow would be swallowed on the way up, so stop well before it.
            if len(self._known) > _MAX_INSPECTED_OBJECTS or _stack_is_low():
                raise ValueError("too many objects")
            self._known[id(value)] = value, "cyclic"
            self._known[id(value)] = value, self._hash(_state(value))
        return {
            TAG: "opaque",
            "type": f"{kind.__module__}.{kind.__qualname__}",
            "state": self._known[id(value)][1],
        }


def _stack_is_low() -> bool:
    try:
        sys._getframe(sys.getrecursionlimit() * 3 // 4)
    except ValueError:
        return False
    return True


def _is_partial(data: Any) -> bool:
    if type(data) is dict:
        if data.get(TAG) == "opaque":
            return bool(data.get("why", "cyclic") != "cyclic")
        data = list(data.values())
    return type(data) is list and any(_is_partial(item) for item in data)


def _state(value: Any) -> Any:
    """All that an object holds, or TypeError. Its own pickling hooks never run: some read a stream dry."""
    kind = type(value)
    if issubclass(kind, type):
        return [value.__module__, value.__qualname__]
    if kind is ModuleType:
        return value.__name__
    if kind is FunctionType:
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        constants = [getattr(constant, "co_code", constant) for constant in code.co_consts]
        return [value.__qualname__, code.co_code, code.co_names, constants, value.__defaults__, cells]
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs__", "__getnewargs_ex__")
    if not any(isinstance(getattr(kind, hook, None), FunctionType) for hook in hooks):
        reduced = value.__reduce_ex__(4)
        return reduced if isinstance(reduced, str) else list(reduced[1:])
    if any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in kind.__mro__[:-1]):
        raise TypeError("a base class keeps state where Python cannot see it")
    return object.__getstate__(value)
