"""Flat lists of spans, as from Phoenix, any-agent or the OpenTelemetry SDK.

Cannot show: the same as `otlp`.
"""

from collections.abc import Iterator
from typing import Any

from loudly.importers.json_values import as_dict, as_list, count, first
from loudly.importers.messages import text_of
from loudly.importers.source import Source
from loudly.importers.spans import BadSpans, Span
from loudly.importers.spans.attributes import kind_of
from loudly.importers.spans.fields import hex_id, nanoseconds, status_of
from loudly.importers.spans.otlp_request import attributes_from_json
from loudly.importers.spans.span import SpanEvent, require_ids
from loudly.importers.spans.traces import runs_from_spans
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

_TRACE = ("trace_id", "traceId", "context.trace_id")
_SPAN = ("span_id", "spanId", "context.span_id")
_PARENT = ("parent_span_id", "parent_id", "parentSpanId", "parentId")
_START = ("start_time", "startTime", "startTimeUnixNano", "start_time_unix_nano", "timestamp")
_END = ("end_time", "endTime", "endTimeUnixNano", "end_time_unix_nano")
_DROPPED = ("dropped_attributes", "dropped_attributes_count", "droppedAttributesCount")
# Phoenix nests what lies under these. Other structured values, such as a tool's arguments, stay whole.
_WHOLE = ("input.value", "output.value", ".messages", ".arguments", ".result", ".json_schema", "parameters")


def recognises(source: Source) -> bool:
    return any(_is_span(raw) for value in source.head for raw in _listed(value)[:8])


def read(source: Source) -> Iterator[Run]:
    spans: list[Span] = []
    fault: Unreadable | None = None
    for item in source.items():
        start = len(spans)
        for raw in _listed(item.value):
            try:
                spans += _with_children(raw)
            except BadSpans as error:
                fault = fault or source.unreadable(str(error), item.line)
        _add_answer(spans[start:], as_dict(item.value).get("final_output"))
    yield from runs_from_spans(source, spans, "spans", fault=fault)


def _add_answer(spans: list[Span], answer: Any) -> None:
    """any-agent keeps the answer beside the spans. It is that of the agent that ended last."""
    if answer is not None and (agents := [span for span in spans if kind_of(span) == "agent"]):
        max(agents, key=lambda span: span.end or 0).attributes.setdefault("output.value", text_of(answer))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and not _is_span(value):
        value = value.get("spans", value.get("data", value))
    return value if isinstance(value, list) else [value]


def _is_span(raw: Any) -> bool:
    if not isinstance(raw, dict) or first(_ids(raw), *_SPAN) is None:
        return False
    return first(_ids(raw), *_TRACE) is not None and ("name" in raw or "span_name" in raw)


def _ids(raw: dict[str, Any]) -> dict[str, Any]:
    context = raw.get("context")
    return context if isinstance(context, dict) else raw


def _with_children(raw: Any) -> list[Span]:
    if not isinstance(raw, dict):
        raise BadSpans("a span is not an object")
    below = as_list(raw.get("child_spans"))
    return [_span(raw), *(span for child in below for span in _with_children(child))]


def _span(raw: dict[str, Any]) -> Span:
    status, resource = raw.get("status"), as_dict(raw.get("resource"))
    status = status if isinstance(status, dict) else {"code": status}
    attributes = _attributes(first(raw, "attributes", "span_attributes"))
    for column, value in raw.items():
        if column.startswith("attributes."):
            _flatten(column.removeprefix("attributes."), value, attributes)
    if isinstance(kind := raw.get("span_kind"), str) and kind.upper() in ("AGENT", "CHAIN", "LLM", "TOOL"):
        attributes.setdefault("openinference.span.kind", kind)
    events = as_list(first(raw, "events", "span_events"))
    span = Span(
        trace_id=hex_id(first(_ids(raw), *_TRACE)),
        span_id=hex_id(first(_ids(raw), *_SPAN)),
        parent_id=hex_id(first(raw, *_PARENT) or first(as_dict(raw.get("parent")), *_SPAN)),
        name=str(raw.get("name") or raw.get("span_name") or ""),
        start=nanoseconds(first(raw, *_START), any_unit=True),
        end=nanoseconds(first(raw, *_END), any_unit=True),
        attributes=attributes,
        status=status_of(first(status, "code", "status_code") or raw.get("status_code")),
        status_message=str(first(status, "message", "description") or raw.get("status_message") or ""),
        events=[_event(e) for e in events if isinstance(e, dict)],
        resource=_attributes(resource.get("attributes", resource)),
        dropped_attributes=count(first(raw, *_DROPPED)) or 0,
    )
    return require_ids(span)


def _event(raw: dict[str, Any]) -> SpanEvent:
    return SpanEvent(
        name=str(raw.get("name") or raw.get("event_name") or ""),
        time=nanoseconds(raw.get("timestamp"), any_unit=True),
        attributes=_attributes(raw.get("attributes")),
    )


def _attributes(given: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in attributes_from_json(given).items():
        if type(value) is str:
            flat[key] = value
        else:
            _flatten(key, value, flat)
    return flat


def _flatten(key: str, value: Any, flat: dict[str, Any]) -> None:
    whole = key.endswith(_WHOLE) or key == "gen_ai.tool.definitions"
    if isinstance(value, dict) and not whole:
        for name, inner in value.items():
            _flatten(f"{key}.{name}", inner, flat)
    elif isinstance(value, list) and value and isinstance(value[0], dict) and not whole:
        for index, inner in enumerate(value):
            _flatten(f"{key}.{index}", inner, flat)
    # A data frame has every column for every span, with null or NaN where there is no value.
    elif value is not None and value == value:
        flat[key] = value
