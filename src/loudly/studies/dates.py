"""Dates as people type them, and the weeks that tallies go by, each named by its Monday in UTC."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from loudly.store.base import EVERY_WEEK, Weeks
from loudly.store.keys import LATEST, week_of

_WEEK_SECONDS = 7 * 86_400

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|min|h|d|w)")
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": _WEEK_SECONDS}


def seconds_of(age: str) -> float | None:
    """Of an age such as "7d". `m` is no unit: it could be minutes or months."""
    found = _AGE.fullmatch(age.strip().lower())
    return float(found[1]) * _SECONDS[found[2]] if found else None


def moment_of(text: str, *, end_of_day: bool = False, days_in: tzinfo | None = None) -> float | None:
    """Of a date or time in ISO form, which is local unless it names its zone. None if it is neither."""
    text = text.strip()
    try:
        try:
            day = date.fromisoformat(text)
        except ValueError:
            return datetime.fromisoformat(text).timestamp()
        return datetime.combine(day + timedelta(days=end_of_day), time(), days_in).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def week_holding(moment: float) -> str:
    """Or the nearest week that tallies can have."""
    return week_of(min(max(moment, 0), LATEST))


def weeks_between(since: float | None, until: float | None) -> Weeks:
    """All that the two reach into, whole. Either one leaves out the runs with no known time."""
    # Any date sorts after "0", and the week of undated runs before it.
    first = week_holding(since) if since is not None else "" if until is None else "0"
    return Weeks(first, EVERY_WEEK.last if until is None else week_holding(until - 0.001))


def week_end(monday: str) -> float:
    return week_start(monday) + _WEEK_SECONDS


def week_start(monday: str) -> float:
    return datetime.fromisoformat(f"{monday}T00:00Z").timestamp()
