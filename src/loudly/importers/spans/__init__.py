"""The one span tree. OTLP, flat span lists, Langfuse and LangSmith all become `Span`s, and are read here.

`attributes` reads one span, `tree` arranges a trace, and `walk` tells the builder what happened. The way in
is `traces` for OpenTelemetry's spans, and `services` for the rows of a tracing service.
"""

from loudly.importers.spans.otlp_request import spans_from_json, spans_from_protobuf
from loudly.importers.spans.span import BadSpans, Span

__all__ = ["BadSpans", "Span", "spans_from_json", "spans_from_protobuf"]
