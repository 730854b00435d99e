"""Ages and dates, as people type them."""

import argparse
import time
from datetime import tzinfo

from loudly.studies.dates import moment_of, seconds_of

WHEN = "a date such as 2026-03-01, or an age such as 7d"

_AGES = "an age such as 30d (units: s, min, h, d, w)"


def ago(text: str) -> float:
    """The moment that lies this long back."""
    if (seconds := seconds_of(text)) is None:
        raise argparse.ArgumentTypeError(f"expected {_AGES}, not {text!r}")
    return time.time() - seconds


def since(text: str, days_in: tzinfo | None = None) -> float:
    """An age, a date or a time. A date is local, unless `days_in` names a zone."""
    if seconds_of(text) is not None:
        return ago(text)
    if (moment := moment_of(text, days_in=days_in)) is None:
        expected = f"a date such as 2026-03-01 or 2026-03-01T14:30, or {_AGES}"
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return moment


def until(text: str, days_in: tzinfo | None = None) -> float:
    """As `since`, but a date means the end of that day."""
    end = moment_of(text, end_of_day=True, days_in=days_in)
    return since(text) if end is None else end
