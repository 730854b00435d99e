"""From a value to tagged data."""

import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import isfinite, prod
from typing import Any

from loudly.values.library_types import LIBRARIES
from loudly.values.reprs import safe_repr
from loudly.values.tags import (
    CONTAINERS,
    FACTORIES,
    MAX_DEPTH,
    MAX_REPEATED,
    SURROGATE,
    TAG,
    Opaque,
    base64_text,
    cleaned,
    is_clean,
)

# Text longer than this counts as an item for every 16 characters.
_SHORT = 64
_SIZED = (dict, *CONTAINERS)


def encode(value: Any, *, opaque: Callable[[Any], Any] | None = None) -> Any:
    """`value` as data that any JSON encoder takes. Raises only what `opaque` raises.

    `opaque` is called with each part that cannot be kept, and may return tagged data to stand for it.
    Otherwise the part becomes an opaque tag, with a `why` if not even its repr could be had.
    """
    return Encoder(opaque).encode_whole(value)


class _CallbackFailed(BaseException):
    """Carries the callback's error past the handlers that are meant for a value's own errors."""


class Encoder:
    def __init__(self, callback: Callable[[Any], Any] | None) -> None:
        self._callback = callback
        self._path: dict[int, int] = {}
        # Holds the objects too, so that no id is used twice.
        self._seen: dict[int, Any] = {}
        self._opaques: dict[int, Any] = {}
        self._allowance = MAX_REPEATED

    def encode_whole(self, value: Any) -> Any:
        try:
            return self.encode(value)
        except _CallbackFailed as failed:
            raise failed.args[0] from None

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            if len(value) > _SHORT and not self._afford(value, len(value) // 16):
                return self._opaque(value, "repeated too often")
            return value if value.isascii() or is_clean(value) else _broken_text(value)
        if value is None or kind is bool or (kind is int and -(1 << 63) <= value < 1 << 63):
            return value
        if kind is float:
            return value if isfinite(value) else {TAG: "float", "text": repr(value)}
        depth, identity = len(self._path), id(value)
        if identity in self._path:
            return self._opaque(value, "cyclic", up=depth - self._path[identity])
        if depth >= MAX_DEPTH:
            return self._opaque(value, "nested too deeply")
        self._path[identity] = depth
        try:
            data = self._known(value) if self._afford(value, _weight(value)) else ...
        except Exception:
            data = None
        finally:
            del self._path[identity]
        if data is ...:
            return self._opaque(value, "repeated too often")
        return self._opaque(value) if data is None else data

    def _afford(self, value: Any, weight: int) -> bool:
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._allowance += 4 * weight
        elif weight:
            if weight > self._allowance:
                return False
            self._allowance -= weight
        return True

    def _opaque(self, value: Any, why: str = "", **more: int) -> Any:
        if self._callback is not None:
            try:
                replacement = self._callback(value)
            except Exception as error:
                raise _CallbackFailed(error) from None
            if replacement is not None:
                return replacement
        name = cleaned(type(value).__name__)
        if not why:
            known = self._opaques.get(id(value))
            text, why = self._opaques[id(value)] = known or safe_repr(value)
            if not why and (len(text) <= _SHORT or self._afford(text, len(text) // 16)):
                return {TAG: "opaque", "type": name, "repr": text}
            why = why or "repeated too often"
        return {TAG: "opaque", "type": name, "repr": f"<{name}: {why}>", "why": why, **more}

    def _known(self, value: Any) -> Any:
        """None for a type that has no tag."""
        kind = type(value)
        if kind is dict and _are_plain_keys(plain := value.copy()):
            return {key: self.encode(item) for key, item in plain.items()}
        if kind is list:
            return self.each(value.copy())
        if issubclass(kind, dict):
            return self._mapping(value)
        if issubclass(kind, CONTAINERS):
            return self._collection(value)
        for module, tagged in LIBRARIES:
            if (library := sys.modules.get(module)) and (data := tagged(self, value, library)) is not None:
                return data
        return self._builtin(value)

    def each(self, values: Iterable[Any]) -> list[Any]:
        return [self.encode(value) for value in values]

    def entry(self, key: Any, data: Any) -> Any:
        key = self.encode(key)
        return {key: data} if isinstance(key, str) and key != TAG else [key, data]

    def _mapping(self, value: dict[Any, Any]) -> Any:
        pairs = list(OrderedDict.items(value) if isinstance(value, OrderedDict) else dict.items(value))
        data: dict[str, Any] = {TAG: "dict"}
        if isinstance(value, OrderedDict):
            data[TAG] = "OrderedDict"
        elif isinstance(value, Counter):
            data[TAG] = "Counter"
        elif isinstance(value, defaultdict):
            names = (name for name, kind in FACTORIES.items() if kind is value.default_factory)
            data = {TAG: "defaultdict", "factory": next(names, None)}
        elif _are_plain_keys(key for key, _ in pairs):
            return {key: self.encode(item) for key, item in pairs}
        return data | {"entries": [self.entry(key, self.encode(item)) for key, item in pairs]}

    def _collection(self, value: Any) -> Any:
        base: Any = next(kind for kind in CONTAINERS if isinstance(value, kind))
        # The base's iterator, since a subclass's own may never end.
        items = self.each(list(base.__iter__(value)))
        if base is list:
            return items
        if base is deque:
            return {TAG: "deque", "items": items, "maxlen": value.maxlen}
        if base is tuple and (fields := getattr(value, "_fields", None)):
            entries = [self.entry(field, item) for field, item in zip(fields, items, strict=True)]
            return {TAG: "namedtuple", "entries": entries}
        return {TAG: base.__name__, "items": items}

    def _builtin(self, value: Any) -> Any:
        if isinstance(value, str):
            text = str.__str__(value)
            return text if is_clean(text) else _broken_text(text)
        if isinstance(value, int):
            number = int.__int__(value)
            return number if -(1 << 63) <= number < 1 << 63 else {TAG: "int", "hex": hex(number)}
        if isinstance(value, float):
            return self.encode(float.__float__(value))
        if isinstance(value, bytes | bytearray):
            tag = "bytes" if isinstance(value, bytes) else "bytearray"
            with suppress(UnicodeDecodeError):
                if b"\0" not in value:
                    return {TAG: tag, "text": value.decode()}
            return {TAG: tag, "base64": base64_text(value)}
        if isinstance(value, complex):
            return {TAG: "complex", "items": self.each((value.real, value.imag))}
        if isinstance(value, range):
            return {TAG: "range", "items": self.each((value.start, value.stop, value.step))}
        if type(value) is Opaque and self._callback is None:
            return {TAG: "opaque", "type": cleaned(value.type_name), "repr": cleaned(value.text)}
        return None


def _are_plain_keys(keys: Iterable[Any]) -> bool:
    for key in keys:
        if type(key) is not str or key == TAG or len(key) > 1024 or not (key.isascii() or is_clean(key)):
            return False
    return True


def _weight(value: Any) -> int:
    """About how many items the value itself adds to the output. 0 for a small scalar."""
    if issubclass(type(value), _SIZED):
        return len(value) + 16 if len(value) else 0
    np, images = sys.modules.get("numpy"), sys.modules.get("PIL.Image")
    if np and isinstance(value, np.ndarray):
        return int(value.nbytes) // 16
    if images and isinstance(value, images.Image):
        return int(prod((value.to_raw() if hasattr(value, "to_raw") else value).size)) // 4
    if isinstance(value, str | bytes | int) or type(value).__module__.startswith(("pandas", "decimal")):
        return max(sys.getsizeof(value) - 256, 0) // 16
    return len(value) // 16 if isinstance(value, bytearray) else 0


def _broken_text(text: str) -> dict[str, Any]:
    surrogates = [[found.start(), ord(found[0])] for found in re.finditer(SURROGATE, text)]
    return {TAG: "str", "text": re.sub(SURROGATE, "\ufffd", text), "surrogates": surrogates}
