"""Ids, times and statuses, as their many writers spell them."""

import base64
import re
from functools import lru_cache
from typing import Any

from loudly.importers.json_values import iso_time
from loudly.importers.spans.span import BadSpans, Status

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")
_BASE64 = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.A)
_NUMBER = re.compile(r"\d{1,20}(?:\.\d{1,20})?", re.A)
# Below each bound a number is a date of our era only in seconds, milliseconds or microseconds.
_UNITS = ((10**11, 10**9), (10**14, 10**6), (10**17, 10**3))


def hex_id(value: Any) -> str:
    """Empty for no id, which some write as zeros.

    >>> hex_id("0x00AB"), hex_id("AAAAAAAAAKs="), hex_id("0000")
    ('00ab', '00000000000000ab', '')
    """
    if isinstance(value, str):
        return _written_id(value)
    # A data frame writes a missing parent as NaN.
    if value is None or value != value:
        return ""
    if type(value) is int:
        return f"{value:016x}" if value else ""
    raise BadSpans("an id is not a string")


# The spans of a trace repeat its id, and those of their parents.
@lru_cache(maxsize=64)
def _written_id(value: str) -> str:
    if digits := _HEX.fullmatch(value):
        value = digits[1].lower()
    elif _BASE64.fullmatch(value):
        value = base64.urlsafe_b64decode(value).hex()
    return value if value.strip("0") else ""


def nanoseconds(value: Any, *, any_unit: bool = False) -> int | None:
    # As OTLP writes every time of our era.
    if type(value) is str and len(value) == 19 and value.isascii() and value.isdigit() and value[0] != "0":
        return int(value)
    if value is None or value == "":
        return None
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, str):
        try:
            moment = iso_time(value)
        except ValueError:
            raise BadSpans(f"{value[:40]!r} is not a time") from None
        return round(moment.timestamp() * 1e6) * 1000
    if not isinstance(value, int | float):
        raise BadSpans("a time is neither a number nor a date")
    if not 0 < value < 2**64:
        return None
    return int(value * next((scale for bound, scale in _UNITS if any_unit and value < bound), 1))


def status_of(code: Any) -> Status:
    return _written_status(str(code))


@lru_cache(maxsize=16)
def _written_status(code: str) -> Status:
    word = code.upper()
    if word == "2" or word.endswith("ERROR"):
        return "error"
    return "ok" if word == "1" or word.endswith("OK") else "unset"
