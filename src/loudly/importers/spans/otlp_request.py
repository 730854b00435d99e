"""OTLP's export request, as JSON and as protobuf."""

from collections.abc import Iterable
from typing import Any

from loudly.importers.spans.fields import hex_id, nanoseconds, status_of
from loudly.importers.spans.span import BadSpans, Span, SpanEvent

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")


def is_envelope(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    value = _unwrapped(value)
    batches = value.get("batches")
    if isinstance(batches, list):
        return any(isinstance(batch, dict) and not batch.keys().isdisjoint(_SCOPES) for batch in batches)
    return "resourceSpans" in value or "resource_spans" in value


def spans_from_json(envelope: Any) -> list[Span]:
    """The spans of one decoded request. Raises `BadSpans`."""
    if not isinstance(envelope, dict):
        raise BadSpans("an OTLP request is a JSON object")
    spans: list[Span] = []
    for batch in _objects(_unwrapped(envelope), *_RESOURCES):
        resource = attributes_from_json(_object(batch, "resource").get("attributes"))
        for scope in _objects(batch, *_SCOPES):
            spans += (_span(raw, resource) for raw in _objects(scope, "spans"))
    return spans


def spans_from_protobuf(data: bytes) -> list[Span]:
    """The spans of one request, or of several joined end to end. Raises `BadSpans`."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        # The same on the wire as the export request, whose module would import more.
        request = TracesData.FromString(data)
    except DecodeError:
        raise BadSpans("the OTLP protobuf is damaged or cut off") from None
    spans: list[Span] = []
    for batch in request.resource_spans:
        resource = _proto_attributes(batch.resource.attributes)
        spans += (_proto_span(raw, resource) for scope in batch.scope_spans for raw in scope.spans)
    return spans


def attributes_from_json(pairs: Any) -> dict[str, Any]:
    if isinstance(pairs, dict):
        return pairs
    attributes: dict[str, Any] = {}
    try:
        for pair in pairs or ():
            # Nearly all are strings, and a long run has hundreds of thousands.
            try:
                text = pair["value"]["stringValue"]
            except (KeyError, TypeError):
                text = None
            attributes["" + pair["key"]] = plain_value(pair.get("value")) if text is None else text
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise BadSpans("an attribute is not a key with a typed value") from None
    return attributes


def checked(span: Span) -> Span:
    if not span.trace_id or not span.span_id:
        raise BadSpans(f"the span {span.name[:40]!r} has no {'span' if span.trace_id else 'trace'} id")
    return span


def _unwrapped(envelope: dict[str, Any]) -> dict[str, Any]:
    """Tempo's and Jaeger's query APIs put the request under a key."""
    inner = envelope.get("trace") or envelope.get("result")
    return inner if isinstance(inner, dict) else envelope


def _object(parent: dict[str, Any], key: str) -> dict[str, Any]:
    value = parent.get(key) or {}
    if not isinstance(value, dict):
        raise BadSpans(f"`{key}` is not an object")
    return value


def _objects(parent: dict[str, Any], *keys: str) -> list[dict[str, Any]]:
    for key in keys:
        if values := parent.get(key):
            if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
                raise BadSpans(f"`{key}` is not a list of objects")
            return values
    return []


def _span(raw: dict[str, Any], resource: dict[str, Any]) -> Span:
    status = _object(raw, "status")
    dropped = raw.get("droppedAttributesCount") or raw.get("dropped_attributes_count")
    span = Span(
        trace_id=hex_id(raw.get("traceId") or raw.get("trace_id")),
        span_id=hex_id(raw.get("spanId") or raw.get("span_id")),
        parent_id=hex_id(raw.get("parentSpanId") or raw.get("parent_span_id")),
        name=str(raw.get("name") or ""),
        start=nanoseconds(raw.get("startTimeUnixNano") or raw.get("start_time_unix_nano")),
        end=nanoseconds(raw.get("endTimeUnixNano") or raw.get("end_time_unix_nano")),
        attributes=attributes_from_json(raw.get("attributes")),
        status=status_of(status.get("code")),
        status_message=str(status.get("message") or ""),
        events=[
            SpanEvent(
                name=str(event.get("name") or ""),
                time=nanoseconds(event.get("timeUnixNano") or event.get("time_unix_nano")),
                attributes=attributes_from_json(event.get("attributes")),
            )
            for event in _objects(raw, "events")
        ],
        resource=resource,
        dropped_attributes=dropped if isinstance(dropped, int) else 0,
    )
    return checked(span)


def plain_value(typed: Any) -> Any:
    if not isinstance(typed, dict):
        return typed
    for kind, value in typed.items():
        if value is None:
            continue
        if kind in ("intValue", "int_value"):
            return int(value)
        if kind in ("doubleValue", "double_value"):
            return float(value)
        if kind in ("arrayValue", "array_value"):
            return [plain_value(item) for item in value.get("values") or ()]
        if kind in ("kvlistValue", "kvlist_value"):
            return attributes_from_json(value.get("values"))
        if kind.endswith(("Value", "_value")):
            return value
    return None


def _proto_span(raw: Any, resource: dict[str, Any]) -> Span:
    span = Span(
        trace_id=hex_id(raw.trace_id.hex()),
        span_id=hex_id(raw.span_id.hex()),
        parent_id=hex_id(raw.parent_span_id.hex()),
        name=raw.name,
        start=raw.start_time_unix_nano or None,
        end=raw.end_time_unix_nano or None,
        attributes=_proto_attributes(raw.attributes),
        status=status_of(raw.status.code),
        status_message=raw.status.message,
        events=[
            SpanEvent(name=e.name, time=e.time_unix_nano or None, attributes=_proto_attributes(e.attributes))
            for e in raw.events
        ],
        resource=resource,
        dropped_attributes=raw.dropped_attributes_count,
    )
    return checked(span)


def _proto_attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _proto_value(pair.value) for pair in pairs}


def _proto_value(typed: Any) -> Any:
    kind = typed.WhichOneof("value")
    if kind == "array_value":
        return [_proto_value(item) for item in typed.array_value.values]
    if kind == "kvlist_value":
        return _proto_attributes(typed.kvlist_value.values)
    return getattr(typed, kind) if kind else None
