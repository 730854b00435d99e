"""One event of a home-made trace class, with the usual spellings mapped to one shape.

Its kind is under `kind`, `type` or `event`, and its data beside that, or under `data` or `meta`. Its time
is under `ts`, `t`, `time`, `timestamp` or `at`: seconds or milliseconds since 1970, or ISO 8601 (UTC if it
has no zone). Other times count as unknown.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from loudly.importers import json_values
from loudly.trace.log_entries import take, take_number

_KIND = ("kind", "type", "event")
_TIME = ("ts", "t", "time", "timestamp", "at")
_MS = ("ms", "duration_ms", "elapsed_ms", "latency_ms", "dur_ms")
_SECONDS = ("duration", "duration_s", "elapsed", "elapsed_s", "seconds")
_EDGE = re.compile(r"(.+)[_.:-](?:(start|begin|enter)|(end|exit|done|ok)|(error|fail|failed))")
_FAILED = ("error", "failed", "fail", "failure")
# Smaller times count from the start of the run or of the machine.
_EARLIEST = 1e9


@dataclass
class Entry:
    # The kind that was logged, or the span's name.
    name: str
    # `span` is one that was written once, as it ended.
    shape: Literal["log", "span", "start", "end"]
    data: dict[str, Any]
    time: float | None
    ms: float | None
    ok: bool | None


def parse_entry(raw: Any) -> Entry | None:
    """None for what has neither a kind nor a name."""
    if not isinstance(raw, dict):
        return None
    data = dict(raw)
    kind = take(data, *_KIND, default="span")
    time = _time(data)
    take(data, "run_id")
    take(data, "job")
    for key in ("data", "meta"):
        if isinstance(data.get(key), dict):
            data = data.pop(key) | data
    if not isinstance(kind, str):
        return None
    ms, seconds = take_number(data, *_MS), take_number(data, *_SECONDS)
    ms = seconds * 1000 if ms is None and seconds is not None else ms
    shape: Literal["log", "span", "start", "end"] = "span" if kind == "span" else "log"
    edge = _EDGE.fullmatch(kind)
    name = kind
    if edge and edge[1] in ("span", "tool", "tool_call", "model"):
        name, shape = edge[1], "start" if edge[2] else "end"
    if name == "span":
        name = take(data, "span", "name")
        for key in ("span_id", "parent_id", "start", "end"):
            data.pop(key, None)
    ok = False if shape == "end" and edge and edge[4] else _verdict(data)
    return Entry(name, shape, data, time, ms, ok) if isinstance(name, str) else None


def _verdict(data: dict[str, Any]) -> bool | None:
    if (ok := data.get("ok")) is not None:
        return bool(ok)
    return False if data.get("error") or data.get("status") in _FAILED else None


def _time(data: dict[str, Any]) -> float | None:
    given = take(data, *_TIME)
    is_relative = isinstance(given, int | float) and given <= _EARLIEST
    return None if is_relative else json_values.seconds(given)
