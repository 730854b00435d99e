"""A span, whatever it was written as."""

from typing import Any, Literal

import msgspec

Status = Literal["unset", "ok", "error"]

# What OpenInference writes when it is told to hide content. As a value it would make all calls look alike.
HIDDEN = "__REDACTED__"


class SpanEvent(msgspec.Struct, kw_only=True):
    name: str = ""
    time: int | None = None
    attributes: dict[str, Any] = {}


class Span(msgspec.Struct, kw_only=True):
    # Lower-case hex, unless the source has names for ids. A root has no parent.
    trace_id: str
    span_id: str
    parent_id: str = ""
    name: str = ""
    # Nanoseconds since the epoch. None is unknown.
    start: int | None = None
    end: int | None = None
    # Plain values under dotted keys.
    attributes: dict[str, Any] = {}
    status: Status = "unset"
    status_message: str = ""
    events: list[SpanEvent] = []
    # The attributes of what made the span, such as "service.name".
    resource: dict[str, Any] = {}
    # How many attributes the SDK threw away at its limit.
    dropped_attributes: int = 0


class BadSpans(ValueError):
    """What was given as spans is not. The message names the cause."""


def require_ids(span: Span) -> Span:
    if not span.trace_id or not span.span_id:
        raise BadSpans(f"the span {span.name[:40]!r} has no {'span' if span.trace_id else 'trace'} id")
    return span
