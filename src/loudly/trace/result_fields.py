"""The top-level fields of a tool's result, be it a mapping, an object, JSON or a repr.

None of an object's own code runs: a property may block, or use up a stream.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

import msgspec

from loudly.trace.patterns import lazy_pattern
from loudly.trace.printing import literal_or

# By name in lower case and without underscores, so that `is_error` and `isError` are one.
Fields = dict[str, Any]

_MOST_FIELDS = 48
_HEAD = 300
_REPR = lazy_pattern(r"\s*+(?:[A-Za-z_][\w.]*+(\())?(?=\w++=)")
_REPR_TOKEN = lazy_pattern(
    r"""(\w++)=|b?'(?:[^'\\]++|\\.)*+'|b?"(?:[^"\\]++|\\.)*+"|[-\w.]++|[][(){}]""", re.DOTALL
)
_HTTP_REPR = lazy_pattern(r"<Response \[(\d{3})[^]\n]*+\]>\s*\Z")


def fields_of(value: object) -> Fields:
    if isinstance(value, Mapping):
        return _named(value.items())
    if isinstance(value, tuple):
        return _named(zip(getattr(type(value), "_fields", ()), value, strict=False))
    pairs: list[tuple[str, Any]] = []
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        with suppress(AttributeError):
            held = slot.__get__(value)
            pairs.extend(islice(held.items(), _MOST_FIELDS) if name == "__dict__" else [(name, held)])
    return _named(pairs)


def fields_in(text: str) -> Fields:
    """Of JSON, or of what `repr` or `str` made of a dict or an object. Empty for any other text."""
    if text[:_HEAD].lstrip().startswith("{"):
        try:
            # msgspec refuses a subclass of str, in which frameworks wrap results.
            value = msgspec.json.decode(text.encode(errors="replace"))
        except (ValueError, RecursionError):
            value = literal_or(text.strip(), None)
        return _named(value.items()) if isinstance(value, dict) else {}
    if response := _HTTP_REPR.match(text):
        return {"statuscode": int(response[1]), "headers": ...}
    opening = _REPR.match(text, 0, _HEAD)
    # Without a class's name, only pydantic's form of an MCP result: other such lines are logs or settings.
    if opening and (opening[1] or " content=[" in text[:_HEAD]):
        return _named(_keywords(text, opening.end()))
    return {}


def _named(pairs: Iterable[tuple[object, Any]]) -> Fields:
    return {
        name.lower().replace("_", ""): value
        for name, value in islice(pairs, _MOST_FIELDS)
        if isinstance(name, str)
    }


@lru_cache(maxsize=256)
def _slots(kind: type) -> list[tuple[str, Any]]:
    """The interpreter's own descriptors of what an instance stores."""
    return [
        (name, slot)
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if (type(slot) is MemberDescriptorType and not name.startswith("__"))
        or (name == "__dict__" and type(slot) in (GetSetDescriptorType, MemberDescriptorType))
    ]


def _keywords(text: str, start: int) -> Iterable[tuple[str, Any]]:
    """The outermost `name=value` pairs. A value that is nested or no literal is given as `...`."""
    depth, name = 0, None
    for token in _REPR_TOKEN.finditer(text, start):
        if name is not None:
            yield name, literal_or(token[0], ...)
        name = token[1] if depth == 0 else None
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            return
