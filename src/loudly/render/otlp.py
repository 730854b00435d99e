"""Spans as an OTLP export request, in JSON or in protobuf."""

import json
import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from loudly.render.span_attributes import Attributes, encodable, known
from loudly.render.spans import ExportedSpan

_STATUS_CODES = {"unset": 0, "ok": 1, "error": 2}
_INTERNAL, _CLIENT = 1, 3
# Further attributes of what made the spans.
_Resource = Mapping[str, str] | None


def to_otlp_json(spans: Iterable[ExportedSpan], service: str, resource: _Resource = None) -> str:
    """One line of ASCII. `service` is the `service.name`, by which back ends group traces."""
    return json.dumps(_request(spans, service, resource, str), separators=(",", ":"))


def to_otlp_protobuf(spans: Iterable[ExportedSpan], service: str, resource: _Resource = None) -> bytes:
    from google.protobuf.json_format import ParseDict  # type: ignore[import-untyped,unused-ignore]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    # OTLP/JSON departs from protobuf's own JSON in its ids, which are hex and not base64.
    request = _request(spans, service, resource, lambda digits: b64encode(bytes.fromhex(digits)).decode())
    return bytes(ParseDict(request, ExportTraceServiceRequest()).SerializeToString())


def _request(
    spans: Iterable[ExportedSpan], service: str, resource: _Resource, write_id: Callable[[str], str]
) -> dict[str, Any]:
    further = {encodable(key): value for key, value in (resource or {}).items() if key != "service.name"}
    made_by = {"attributes": _pairs(known({"service.name": service} | further))}
    scope = {"scope": {"name": "loudly"}, "spans": [_span(span, write_id) for span in spans]}
    return {"resourceSpans": [{"resource": made_by, "scopeSpans": [scope]}]}


def _span(span: ExportedSpan, write_id: Callable[[str], str]) -> dict[str, Any]:
    record = {
        "traceId": write_id(span.trace_id),
        "spanId": write_id(span.span_id),
        "parentSpanId": write_id(span.parent_id),
        "name": span.name,
        "kind": _CLIENT if span.attributes.get("gen_ai.operation.name") == "chat" else _INTERNAL,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _pairs(span.attributes),
        "events": [
            {"timeUnixNano": str(event.time), "name": event.name, "attributes": _pairs(event.attributes)}
            for event in span.events
        ],
        "status": {"code": _STATUS_CODES[span.status]} | ({"message": span.message} if span.message else {}),
    }
    return {key: value for key, value in record.items() if value}


def _pairs(attributes: Attributes) -> list[dict[str, Any]]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: str | float) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
    return {"stringValue": value}
