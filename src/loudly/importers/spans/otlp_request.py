"""OTLP's export request, as JSON and as protobuf."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from loudly.importers.spans.fields import hex_id, nanoseconds, status_of
from loudly.importers.spans.span import BadSpans, Span, SpanEvent, require_ids

_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_BAD_ATTRIBUTE = "an attribute is not a key with a typed value"


# The shape of a request in JSON. Fields are named as they are written, in both of protobuf's spellings.
class _Shape(msgspec.Struct, gc=False):
    pass


class _Value(_Shape):
    stringValue: Any = None
    string_value: Any = None
    intValue: Any = None
    int_value: Any = None
    doubleValue: Any = None
    double_value: Any = None
    boolValue: Any = None
    bool_value: Any = None
    bytesValue: Any = None
    bytes_value: Any = None
    arrayValue: "_Array | None" = None
    array_value: "_Array | None" = None
    kvlistValue: "_Pairs | None" = None
    kvlist_value: "_Pairs | None" = None


# Some writers leave a value bare, or make one object of the pairs.
_AnyValue = _Value | str | int | float | bool | list[Any] | None


class _Pair(_Shape):
    key: str
    value: _AnyValue = None


_Attributes = list[_Pair] | dict[str, Any] | None


class _Array(_Shape):
    values: list[_AnyValue] | None = None


class _Pairs(_Shape):
    values: _Attributes = None


class _Attributed(_Shape):
    attributes: _Attributes = None


class _Event(_Attributed):
    name: Any = None
    timeUnixNano: Any = None
    time_unix_nano: Any = None


class _Span(_Attributed):
    traceId: Any = None
    spanId: Any = None
    parentSpanId: Any = None
    name: Any = None
    startTimeUnixNano: Any = None
    endTimeUnixNano: Any = None
    status: Any = None
    events: list[_Event] | None = None
    droppedAttributesCount: Any = None
    trace_id: Any = None
    span_id: Any = None
    parent_span_id: Any = None
    start_time_unix_nano: Any = None
    end_time_unix_nano: Any = None
    dropped_attributes_count: Any = None


class _Scope(_Shape):
    spans: list[_Span] | None = None


class _Batch(_Shape):
    resource: _Attributed | None = None
    scopeSpans: list[_Scope] | None = None
    scope_spans: list[_Scope] | None = None
    instrumentationLibrarySpans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None


class _Request(_Shape):
    resourceSpans: list[_Batch] | None = None
    resource_spans: list[_Batch] | None = None
    batches: list[_Batch] | None = None
    trace: Any = None
    result: Any = None


_S = TypeVar("_S", bound=_Shape)
_DECODER = msgspec.json.Decoder(_Request | list[_Request])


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
    return _spans(_shaped(envelope, _Request))


def spans_from_json_bytes(data: bytes) -> list[Span]:
    """The spans of one request, an array of them or one a line, with no tree of dicts in between.

    Raises `BadSpans`.
    """
    try:
        spans: list[Span] = []
        for value in _DECODER.decode_lines(data):
            for request in value if isinstance(value, list) else [value]:
                spans += _spans(request)
        return spans
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadSpans(str(error)) from None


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
    return _attributes(_shaped({"attributes": pairs or None}, _Attributed).attributes)


def _unwrapped(envelope: dict[str, Any]) -> dict[str, Any]:
    """Tempo's and Jaeger's query APIs put the request under a key."""
    inner = envelope.get("trace") or envelope.get("result")
    return inner if isinstance(inner, dict) else envelope


def _shaped(value: Any, shape: type[_S]) -> _S:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        # Its message ends with a path, such as `$.resourceSpans[0].scopeSpans`.
        path = re.findall(r"\.(\w+)", str(error).rpartition("`$")[2]) or ["request"]
        if "attributes" in path:
            raise BadSpans(_BAD_ATTRIBUTE) from None
        wanted = "an object" if path[-1] == "resource" else "a list of objects"
        raise BadSpans(f"`{path[-1]}` is not {wanted}") from None


def _spans(request: _Request) -> list[Span]:
    if isinstance(inner := request.trace or request.result, dict):
        request = _shaped(inner, _Request)
    spans: list[Span] = []
    for batch in request.resourceSpans or request.resource_spans or request.batches or ():
        resource = _attributes(batch.resource.attributes) if batch.resource else {}
        early = batch.instrumentationLibrarySpans or batch.instrumentation_library_spans
        for scope in batch.scopeSpans or batch.scope_spans or early or ():
            spans += [_span(raw, resource) for raw in scope.spans or ()]
    return spans


def _span(raw: _Span, resource: dict[str, Any]) -> Span:
    if not isinstance(status := raw.status or {}, dict):
        raise BadSpans("`status` is not an object")
    dropped = raw.droppedAttributesCount or raw.dropped_attributes_count
    span = Span(
        trace_id=hex_id(raw.traceId or raw.trace_id),
        span_id=hex_id(raw.spanId or raw.span_id),
        parent_id=hex_id(raw.parentSpanId or raw.parent_span_id),
        name=str(raw.name or ""),
        start=nanoseconds(raw.startTimeUnixNano or raw.start_time_unix_nano),
        end=nanoseconds(raw.endTimeUnixNano or raw.end_time_unix_nano),
        attributes=_attributes(raw.attributes),
        status=status_of(status.get("code")),
        status_message=str(status.get("message") or ""),
        events=list(map(_event, raw.events)) if raw.events else [],
        resource=resource,
        dropped_attributes=dropped if isinstance(dropped, int) else 0,
    )
    return require_ids(span)


def _event(raw: _Event) -> SpanEvent:
    time = nanoseconds(raw.timeUnixNano or raw.time_unix_nano)
    return SpanEvent(name=str(raw.name or ""), time=time, attributes=_attributes(raw.attributes))


def _attributes(pairs: _Attributes) -> dict[str, Any]:
    if not isinstance(pairs, list):
        return pairs or {}
    try:
        # Nearly all are strings, and a long run has hundreds of thousands.
        return {
            pair.key: (type(value := pair.value) is _Value and value.stringValue) or _plain(value)
            for pair in pairs
        }
    except (TypeError, ValueError, OverflowError):
        raise BadSpans(_BAD_ATTRIBUTE) from None


def _plain(value: _AnyValue) -> Any:
    if not isinstance(value, _Value):
        return value
    if (text := value.stringValue) is not None or (text := value.string_value) is not None:
        return text
    if (number := value.intValue) is not None or (number := value.int_value) is not None:
        return int(number)
    if (number := value.doubleValue) is not None or (number := value.double_value) is not None:
        return float(number)
    if (array := value.arrayValue) is not None or (array := value.array_value) is not None:
        return list(map(_plain, array.values or ()))
    if (pairs := value.kvlistValue) is not None or (pairs := value.kvlist_value) is not None:
        return _attributes(pairs.values)
    others = (value.boolValue, value.bool_value, value.bytesValue, value.bytes_value)
    return next((other for other in others if other is not None), None)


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
    return require_ids(span)


def _proto_attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _proto_value(pair.value) for pair in pairs}


def _proto_value(typed: Any) -> Any:
    kind = typed.WhichOneof("value")
    if kind == "array_value":
        return [_proto_value(item) for item in typed.array_value.values]
    if kind == "kvlist_value":
        return _proto_attributes(typed.kvlist_value.values)
    return getattr(typed, kind) if kind else None
