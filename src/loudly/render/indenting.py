"""JSON on one long line, laid out for reading."""

import json
from typing import Any

import msgspec

from loudly.values import TAG, to_text

_SHORT = 80
# Each level of nesting indents all that is in it, so a very deep text would grow out of bounds.
_MOST_GROWTH = 10


def indented(text: str) -> str:
    """Only the spacing changes, and only of a JSON object or array. Any other text is returned as it is."""
    if len(text) <= _SHORT or "\n" in text.strip() or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        laid_out = msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return text
    return laid_out if len(laid_out) <= _MOST_GROWTH * len(text) else text


def indented_value(data: Any) -> str:
    """As `to_text`, but a long value that JSON holds exactly is indented JSON."""
    text = to_text(data)
    if isinstance(data, dict | list) and len(text) > _SHORT:
        as_json = json.dumps(data, ensure_ascii=False)
        if f'"{TAG}":' not in as_json:
            text = as_json
    return indented(text)
