"""Langfuse's downloads, API pages and lists of observations.

Cannot show: inputs and outputs, in a download of 350 observations or more: use the API.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first, rows_of
from loudly.importers.source import Source
from loudly.importers.spans import Span
from loudly.importers.spans.attributes import (
    FINISH_REASONS,
    KIND,
    RUNS_AGENT,
    TOOL_DEFINITIONS,
    kind_of,
    offered_tools,
    reply_of,
    usage_attributes,
)
from loudly.importers.spans.services import each_run, row_span, run_from_rows
from loudly.importers.spans.tags import label_tags, metadata_tags, named_tags, tags_in
from loudly.importers.spans.traces import run_from_spans
from loudly.trace.run import Run
from loudly.trace.usage import read_usage, with_cost

_TYPES = (
    *("SPAN", "GENERATION", "EVENT", "AGENT", "TOOL"),
    *("CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_TOOL_NAMES = ("tool.name", "gen_ai.tool.name", "ai.toolCall.name")
_COUNTS = ("inputUsage", "outputUsage", "totalUsage", "promptTokens", "completionTokens", "totalTokens")
_LEFT_IN_ATTRIBUTES = {
    "input.value": ("gen_ai.tool.call.arguments", "tool_arguments"),
    "output.value": ("gen_ai.tool.call.result", "tool_response"),
}
# Kinds that the span tree takes for wrappers, unless the rest of the trace shows more.
_MAYBE_TOOL, _MAYBE_AGENT = "maybe a tool", "maybe an agent"
_NO_OBSERVATIONS = "export each trace on its own (/api/public/traces/ID), or export the observations"
# From this many observations on, the UI's download leaves out their inputs and outputs.
_DOWNLOAD_LIMIT = 350
_Row = dict[str, Any]


@dataclass
class _Trace:
    fields: _Row = field(default_factory=dict)
    # By id, since pages overlap and a download may list its observations twice.
    observations: dict[str, _Row] = field(default_factory=dict)


def recognises(source: Source) -> bool:
    return any(_is_observation(row) or _is_trace(row) for item in source.head for row in rows_of(item))


def read(source: Source) -> Iterator[Run]:
    traces = _traces(source)
    bare = sum(not trace.observations for trace in traces.values())
    if bare == len(traces):
        raise source.unreadable(f"Langfuse traces without their observations: {_NO_OBSERVATIONS}")
    if bare:
        source.notes.append(f"traces without observations were left out ({bare}): {_NO_OBSERVATIONS}")
    whole = {trace_id: trace for trace_id, trace in traces.items() if trace.observations}
    yield from each_run(source, whole, lambda trace_id: _run(source, trace_id, whole[trace_id]))


def _is_observation(row: _Row) -> bool:
    keys = ("traceId", "startTime"), ("trace_id", "start_time", "parent_observation_id")
    return row.get("type") in _TYPES and "id" in row and any(all(k in row for k in some) for some in keys)


def _is_trace(row: _Row) -> bool:
    if any(_is_observation(as_dict(entry)) for entry in as_list(row.get("observations"))):
        return True
    fields = as_dict(row.get("trace")) or row
    marks = ("htmlPath", "html_path", "bookmarked")
    return "id" in fields and "timestamp" in fields and any(mark in fields for mark in marks)


def _traces(source: Source) -> dict[str, _Trace]:
    traces: dict[str, _Trace] = {}
    left_out = 0
    for row in (row for record in source.items() for row in rows_of(record.value)):
        observations, own_id = [row], ""
        if _is_trace(row):
            fields = as_dict(row.get("trace")) or row
            listed = as_list(row.get("observations")) or as_list(fields.get("observations"))
            # A page of traces lists only the ids of their observations.
            observations = [as_dict(entry) for entry in listed if not isinstance(entry, str)]
            if own_id := as_text(fields.get("id")):
                traces.setdefault(own_id, _Trace()).fields = fields
        for observation in observations:
            trace_id = own_id or as_text(first(observation, "traceId", "trace_id"))
            if trace_id and as_text(observation.get("id")) and as_text(observation.get("type")):
                traces.setdefault(trace_id, _Trace()).observations[observation["id"]] = observation
            else:
                left_out += 1
    if left_out:
        source.notes.append(f"records that are no Langfuse observation were left out: {left_out}")
    return traces


def _run(source: Source, trace_id: str, trace: _Trace) -> Run:
    rows = list(trace.observations.values())
    spans = [_span(trace_id, row) for row in rows]
    if any(span.name.endswith(".run") for span in spans):
        originals = list(map(_original, spans, rows))
        # An agent with spans for its own steps says more in its attributes than Langfuse's types do.
        if "step" in map(kind_of, originals):
            return run_from_spans(source, originals, "langfuse", tags=_tags(trace))
    for span, row in zip(spans, rows, strict=True):
        _set_kind(span, row)
    _find_untyped_tools(spans)
    _mark_tools_that_run_agents(spans)
    job = as_text(trace.fields.get("name") or first(rows[0], "traceName", "trace_name"))
    given, unknown = decoded(trace.fields.get("input")), {row["type"].upper() for row in rows} - set(_TYPES)
    run = run_from_rows(
        source, "langfuse", spans, job=job, given=given, tags=_tags(trace), unknown_kinds=unknown
    )
    if len(rows) >= _DOWNLOAD_LIMIT and all(first(row, "input", "output") is None for row in rows):
        run.notes.append(f"Langfuse's download has no content for so large a trace: {_NO_OBSERVATIONS}")
    return run


def _tags(trace: _Trace) -> dict[str, str]:
    """An export of observations alone repeats its trace's fields on each."""
    tags: dict[str, str] = {}
    for row in (*reversed(trace.observations.values()), trace.fields):
        env = row.get("environment")
        named = {
            "user": first(row, "userId", "user_id"),
            "session": first(row, "sessionId", "session_id"),
            "env": None if env == "default" else env,
        }
        tags |= metadata_tags(row.get("metadata")) | tags_in(_attributes(row))
        tags |= label_tags(first(row, "tags", "traceTags", "trace_tags")) | named_tags(named)
    return tags


