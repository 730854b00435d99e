"""Langfuse traces: downloads from its UI, pages of its API, and lists of observations."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loudly.importers import payloads
from loudly.importers.call_trees.runs import each_run, run_from_nodes
from loudly.importers.call_trees.tree import Node
from loudly.importers.json_values import as_dict, as_list, as_text, count, decoded, first, seconds
from loudly.importers.source import Source
from loudly.trace.run import Run

_TYPES = (
    *("SPAN", "GENERATION", "EVENT", "AGENT", "TOOL"),
    *("CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
_TOOL_NAMES = ("tool.name", "gen_ai.tool.name", "ai.toolCall.name")
_NO_OBSERVATIONS = "export each trace on its own (/api/public/traces/ID), or export the observations"
_Row = dict[str, Any]


@dataclass
class _Trace:
    fields: _Row = field(default_factory=dict)
    # By id, since pages overlap and a download may list its observations twice.
    observations: dict[str, _Row] = field(default_factory=dict)


def recognises(source: Source) -> bool:
    return any(_is_observation(row) or _is_trace(row) for item in source.head for row in _rows(item))


def read(source: Source) -> Iterator[Run]:
    traces = _traces(source)
    bare = sum(not trace.observations for trace in traces.values())
    if bare == len(traces):
        raise source.unreadable(f"Langfuse traces without their observations: {_NO_OBSERVATIONS}")
    if bare:
        source.notes.append(f"traces without observations were left out ({bare}): {_NO_OBSERVATIONS}")
    whole = {trace_id: trace for trace_id, trace in traces.items() if trace.observations}
    yield from each_run(source, whole, lambda trace_id: _run(source, trace_id, whole[trace_id]))


def _rows(item: Any) -> list[_Row]:
    page = as_dict(item).get("data")
    return [as_dict(row) for row in (page if isinstance(page, list) else [item])]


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
    for row in (row for record in source.items() for row in _rows(record.value)):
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
    attributes = [_attributes(row) for row in rows]
    nodes = [_node(row, known) for row, known in zip(rows, attributes, strict=True)]
    if any(node.name.endswith(".run") for node in nodes) and any(map(_is_step, nodes, attributes)):
        return _smolagents_run(source, trace_id, nodes, attributes)
    job = as_text(trace.fields.get("name") or first(rows[0], "traceName", "trace_name"))
    return run_from_nodes(
        source, "langfuse", trace_id, nodes, job=job, given=decoded(trace.fields.get("input"))
    )


def _is_step(node: Node, attributes: _Row) -> bool:
    return "openinference.span.kind" in attributes and re.fullmatch(r"Step \d+", node.name) is not None


def _smolagents_run(source: Source, trace_id: str, nodes: list[Node], attributes: list[_Row]) -> Run:
    """Puts back what Langfuse moved out of each span, so that the run reads as its spans would."""
    from loudly.importers.spans.model import Span
    from loudly.importers.spans.runs import run_from_spans

    spans = []
    for node, kept in zip(nodes, attributes, strict=True):
        moved = {
            "input.value": node.input,
            "output.value": node.output,
            "llm.model_name": node.model,
            "llm.token_count.prompt": node.input_tokens,
            "llm.token_count.completion": node.output_tokens,
            "llm.token_count.total": node.tokens,
        }
        restored = {
            key: json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
            for key, value in moved.items()
            if value is not None
        }
        span = Span(
            trace_id=trace_id,
            span_id=node.id,
            parent_id=node.parent,
            name=node.name,
            start=round(node.start * 1e9) if node.start else None,
            end=round(node.end * 1e9) if node.end else None,
            attributes=restored | kept,
            status="error" if node.error else "ok",
            status_message=node.error or "",
        )
        spans.append(span)
    return run_from_spans(source, spans, "langfuse")


def _attributes(row: _Row) -> _Row:
    """Those of the OpenTelemetry span that the observation was made from, nested or under dotted keys."""
    metadata = as_dict(decoded(row.get("metadata")))
    flat = {
        key.removeprefix("attributes."): v for key, v in metadata.items() if key.startswith("attributes.")
    }
    return flat | as_dict(decoded(metadata.get("attributes")))


def _node(row: _Row, attributes: _Row) -> Node:
    node = Node(
        id=row["id"],
        parent=as_text(first(row, "parentObservationId", "parent_observation_id")),
        name=as_text(row.get("name")),
        start=seconds(first(row, "startTime", "start_time")),
        end=seconds(first(row, "endTime", "end_time")),
        input=decoded(row.get("input")),
        output=decoded(row.get("output")),
    )
    if row.get("level") == "ERROR":
        node.error = as_text(first(row, "statusMessage", "status_message")) or "failed"
    stated = (row["type"].upper(), attributes.get("openinference.span.kind"))
    operation, tool = attributes.get("gen_ai.operation.name"), as_text(first(attributes, *_TOOL_NAMES))
    if "TOOL" in stated or operation == "execute_tool" or (tool and stated[0] == "SPAN"):
        node.kind, node.name = "tool", tool or node.name
        _complete_tool(node, attributes)
    elif "EMBEDDING" in stated or operation == "embeddings":
        node.kind = "other"
    elif "GENERATION" in stated or "LLM" in stated:
        _describe_model(node, row, attributes)
    elif "AGENT" in stated or operation == "invoke_agent":
        node.kind = "agent"
    elif stated[0] == "SPAN":
        node.kind = "span"
    return node


def _complete_tool(node: Node, attributes: _Row) -> None:
    """Older servers leave a tool's input and output among the attributes."""
    if node.input is None:
        node.input = decoded(first(attributes, "gen_ai.tool.call.arguments", "tool_arguments", "input.value"))
    if node.output is None:
        node.output = decoded(first(attributes, "gen_ai.tool.call.result", "tool_response", "output.value"))
    # Google's ADK adds a span that repeats the results of parallel calls.
    if node.name == "(merged tools)":
        node.kind = "other"


def _describe_model(node: Node, row: _Row, attributes: _Row) -> None:
    node.kind = "model"
    node.model = as_text(first(row, "model", "providedModelName", "provided_model_name")) or None
    schemas = [value for key, value in attributes.items() if key.endswith(".tool.json_schema")]
    node.tools = payloads.offered_tools(node.input) or payloads.tool_specs(schemas)
    usage = as_dict(decoded(first(row, "usageDetails", "usage_details"))) or as_dict(row.get("usage"))
    node.input_tokens = count(usage.get("input"), first(row, "inputUsage", "promptTokens"))
    node.output_tokens = count(usage.get("output"), first(row, "outputUsage", "completionTokens"))
    node.tokens = count(usage.get("total"), first(row, "totalUsage", "totalTokens"))
