"""Dates as people type them, and the weeks that tallies go by, each named by its Monday in UTC."""

import re
from datetime import date, datetime, time, timedelta

from loudly.store.keys import LATEST, week_of

WEEK_SECONDS = 7 * 86_400

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|min|h|d|w)")
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": WEEK_SECONDS}


def seconds_of(age: str) -> float | None:
    """Of an age such as "7d". `m` is no unit: it could be minutes or months."""
    found = _AGE.fullmatch(age.strip().lower())
    return float(found[1]) * _SECONDS[found[2]] if found else None


def moment_of(text: str, *, end_of_day: bool = False) -> float | None:
    """Of a date or time in ISO form, which is local unless it names its zone. None if it is neither."""
    text = text.strip()
    try:
        try:
            day = date.fromisoformat(text)
        except ValueError:
            return datetime.fromisoformat(text).timestamp()
        return datetime.combine(day + timedelta(days=end_of_day), time()).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def week_holding(moment: float) -> str:
    """Or the nearest week that tallies can have."""
    return week_of(min(max(moment, 0), LATEST))


def week_start(monday: str) -> float:
    return datetime.fromisoformat(f"{monday}T00:00Z").timestamp()
