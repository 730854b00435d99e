"""Jaeger's JSON, from its UI or `/api/traces`.

Cannot show: the same as `otlp`.

One trace out of either is read too.
"""

from collections.abc import Iterator
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, count, first, rows_of
from loudly.importers.source import Source
from loudly.importers.spans import BadSpans, Span
from loudly.importers.spans.fields import hex_id, nanoseconds, status_of
from loudly.importers.spans.span import SpanEvent, require_ids
from loudly.importers.spans.traces import runs_from_spans
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    spans = (raw for item in source.head for trace in rows_of(item) for raw in _listed(trace)[:8])
    return any("spanID" in raw and "operationName" in raw for raw in map(as_dict, spans))


def read(source: Source) -> Iterator[Run]:
    spans: list[Span] = []
    fault: Unreadable | None = None
    for item in source.items():
        for error in as_list(as_dict(item.value).get("errors")):
            source.remark(f"Jaeger reported an error with this download: {as_dict(error).get('msg')}")
        for trace in rows_of(item.value):
            for raw in _listed(trace):
                try:
                    spans.append(_span(as_dict(raw), trace))
                except BadSpans as error:
                    fault = fault or source.unreadable(str(error), item.line)
    yield from runs_from_spans(source, spans, "jaeger", fault=fault)


def _listed(trace: dict[str, Any]) -> list[Any]:
    """Its spans. Something that has none may be a span itself."""
    return as_list(trace["spans"]) if "spans" in trace else [trace]


def _span(raw: dict[str, Any], trace: dict[str, Any]) -> Span:
    tags, start = _pairs(raw.get("tags")), _time(raw.get("startTime"))
    trace_id = _id(raw.get("traceID") or trace.get("traceID"), 32)
    process = as_dict(trace.get("processes")).get(as_text(raw.get("processID")), raw.get("process"))
    failed = str(tags.get("error")).lower() == "true"
    span = Span(
        trace_id=trace_id,
        span_id=_id(raw.get("spanID"), 16),
        parent_id=_parent(raw, trace_id),
        name=as_text(raw.get("operationName")),
        start=start,
        end=start and start + (count(raw.get("duration")) or 0) * 1000,
        attributes=tags,
        status="error" if failed else status_of(first(tags, "otel.status_code", "status.code")),
        status_message=as_text(first(tags, "otel.status_description", "status.message")),
        events=[_event(as_dict(log)) for log in as_list(raw.get("logs"))],
        resource={"service.name": as_text(as_dict(process).get("serviceName"))},
        dropped_attributes=count(tags.get("otel.dropped_attributes_count")) or 0,
    )
    return require_ids(span)


def _parent(raw: dict[str, Any], trace_id: str) -> str:
    """OpenTelemetry's links are references too, of the type FOLLOWS_FROM, and may lead to other traces."""
    references = map(as_dict, as_list(raw.get("references")))
    within = [each for each in references if _id(each.get("traceID"), 32) in ("", trace_id)]
    within.sort(key=lambda each: each.get("refType") != "CHILD_OF")
    return _id(within[0].get("spanID") if within else raw.get("parentSpanID"), 16)


def _id(value: Any, digits: int) -> str:
    """Jaeger leaves out leading zeros, which the same trace has in OTLP."""
    written = hex_id(value)
    return written and written.zfill(digits)


def _time(value: Any) -> int | None:
    return value * 1000 if type(value) is int and 0 < value < 10**16 else nanoseconds(value, any_unit=True)


def _event(log: dict[str, Any]) -> SpanEvent:
    fields = _pairs(log.get("fields"))
    return SpanEvent(
        name=as_text(fields.pop("event", "")), time=_time(log.get("timestamp")), attributes=fields
    )


def _pairs(tags: Any) -> dict[str, Any]:
    try:
        return {"" + tag["key"]: tag.get("value") for tag in tags or ()}
    except (KeyError, TypeError):
        raise BadSpans("a tag is not a key with a value") from None