def _span(trace_id: str, row: _Row) -> Span:
    message = as_text(first(row, "statusMessage", "status_message")) or "failed"
    return row_span(
        trace_id,
        row["id"],
        parent=as_text(first(row, "parentObservationId", "parent_observation_id")),
        name=as_text(row.get("name")),
        start=first(row, "startTime", "start_time"),
        end=first(row, "endTime", "end_time"),
        input=decoded(row.get("input")),
        output=decoded(row.get("output")),
        error=message if row.get("level") == "ERROR" else "",
    )


def _model_attributes(row: _Row) -> _Row:
    details = decoded(first(row, "usageDetails", "usage_details"))
    usage = read_usage(details, row.get("usage"), {key: row.get(key) for key in _COUNTS})
    costs = as_dict(decoded(first(row, "costDetails", "cost_details")))
    usage = with_cost(
        usage, costs.get("total"), *map(row.get, ("totalCost", "total_cost", "calculatedTotalCost"))
    )
    model = first(row, "model", "providedModelName", "provided_model_name")
    return {"llm.model_name": model, **usage_attributes(usage)}


def _attributes(row: _Row) -> _Row:
    """Those of the OpenTelemetry span that the observation was made from, nested or under dotted keys."""
    metadata = as_dict(decoded(row.get("metadata")))
    flat = {
        key.removeprefix("attributes."): v for key, v in metadata.items() if key.startswith("attributes.")
    }
    return flat | as_dict(decoded(metadata.get("attributes")))


def _original(span: Span, row: _Row) -> Span:
    """The OpenTelemetry span, with what Langfuse moved out of its attributes put back."""
    moved = {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        for key, value in span.attributes.items()
    }
    return replace(span, attributes=moved | _model_attributes(row) | _attributes(row), events=[])


def _set_kind(span: Span, row: _Row) -> None:
    original = _attributes(row)
    stated = (row["type"].upper(), original.get(KIND))
    operation, tool = original.get("gen_ai.operation.name"), as_text(first(original, *_TOOL_NAMES))
    if "TOOL" in stated or operation == "execute_tool" or (tool and stated[0] == "SPAN"):
        span.name = tool or span.name
        # Google's ADK adds a span that repeats the results of parallel calls.
        kind = "" if span.name == "(merged tools)" else "TOOL"
        # Older servers leave a tool's input and output among the attributes.
        for key, others in _LEFT_IN_ATTRIBUTES.items():
            if span.attributes[key] is None:
                span.attributes[key] = decoded(first(original, *others, key))
    elif "EMBEDDING" in stated or operation == "embeddings":
        kind = ""
    elif "GENERATION" in stated or "LLM" in stated:
        kind = "LLM"
        schemas = [value for key, value in original.items() if key.endswith(".tool.json_schema")]
        span.attributes |= _model_attributes(row) | {TOOL_DEFINITIONS: schemas or None}
        span.attributes["llm.finish_reason"] = first(original, *FINISH_REASONS)
    elif "AGENT" in stated or operation == "invoke_agent":
        kind = _MAYBE_AGENT
    else:
        kind = _MAYBE_TOOL if stated[0] == "SPAN" else ""
    span.attributes[KIND] = kind


def _find_untyped_tools(spans: list[Span]) -> None:
    """A plain span is a tool call if a model was offered, or asked for, a tool of its name."""
    untyped = [span for span in spans if span.attributes[KIND] == _MAYBE_TOOL]
    names: set[str] = set()
    for span in spans:
        if untyped and kind_of(span) == "model":
            names.update(tool.name for tool in offered_tools(span))
            if reply := reply_of(span):
                names.update(request.name for request in reply.requests)
    # Where a tool's calls are typed, a plain span of its name is only a wrapper.
    names -= {span.name for span in spans if kind_of(span) == "tool"}
    for span in untyped:
        if span.name in names:
            span.attributes[KIND] = "TOOL"


def _mark_tools_that_run_agents(spans: list[Span]) -> None:
    """Integrations type any node with "agent" in its name so. Only within a tool is that a hand-over."""
    unvisited = {span.span_id: span for span in spans}
    for span in spans:
        parent_id = span.parent_id if span.attributes[KIND] == _MAYBE_AGENT else ""
        while ancestor := unvisited.pop(parent_id, None):
            ancestor.attributes[RUNS_AGENT] = True
            parent_id = ancestor.parent_id
