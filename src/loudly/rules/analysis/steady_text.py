"""A result as text, without the parts that differ each time although nothing has happened."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import Any

from loudly.rules.analysis.english import word_set
from loudly.trace.hashing import StateHasher, text_hash
from loudly.trace.patterns import lazy_pattern
from loudly.values import TAG, encode

# In characters. Longer results are compared as they are.
LONGEST_READ = 64_000
_LONGEST_RECEIPT = 2_000
_DEEPEST_OBJECT = 3
_BLANK = "\0"

_IS = r"""\\?["']?\s{0,3}[:=]\s{0,3}\\?["']?"""
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
_FIELD_OF_TIME = (
    r"(?<![a-z])(?:(?:duration|elapsed|took|latency|runtime|uptime|timestamp)\w{0,12}|ts|now|time"
    r"|time_?(?:taken|spent|ms|s|seconds)|(?:wall|run|exec|execution|response|query|server|cpu)time"
    r"|(?:checked|created|updated|fetched|generated|sent|received|retrieved|polled|finished|completed"
    r"|started|queried|failed|saved|posted)_?at|as_?of|last_?checked)"
)
# Words after which a time is a plan or a countdown, and so the data.
_BEFORE_DATA = (
    r"(?i)(?<![a-z])(?:remaining|left|eta|estimated|depart\w*?|arriv\w*?|due|slot|next|starts?|ends?|travel"
    r"|scheduled|expires|ready|position)(?:[ _](?:time|at|in|is))?[ _:=\"'\\]{1,5}(?:[\d/-]+[T ])?\Z"
)
_TIME_FIELD = (
    rf"(?i)(?:{_FIELD_OF_TIME}|(?<=_)(?:ms|millis|ns)){_IS}"
    rf"(?:(?:\d{{4}}-\d\d-\d\d[T ])?{_CLOCK}|datetime\.\w+\([\d, a-z=]+|\d+(?:\.\d+)?(?:e-\d+)?(?![\d:/-]))"
    r"|\b(?:duration|elapsed|time)_m?s \d[\d.]*|\b\d+ ?(?:s|secs?|seconds?|m|mins?|minutes?) ago\b"
    # Nobody plans to the microsecond.
    r"|datetime\.datetime\((?:\d+, ){6}\d+"
)
# In lower case, each match of `_TIME_FIELD` holds one of these, which are ten times as quick to look for.
_TIME_WORDS = ("time", "duration", "elapsed", "took", "latency", " ago")
_END_OF_A_TIME_FIELD = rf"(?:ts|now|at|of|checked|ms|millis|ns){_IS}\d"
# These two open with a digit and look behind it afterwards, so that the search skips from digit to digit.
_TIME_OF_DAY = r"\d(?<![\d:].)\d?:\d\d:\d\d(?:[.,]\d+)?(?!:?\d)"
_DURATION = (
    r"\d(?<![\w.].)\d*(?:m ?\d+)?(?:\.\d+)? ?(?:[mnµu]s|milliseconds?|s|secs?|seconds?)\b"
    r"(?! (?:remaining|left|to go))"
)
_BEFORE_A_DURATION = r"(?i)(?:\b(?:in|took|after|for|elapsed|duration|time)\W{1,3}|[(\[])$"
_TRACED = ("request", "trace", "correlation", "span", "ray")
_TRACING_ID = rf"(?i)(?:{'|'.join(_TRACED)})[ _-]?id(?:{_IS}| )[\w-]+"
_FRESH_ID = (
    rf"(?:(?<![A-Za-z])(?i:id|uuid|sid|etag|ref|reference)|(?<=[a-z])I[dD]){_IS}[\w.@<>-]+"
    r"|(?:#|\b(?i:id) |(?<=[a-z]/))\d+\b"
    # A token that mixes letters and digits, such as m-7100 or a UUID. A number with a unit is none.
    r"|(?<![\w-])(?!\d+[A-Za-z]{1,3}\b)(?=[\w-]{0,64}\d)(?=[\w-]{0,64}[A-Za-z])[\w-]{3,64}"
)
# What a clock says around the time.
_TIME_TALK = word_set(
    "the it is s now current currently local utc gmt z t am pm time date today timezone zone tz iso unix "
    "elapsed took lap seconds ms datetime execution logs last output from code snippet none "
    "stdout stderr exit result mon tue wed thu fri sat sun jan feb mar apr may jun jul aug sep oct nov dec"
)


def steady_hash(data: Any, is_receipt: bool = False) -> str:
    """Of tagged data: its hash without times and, for a receipt, without fresh ids. Empty if it has none.

    >>> steady_hash("3 failed in 0.52s") == steady_hash("3 failed in 0.61s") != ""
    True
    >>> steady_hash("It is 12:00:01"), steady_hash("40% done")
    ('', '')
    """
    if not data or not isinstance(data, str | list | dict):
        return ""
    text = data if isinstance(data, str) else _spelled_out(data)
    if len(text) > LONGEST_READ:
        return ""
    steady = without_times(text)
    if is_receipt and len(text) <= _LONGEST_RECEIPT:
        steady = lazy_pattern(_FRESH_ID).sub(_BLANK, steady)
    return "" if steady == text else text_hash(steady)


def steady_hashes_of_raw(value: Any) -> tuple[str, ...]:
    """For a value that is not stored whole: `steady_hash` as a result and as a receipt, if it has either."""
    try:
        data = value if type(value) is str else _with_attributes(value, _DEEPEST_OBJECT)
        hashes = steady_hash(data), steady_hash(data, is_receipt=True)
    except Exception:
        # The user's objects may do anything. Such a value is compared as it is.
        return ()
    return hashes if any(hashes) else ()


# Cached, since several rules read one result, and each compares it with the same few earlier ones.
@lru_cache(maxsize=16)
def without_times(text: str) -> str:
    """Blanks durations, times of day and tracing ids, unless the text tells nothing else. Dates stay."""
    steady, lower = text, text.lower()
    if any(map(lower.__contains__, _TIME_WORDS)) or lazy_pattern(_END_OF_A_TIME_FIELD).search(lower):
        steady = lazy_pattern(_TIME_FIELD).sub(_blank_field, steady)
    steady = lazy_pattern(_TIME_OF_DAY).sub(_blank_clock, steady)
    steady = lazy_pattern(_DURATION).sub(_blank_duration, steady)
    if _may_hold_tracing_id(lower):
        steady = lazy_pattern(_TRACING_ID).sub(_BLANK, steady)
    # Elsewhere an address may be all that tells two objects apart.
    if " at 0x" in steady and "Error" in steady:
        steady = lazy_pattern(r" at 0x[0-9a-fA-F]+").sub(_BLANK, steady)
    if steady == text:
        return text
    words = lazy_pattern(r"[^\W\d_]+").finditer(steady)
    return text if all(word[0].lower() in _TIME_TALK for word in words) else steady


def digitless(text: str) -> bytes:
    """A quick first look: two texts that only times tell apart are the same without their digits."""
    return text.encode(errors="replace").translate(None, b"0123456789.")


def may_differ_by_noise_alone(first: str, second: str) -> bool:
    """Far quicker than comparing them `without_times`."""
    if digitless(first) == digitless(second):
        return True
    # A tracing id has letters too.
    return _may_hold_tracing_id(first.lower()) and bool(lazy_pattern(_TRACING_ID).search(first))


def _may_hold_tracing_id(lower: str) -> bool:
    return "id" in lower and any(map(lower.__contains__, _TRACED))


def _follows(pattern: str, match: re.Match[str]) -> bool:
    return lazy_pattern(pattern).search(match.string, max(0, match.start() - 40), match.start()) is not None


def _blank_field(match: re.Match[str]) -> str:
    return match[0] if _follows(_BEFORE_DATA, match) else _BLANK


def _blank_clock(match: re.Match[str]) -> str:
    # A round time inside a line is an appointment. At its start, it is a log's stamp.
    is_round = match[0].endswith(("0:00", "5:00")) and not _follows(r"(?m)(?:^|\[)(?:[\d/-]+[T ])?\Z", match)
    return match[0] if is_round or _follows(_BEFORE_DATA, match) else _BLANK


def _blank_duration(match: re.Match[str]) -> str:
    is_measured = "." in match[0] or match[0].endswith("ms") or _follows(_BEFORE_A_DURATION, match)
    return _BLANK if is_measured and not _follows(_BEFORE_DATA, match) else match[0]


def _spelled_out(data: Any) -> str:
    """Like JSON, but strings are not escaped, and a date or a duration stands right after its key."""
    if isinstance(data, list):
        return f"[{', '.join(map(_spelled_out, data))}]"
    if not isinstance(data, dict):
        return f'"{data}"' if isinstance(data, str) else str(data)
    if data.get(TAG) in ("datetime", "timedelta"):
        return str(data.get("text") or f"{timedelta(*data.get('items', ())).total_seconds():f}s")
    return f"{{{', '.join(f'{key}: {_spelled_out(data[key])}' for key in sorted(data))}}}"


def _with_attributes(value: Any, depth: int) -> Any:
    """Tagged data in which an object stands as its attributes, since its repr may hide what changed."""

    def stand_in(item: Any) -> Any:
        attributes = getattr(item, "__dict__", None)
        if depth and attributes and type(attributes) is dict:
            return {type(item).__name__: _with_attributes(attributes, depth - 1)}
        # In letters, so that it is not taken for an id.
        return StateHasher().hash(item).translate(str.maketrans("0123456789", "ghijklmnop"))

    return encode(value, opaque=stand_in)
