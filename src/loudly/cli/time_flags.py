"""Ages and dates, as people type them."""

import argparse
import re
import time

from loudly.studies.dates import moment_of

WHEN = "a date such as 2026-03-01, or an age such as 7d"

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|min|h|d|w)")
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGES = "an age such as 30d (units: s, min, h, d, w)"


def ago(text: str) -> float:
    """The moment that lies this long back. `m` is no unit: it could be minutes or months."""
    if not (age := _AGE.fullmatch(text.strip().lower())):
        raise argparse.ArgumentTypeError(f"expected {_AGES}, not {text!r}")
    return time.time() - float(age[1]) * _SECONDS[age[2]]


def since(text: str) -> float:
    """An age, a date or a time."""
    if _AGE.fullmatch(text.strip().lower()):
        return ago(text)
    if (moment := moment_of(text)) is None:
        expected = f"a date such as 2026-03-01 or 2026-03-01T14:30, or {_AGES}"
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return moment


def until(text: str) -> float:
    """As `since`, but a date means the end of that day."""
    end = moment_of(text, end_of_day=True)
    return since(text) if end is None else end
