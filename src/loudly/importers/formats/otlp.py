"""OTLP as JSON or protobuf, with OpenInference or GenAI attributes.

Cannot show: tools that ran on a remote executor.

JSON may be one request, an array of them or one a line. `loudly.importers.spans` says how spans become a
run.
"""

from collections.abc import Iterator

from loudly.importers.registry import OTLP_REQUEST, is_otlp_protobuf
from loudly.importers.source import Source
from loudly.importers.spans import BadSpans, Span, spans_from_json, spans_from_protobuf
from loudly.importers.spans.otlp_request import is_envelope, spans_from_json_bytes
from loudly.importers.spans.traces import runs_from_spans
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return is_otlp_protobuf(source) or any(map(is_envelope, source.head))


def read(source: Source) -> Iterator[Run]:
    spans: list[Span] = []
    fault: Unreadable | None = None
    if is_otlp_protobuf(source):
        try:
            spans = [span for request in _requests(source.data) for span in spans_from_protobuf(request)]
        except BadSpans as error:
            raise source.unreadable(str(error)) from None
    elif not (spans := _read_at_once(source)):
        for item in source.items():
            try:
                spans += spans_from_json(item.value)
            except BadSpans as error:
                fault = fault or source.unreadable(str(error), item.line)
    yield from runs_from_spans(source, spans, fault=fault)


def _read_at_once(source: Source) -> list[Span]:
    """Empty for what must be read item by item: a large file, another encoding, or a fault and its line."""
    try:
        return spans_from_json_bytes(source.data) if source.in_memory else []
    except BadSpans:
        return []


def _requests(data: bytes) -> Iterator[bytes]:
    """The Collector's file exporter puts each request's length before it."""
    if OTLP_REQUEST.match(data):
        yield data
        return
    at = 0
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[at:start], "big")
        if at > len(data):
            raise BadSpans("the OTLP protobuf is cut off")
        yield data[start:at]
