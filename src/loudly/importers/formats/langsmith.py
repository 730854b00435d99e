"""LangSmith's exports and API pages.

Runs may be rows, `post` and `patch` rows, or trees of `child_runs`.
"""

from collections.abc import Iterator
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages import unwrapped
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.importers.source import Source
from loudly.importers.spans import Span
from loudly.importers.spans.attributes import KIND, TOOL_DEFINITIONS, usage_attributes
from loudly.importers.spans.services import each_run, row_span, run_from_rows
from loudly.importers.spans.tags import label_tags, metadata_tags
from loudly.trace.run import Run
from loudly.trace.usage import read_usage, with_cost

_ID_LENGTH = 36
_RUN_TYPES = {"tool", "llm", "chat_model", "chain", "retriever", "embedding", "prompt", "parser"}
_Row = dict[str, Any]


def recognises(source: Source) -> bool:
    return any(
        _id(row) and ("dotted_order" in row or ("run_type" in row and "name" in row))
        for item in source.head
        for row in _rows(item)
    )


def read(source: Source) -> Iterator[Run]:
    rows: dict[str, _Row] = {}
    left_out = 0
    for record in source.items():
        for row in _rows(record.value):
            if _id(row):
                _merge(rows.setdefault(_id(row), {}), row)
            else:
                left_out += 1
    if left_out:
        source.notes.append(f"records that are no LangSmith run were left out: {left_out}")
    traces = _traces(rows)
    yield from each_run(source, traces, lambda trace_id: _run(source, trace_id, traces[trace_id]))


def _run(source: Source, trace_id: str, rows: list[_Row]) -> Run:
    unknown = {as_text(row.get("run_type")).lower() for row in rows} - _RUN_TYPES
    run = run_from_rows(
        source, "langsmith", [_span(trace_id, row) for row in rows], tags=_tags(rows), unknown_kinds=unknown
    )
    if any("run_type" not in row for row in rows):
        run.notes.append("rows without a `run_type`, such as a `patch` without its `post`, are not counted")
        run.start.lacks = tuple(dict.fromkeys((*run.start.lacks, *CALLS_AND_RESULTS, "actions")))
    return run


def _tags(rows: list[_Row]) -> dict[str, str]:
    """A row's own `session_id` is its project. Below the root, LangChain adds labels such as `seq:step:1`."""
    tags: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: not _parent(row)):
        tags |= metadata_tags(as_dict(decoded(row.get("extra"))).get("metadata"))
        if not _parent(row):
            tags |= label_tags(row.get("tags"))
    return tags


def _id(row: _Row) -> str:
    return as_text(first(row, "id", "run_id"))


def _rows(item: Any, parent: str = "") -> Iterator[_Row]:
    row = as_dict(item)
    pages = [row[key] for key in ("runs", "post", "patch") if isinstance(row.get(key), list)]
    if pages and "run_type" not in row:
        yield from (inner for page in pages for entry in page for inner in _rows(entry))
        return
    yield {**row, "parent_run_id": parent} if parent else row
    for child in as_list(row.get("child_runs")):
        yield from _rows(child, _id(row))


def _merge(merged: _Row, row: _Row) -> None:
    """A patch wins over its post, whichever comes first."""
    for key, value in row.items():
        if value not in (None, {}) and not (key in merged and row.get("operation") == "post"):
            both = key == "extra" and isinstance(value, dict)
            merged[key] = as_dict(merged.get(key)) | value if both else value


def _parent(row: _Row) -> str:
    ancestry = as_text(row.get("dotted_order")).split(".")
    return as_text(row.get("parent_run_id")) or (ancestry[-2][-_ID_LENGTH:] if len(ancestry) > 1 else "")


def _traces(rows: dict[str, _Row]) -> dict[str, list[_Row]]:
    """Older exports and nested runs name no trace: theirs is that of the topmost ancestor."""
    trace_of: dict[str, str] = {}
    traces: dict[str, list[_Row]] = {}
    for at, row in rows.items():
        path: set[str] = set()
        while at in rows and at not in trace_of and at not in path:
            path.add(at)
            if stated := as_text(rows[at].get("trace_id")):
                trace_of[at] = stated
            else:
                at = _parent(rows[at]) or at
        trace_id = trace_of.get(at, at)
        trace_of.update(dict.fromkeys(path, trace_id))
        traces.setdefault(trace_id, []).append(row)
    return traces


def _span(trace_id: str, row: _Row) -> Span:
    output = decoded(row.get("outputs"))
    if isinstance(output, dict) and list(output) == ["output"]:
        output = output["output"]
    span = row_span(
        trace_id,
        _id(row),
        parent=_parent(row),
        name=as_text(row.get("name")),
        start=row.get("start_time"),
        end=row.get("end_time"),
        input=decoded(row.get("inputs")),
        output=output,
        error=as_text(row.get("error")) or ("failed" if row.get("status") == "error" else ""),
    )
    run_type = as_text(row.get("run_type")).lower()
    if run_type == "tool":
        span.attributes[KIND] = "TOOL"
    elif run_type in ("llm", "chat_model"):
        span.attributes |= _model_attributes(row, as_dict(output))
    return span


def _model_attributes(row: _Row, output: _Row) -> _Row:
    extra = as_dict(decoded(row.get("extra")))
    options, metadata = as_dict(extra.get("invocation_params")), as_dict(extra.get("metadata"))
    generation = output.get("generations")
    while isinstance(generation, list) and generation:
        generation = generation[0]
    usage = read_usage(
        {key: value for key, value in row.items() if "token" in key.lower()},
        unwrapped(as_dict(generation).get("message")).get("usage_metadata"),
        first(output, "usage_metadata", "usage"),
        first(as_dict(first(output, "llm_output", "llmOutput")), "token_usage", "tokenUsage", "usage"),
        metadata.get("usage_metadata"),
    )
    usage = with_cost(usage, first(row, "total_cost", "totalCost"))
    ended = as_dict(first(as_dict(generation), "generation_info", "generationInfo"))
    return {
        KIND: "LLM",
        "llm.model_name": metadata.get("ls_model_name") or first(options, "model", "model_name"),
        "llm.finish_reason": first(ended, "finish_reason", "stop_reason"),
        TOOL_DEFINITIONS: options.get("tools"),
        **usage_attributes(usage),
    }
