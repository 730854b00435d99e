"""Traces whose spans each repeat the conversation: the inbox keeps little of that, and makes the same run."""

import json
from functools import cache

import msgspec
import pytest
from agent_makers import calling_agent, code_agent, make_tool
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from receiving import local_verdicts, settle, spans_of, verdicts
from scripted import tool_call

from loudly.importers.source import Source
from loudly.importers.spans import Span, spans_from_protobuf
from loudly.importers.spans import attributes as read
from loudly.importers.spans.history import without_middle_turns
from loudly.importers.spans.traces import run_from_spans
from loudly.receiver import inbox
from loudly.receiver.intake import Intake, unpacked
from loudly.store.opening import open_store
from loudly.web.app import create_app

STEPS = 60


def page(number):
    return f"Page {number} says that the fruit is ripe. " * 100


@cache
def long_run(kind, attribute_limit="10000"):
    if kind == "code":
        steps = [*(f"print(page({number}))" for number in range(STEPS - 1)), "final_answer(7)"]
        agent = code_agent(steps, [make_tool(page)], max_steps=STEPS)
    else:
        calls = [
            *(tool_call("page", number=n) for n in range(STEPS - 1)),
            tool_call("final_answer", answer=7),
        ]
        agent = calling_agent(calls, [make_tool(page)], max_steps=STEPS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", attribute_limit)
        return spans_of(agent)


def as_received(spans):
    return spans_from_protobuf(encode_spans(spans).SerializeToString())


def made(spans):
    run = run_from_spans(Source("trace", b""), spans)
    return run.events, run.notes


@pytest.mark.parametrize("shared", [False, True])
def test_a_run_whose_spans_pass_the_limit_of_a_trace_is_kept_whole(
    shared, serve, request, monkeypatch, capsys
):
    spans, location = long_run("code"), request.getfixturevalue("database_url") if shared else "team"
    monkeypatch.setattr(inbox, "MAX_TRACE_BYTES", encode_spans(spans).ByteSize() // 4)
    store = open_store(location)
    exporter = OTLPSpanExporter(f"{serve(create_app(store))}/v1/traces", timeout=60)
    for at in range(0, len(spans), 16):
        assert exporter.export(spans[at : at + 16]).name == "SUCCESS"
    exporter.shutdown()
    settle(store)
    assert verdicts(capsys, "--store", location) == local_verdicts(capsys, spans)
    assert [(run.outcome, run.steps, run.tool_calls) for run in store.reports()] == [("success", 60, 59)]


@pytest.mark.parametrize("attribute_limit", ["10000", "128"])
@pytest.mark.parametrize("kind", ["code", "calling"])
def test_late_spans_take_no_more_room_and_the_run_is_the_same(kind, attribute_limit):
    spans = as_received(long_run(kind, attribute_limit))
    rows = Intake().arrivals(spans)
    kept = [unpacked(row.body) for row in rows]
    assert made(kept) == made(spans)
    sizes = [len(row.body) for row, span in zip(rows, kept, strict=True) if read.kind_of(span) == "model"]
    assert len(sizes) == STEPS and sizes[-1] < 1.1 * max(sizes[: STEPS // 2])


def model_span(attributes):
    return Span(trace_id="a" * 32, span_id="1", attributes={read.KIND: "LLM"} | attributes)


def message(number, role):
    if role == "tool":
        return {"role": role, "tool_call_id": f"call-{number}", "content": f"result {number} " * 20}
    return {"role": role, "content": f"turn {number} " * 20}


SPELLINGS = {
    "flattened": lambda turns: {
        f"llm.input_messages.{at}.message.{key}": value
        for at, turn in enumerate(turns)
        for key, value in turn.items()
    },
    "request": lambda turns: {"input.value": json.dumps({"model": "small", "messages": turns})},
    "batch": lambda turns: {"input.value": json.dumps({"messages": [turns]})},
    "genai": lambda turns: {read.INPUT_MESSAGES: json.dumps(turns)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(st.lists(st.sampled_from(["system", "user", "assistant", "tool", "tool"]), min_size=15, max_size=60))
def test_all_that_is_read_of_a_conversation_stays(spelling, roles):
    span = model_span(SPELLINGS[spelling]([message(*turn) for turn in enumerate(roles)]))
    shorter, _ = without_middle_turns(span)
    for reader in (read.system_prompt_and_task, read.results_shown, read.offered_tools, read.lost_attributes):
        assert reader(shorter) == reader(span)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_that_only_a_left_out_turn_names_is_still_hidden(spelling):
    turns = [message(*turn) for turn in enumerate(["user", *["assistant", "tool"] * 20])]
    turns[10]["content"] = 'password = "tiger1lily"'
    turns[-1]["content"] = "It is tiger1lily."
    [row] = Intake().arrivals([model_span(SPELLINGS[spelling](turns))])
    assert b"result 12" not in row.body and b"It is [REDACTED]" in row.body


def test_a_conversation_that_a_tool_takes_or_gives_is_its_data():
    turns = json.dumps([message(*turn) for turn in enumerate(["user", "assistant"] * 20)])
    attributes = {read.KIND: "TOOL", "input.value": turns, "output.value": turns}
    span = msgspec.structs.replace(model_span({}), attributes=attributes)
    assert without_middle_turns(span) == (span, [])
