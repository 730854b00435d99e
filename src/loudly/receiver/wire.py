"""The bodies of OTLP/HTTP: requests to spans, and answers in the type of the request."""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from loudly.importers.files.decompression import inflate
from loudly.importers.spans import BadSpans, Span, spans_from_json, spans_from_protobuf

PATH = "/v1/traces"
PROTOBUF = "application/x-protobuf"
JSON = "application/json"
MAX_SPANS = 50_000
_ID = re.compile(r"[0-9a-f]{1,32}")
# gRPC's codes, which a Status holds.
_CODES = {400: 3, 401: 16, 403: 7, 405: 12, 413: 8, 415: 3, 503: 14}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def unpack(body: bytes, encoding: str, take: Callable[[int], None]) -> bytes:
    """`take` is told the size of each piece, and raises when there is no room for it."""
    pieces = []
    try:
        for piece, _ in inflate([body], encoding):
            take(len(piece))
            pieces.append(piece)
    except zlib.error:
        raise Refusal(400, f"The body is not {encoding}, though Content-Encoding says so.") from None
    except EOFError:
        raise Refusal(400, f"The {encoding} body is cut off.") from None
    return b"".join(pieces)


def parse_json(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        # Slower, but it takes NaN, half a surrogate pair and a byte order mark.
        return json.loads(text)


def json_in(text: str) -> Any:
    """The object or array that the text spells in JSON, if it does."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return parse_json(text)
    except (ValueError, RecursionError):
        return None


def decode(body: bytes, media_type: str) -> tuple[list[Span], int]:
    """The spans of a request, and how many more were left out for want of valid ids."""
    if not body:
        return [], 0
    try:
        spans, nameless = _from_protobuf(body) if media_type == PROTOBUF else _from_json(parse_json(body))
    except (ValueError, RecursionError, OverflowError) as error:
        raise Refusal(400, f"This is not an OTLP export request: {error}") from None
    valid = [span for span in spans if _ID.fullmatch(span.trace_id) and _ID.fullmatch(span.span_id)]
    return valid, nameless + len(spans) - len(valid)


def _from_protobuf(body: bytes) -> tuple[list[Span], int]:
    body, nameless = _without_nameless(body)
    return spans_from_protobuf(body), nameless


def _without_nameless(body: bytes) -> tuple[bytes, int]:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        request = TracesData.FromString(body)
    except DecodeError:
        raise BadSpans("the protobuf is damaged or cut off") from None
    _limit(len(request.resource_spans))
    _limit(sum(len(batch.scope_spans) for batch in request.resource_spans))
    scopes = [scope for batch in request.resource_spans for scope in batch.scope_spans]
    _limit(sum(len(scope.spans) for scope in scopes))
    nameless = 0
    for scope in scopes:
        named = [span for span in scope.spans if any(span.trace_id) and any(span.span_id)]
        if len(named) < len(scope.spans):
            nameless += len(scope.spans) - len(named)
            scope.ClearField("spans")
            scope.spans.extend(named)
    return request.SerializeToString() if nameless else body, nameless


def _from_json(request: Any) -> tuple[list[Span], int]:
    count = nameless = 0
    for batch in _objects(request, "resourceSpans"):
        for scope in _objects(batch, "scopeSpans"):
            if isinstance(spans := scope.get("spans"), list):
                _limit(count := count + len(spans))
                scope["spans"] = [span for span in spans if not _is_nameless(span)]
                nameless += len(spans) - len(scope["spans"])
    found = spans_from_json(request)
    # Older names for the same fields are read too.
    _limit(len(found))
    return found, nameless


def _limit(spans: int) -> None:
    if spans > MAX_SPANS:
        raise Refusal(413, f"A request may hold {MAX_SPANS:,} spans. Send smaller batches.")


def _objects(parent: Any, key: str) -> list[dict[str, Any]]:
    values = parent.get(key) if isinstance(parent, dict) else None
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _is_nameless(span: Any) -> bool:
    ids = (span.get(f"{of}Id") or span.get(f"{of}_id") or "" for of in ("trace", "span"))
    return isinstance(span, dict) and not all(str(each).strip("0") for each in ids)


def media_type_of(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def accepted(media_type: str, rejected: int, reason: str) -> Response:
    if media_type == JSON:
        partial = {"partialSuccess": {"rejectedSpans": str(rejected), "errorMessage": reason}}
        return Response(json.dumps(partial if rejected else {}), media_type=JSON)
    body = _field(1, b"\x08" + _varint(rejected) + _field(2, reason.encode())) if rejected else b""
    return Response(body, media_type=PROTOBUF)


def refused(media_type: str, refusal: Refusal) -> Response:
    """A `google.rpc.Status`. Its two fields are written by hand, which saves a dependency."""
    code, message = _CODES[refusal.status], str(refusal).encode(errors="replace")
    headers = {"Retry-After": "1"} if refusal.status == 503 else {}
    if media_type == JSON:
        return Response(
            json.dumps({"code": code, "message": message.decode()}), refusal.status, headers, JSON
        )
    return Response(b"\x08" + _varint(code) + _field(2, message), refusal.status, headers, PROTOBUF)


def refused_early(request_headers: Mapping[str, str], error: HTTPException) -> Response:
    """For a request that never reached the receiver, in the form that an exporter can read."""
    response = refused(media_type_of(request_headers), Refusal(error.status_code, error.detail))
    response.headers.update(error.headers or {})
    return response


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
