"""How names, habits, times and sums are spelled in a store, so that every store and every tally agree."""

import hashlib
from datetime import UTC, datetime, timedelta

from loudly.trace.findings import Finding
from loudly.trace.patterns import lazy_pattern

# The year 3000.
LATEST = 32_503_680_000
# The rules whose findings are code that the agent wrote to get round a tool.
WORKAROUNDS = ("output-munging", "reimplemented-tool", "silent-retry")
# Leaves room to add many figures up in 64 bits.
_LARGEST = 2**40
# A habit (in characters) and three names (in bytes) make one key, whose size PostgreSQL limits.
_LONGEST_HABIT = 300
_LONGEST_NAME = 400
_UNSTORABLE = lazy_pattern(r"[\x00\ud800-\udfff]")


def habit_key(finding: Finding) -> tuple[str, str, str]:
    """Its rule, tool and habit, as the tallies spell them."""
    return finding.rule, name_key(finding.tool or ""), storable((finding.habit or "")[:_LONGEST_HABIT])


def name_key(name: str) -> str:
    """A job's or tool's name, as the tallies spell it. A key is its own key."""
    name = storable(name)
    if len(encoded := name.encode()) <= _LONGEST_NAME:
        return name
    ending = f"...{digest(name)}"
    return encoded[: _LONGEST_NAME - len(ending)].decode(errors="ignore") + ending


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def id_range(prefix: str) -> tuple[str, str]:
    """The ids that start with `prefix` lie from the first up to the second."""
    return storable(prefix), storable(prefix) + "\U0010ffff"


def storable(text: str) -> str:
    """A database's text holds no lone surrogate, and not everywhere a NUL."""
    return _UNSTORABLE.sub("\ufffd", text)


def week_of(started: float | None) -> str:
    """The date of its Monday in UTC. Empty for no time."""
    if started is None:
        return ""
    day = datetime.fromtimestamp(started, UTC).date()
    return (day - timedelta(days=day.weekday())).isoformat()


def total(figures: list[float | None]) -> int | None:
    known = [figure for figure in figures if figure is not None and 0 <= figure < _LARGEST]
    return round(sum(known)) if known else None
