"""Every real file of spans, against a count that is made from its JSON with none of loudly's code."""

import json
from typing import Any, NamedTuple

import pytest

import loudly

MODELS = ("llm", "chat", "call_llm", "generate_content", "generation")
TOOLS = ("tool", "execute_tool")
AGENTS = ("agent", "invoke_agent")
# The files show no answer: no content was recorded, or the last thing done is a tool call.
UNANSWERED = (
    "autogen_live_spans.json",
    "openinference_live_spans.json",
    "vercel-aisdk-2025-11-17.trace.json",
)


class Row(NamedTuple):
    id: Any
    parent: Any
    kind: str
    name: str
    tokens: int
    times: tuple = ()


def objects_with(key, value):
    if isinstance(value, dict) and key in value:
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects_with(key, inner)


def row(id, parent, name, held, *times):
    kind = held.get("openinference.span.kind") or held.get("gen_ai.operation.name")
    parts = ("input", "output", "prompt", "completion")
    tokens = held.get("llm.token_count.total") or sum(
        int(held.get(f"gen_ai.usage.{p}_tokens", 0)) for p in parts
    )
    name = held.get("tool.name") or held.get("gen_ai.tool.name") or name
    return Row(id, parent, (kind or held.get("llm.request.type", "")).lower(), name, int(tokens), times)


def otlp(text):
    for raw in objects_with("spanId", json.loads(text)):
        held = {pair["key"]: next(iter(pair["value"].values())) for pair in raw.get("attributes", ())}
        times = int(raw["startTimeUnixNano"]), int(raw["endTimeUnixNano"])
        yield row(raw["spanId"], raw.get("parentSpanId"), raw["name"], held, *times)


def jaeger(text):
    for raw in objects_with("operationName", json.loads(text)):
        held = {tag["key"]: tag["value"] for tag in raw["tags"]}
        parent = next((each["spanID"] for each in raw["references"]), None)
        yield row(raw["spanID"], parent, raw["operationName"], held)


def span_lists(text):
    for raw in objects_with("start_time", json.loads(text)):
        parent = raw["parent"]["span_id"] if "parent" in raw else raw["parent_span_id"]
        yield row(raw.get("context", raw)["span_id"], parent, raw["name"], raw["attributes"])


def langfuse(text):
    observations = json.loads(text)["observations"]
    replies = "".join(str(raw["output"]) for raw in observations if raw["type"] == "GENERATION")
    for raw in observations:
        # Older exports type a tool as a plain span, which a reply asks for by name.
        is_asked = raw["type"] == "SPAN" and f'"{raw["name"]}"' in replies.replace("\\", "")
        kind, tokens = "tool" if is_asked else raw["type"].lower(), raw["usageDetails"].get("total", 0)
        yield Row(raw["id"], raw["parentObservationId"], kind, raw["name"], tokens)


def langsmith(text):
    lines = [json.loads(line) for line in text.splitlines()]
    patches = {line["id"]: line for line in lines if line["operation"] == "patch"}
    for raw in (line for line in lines if line["operation"] == "post"):
        used = next(objects_with("total_tokens", patches[raw["id"]].get("outputs")), {})
        yield Row(
            raw["id"], raw.get("parent_run_id"), raw["run_type"], raw["name"], used.get("total_tokens", 0)
        )


def counted(rows):
    """Steps, calls and tokens."""
    parents = {each.id: each.parent for each in rows}

    def holds(outer, inner):
        at = inner.parent
        while at and at != outer.id:
            at = parents.get(at)
        return bool(at)

    def is_around(outer, inner):
        return outer.times and outer.times[0] < inner.times[0] and inner.times[1] <= outer.times[1]

    models = [each for each in rows if each.kind in MODELS]
    # One call that two instrumentors saw.
    models = [m for m in models if not any(holds(m, other) or is_around(m, other) for other in models)]
    agents = [each for each in rows if each.kind in AGENTS]
    tools = [each for each in rows if each.kind in TOOLS and each.name != "final_answer"]
    # A tool that runs an agent is a hand-over. Some instrumentors put that agent beside it.
    handed = {f"ask_{each.name.removesuffix('.agent')}" for each in agents}
    calls = [t for t in tools if t.name not in handed and not any(holds(t, each) for each in agents)]
    return len(models or tools), len(calls), sum(each.tokens for each in models or agents) or None


@pytest.mark.parametrize("rows_in", [otlp, jaeger, span_lists, langfuse, langsmith])
def test_figures_agree_with_the_raw_files(shared_data, rows_in):
    paths = sorted((shared_data / rows_in.__name__.replace("_", "-")).glob("*.json*"))
    assert paths
    got, expected = {}, {}
    for path in paths:
        (report,) = loudly.check(path)
        got[path.name] = report.steps, report.tool_calls, report.tokens, report.outcome
        outcome = "unknown" if path.name in UNANSWERED else "success"
        expected[path.name] = *counted(list(rows_in(path.read_text(encoding="utf-8")))), outcome
    # Its model asks for a tool of which there is neither a span nor a result.
    if figures := expected.get("openinference_live_spans.json"):
        expected["openinference_live_spans.json"] = figures[0], None, *figures[2:]
    assert got == expected
