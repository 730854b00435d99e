"""Values out of JSON whose shape nobody promised. What is not of the wanted type comes out empty."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def rows_of(value: Any) -> list[dict[str, Any]]:
    """The objects on an API's page, which lists them under `data`. Anything else is one row."""
    page = as_dict(value).get("data")
    return [as_dict(row) for row in (page if isinstance(page, list) else [value])]


def first(mapping: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def count(*candidates: Any) -> int | None:
    """The first candidate that is a positive whole number. Services write 0 for what they do not know."""
    for value in candidates:
        if type(value) in (int, float) and 1 <= value < 2**53:
            return int(value)
        if isinstance(value, str) and value.isdecimal() and len(value) < 16 and int(value):
            return int(value)
    return None


def seconds(value: Any) -> float | None:
    """Since the epoch, from ISO 8601 (UTC unless it says otherwise) or from seconds or milliseconds."""
    if type(value) in (int, float) and 0 < value < 1e14:
        return float(value / 1000 if value > 1e11 else value)
    try:
        return iso_time(as_text(value)).timestamp()
    except (ValueError, OverflowError):
        return None


def iso_time(text: str) -> datetime:
    """UTC unless it says otherwise. Raises `ValueError`."""
    # Some writers add a Z to a time that has its offset, as in `+00:00Z`.
    moment = datetime.fromisoformat(text.removesuffix("Z"))
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def decoded(value: Any) -> Any:
    """The value inside however many layers of JSON text."""
    while isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        try:
            value = _parsed(value)
        except (ValueError, RecursionError):
            break
    return value


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError):
        # Slower, but it takes the NaN and the lone surrogates that Python writes.
        return json.loads(text)
