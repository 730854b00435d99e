"""The one span tree. OTLP, flat span lists, Langfuse and LangSmith all become `Span`s, and are read here.

`attributes` reads one span, `tree` arranges a trace, and `walk` tells the builder what happened. The way in
is `traces` for OpenTelemetry's spans, and `services` for the rows of a tracing service.

One trace is one run. A step is smolagents' `Step N` span, or else a model call and the tool calls after it.
A tool that only runs another agent is a hand-over, and several agents in one trace are managed agents of
one run. A call to `final_answer` or `final_result` is the answer.

HTTP, database and other plain spans are passed over. An application's own model calls count among the
tokens, but are not steps. A span of an unknown GenAI or OpenInference kind makes the tool calls unknown.

Messages are also read from span events, in the current and the older GenAI conventions. Where a tool's
span, arguments or result are missing, they are taken from the model's request and its next input.
"""

from loudly.importers.spans.otlp_request import spans_from_json, spans_from_protobuf
from loudly.importers.spans.span import BadSpans, Span

__all__ = ["BadSpans", "Span", "spans_from_json", "spans_from_protobuf"]
