"""One scripted trace gives the same run in each format that feeds the span tree."""

import json
from typing import Any, NamedTuple

import pytest
from damaged_json import read

from loudly.importers.spans.attributes import usage, usage_attributes
from loudly.importers.spans.span import Span
from loudly.render.span_attributes import attributes_of
from loudly.trace import events as ev
from loudly.trace.usage import Usage

USED = {
    "prompt_tokens": 100,
    "completion_tokens": 10,
    "prompt_tokens_details": {"cached_tokens": 80},
    "completion_tokens_details": {"reasoning_tokens": 4},
}
ASKED = [{"role": "user", "content": "Save the note."}]


class Call(NamedTuple):
    kind: str
    name: str
    input: Any = None
    output: Any = None
    error: str | None = None
    inner: tuple = ()


def asks(tool, **arguments):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    return Call("LLM", "chat", ASKED, {"role": "assistant", "content": None, "tool_calls": [call]})


def says(text, history=()):
    return Call("LLM", "chat", [*ASKED, *history], {"role": "assistant", "content": text})


def placed(calls):
    """Each call under one root, with its id, its parent's, and its times."""
    clock = iter(range(1, 60))

    def place(call, parent):
        start = next(clock)
        below = [row for inner in call.inner for row in place(inner, f"{start:016x}")]
        times = [f"2026-01-01T10:00:{second:02}Z" for second in (start, next(clock))]
        return [(call, f"{start:016x}", parent, *times), *below]

    return place(Call("AGENT", "notes", inner=tuple(calls)), None)


def as_spans(call, id, parent, start, end):
    values = {"input.value": call.input, "output.value": call.output}
    attributes = {key: v if isinstance(v, str) else json.dumps(v) for key, v in values.items() if v}
    attributes["openinference.span.kind"] = call.kind
    if call.kind == "LLM":
        attributes |= {
            "llm.model_name": "small",
            "llm.token_count.prompt": 100,
            "llm.token_count.completion": 10,
            "llm.token_count.prompt_details.cache_read": 80,
            "llm.token_count.completion_details.reasoning": 4,
        }
    status = {"code": "ERROR" if call.error else "OK", "message": call.error}
    ids = {"trace_id": "ab" * 16, "span_id": id, "parent_id": parent}
    return ids | {
        "name": call.name,
        "start_time": start,
        "end_time": end,
        "attributes": attributes,
        "status": status,
    }


def as_langfuse(call, id, parent, start, end):
    row = {"id": id, "traceId": "t", "parentObservationId": parent, "startTime": start, "endTime": end}
    row |= {"type": call.kind, "name": call.name, "input": call.input, "output": call.output}
    if call.kind == "LLM":
        used = {
            "input": 20,
            "input_cached_tokens": 80,
            "output": 6,
            "output_reasoning_tokens": 4,
            "total": 110,
        }
        row |= {"type": "GENERATION", "model": "small", "usageDetails": used}
    return row | {"level": "ERROR" if call.error else "DEFAULT", "statusMessage": call.error}


def as_langsmith(call, id, parent, start, end):
    row = {"id": id, "parent_run_id": parent, "start_time": start, "end_time": end, "error": call.error}
    row |= {"name": call.name, "inputs": call.input, "outputs": {"output": call.output}}
    if call.kind == "LLM":
        row["outputs"] = {"choices": [{"message": call.output or {"role": "assistant"}}], "usage": USED}
        row["extra"] = {"metadata": {"ls_model_name": "small"}}
    return row | {"run_type": "chain" if call.kind == "AGENT" else call.kind.lower()}


@pytest.fixture(params=[as_spans, as_langfuse, as_langsmith])
def run_of(request):
    def run_of(*calls):
        (run,) = read([request.param(*row) for row in placed(calls)])
        return run

    return run_of


FAILED_SAVE = (asks("save", text="milk"), Call("TOOL", "save", {"text": "milk"}, "Error: disk full"))


@pytest.mark.parametrize("tool", ["final_result", "final_answer"])
@pytest.mark.parametrize("has_span", [False, True])
def test_a_model_that_calls_an_answering_tool_has_answered(run_of, tool, has_span):
    answer = {"answer": "I saved the note."}
    traced = [Call("TOOL", tool, answer, "Final result processed.")] if has_span else []
    run = run_of(*FAILED_SAVE, asks(tool, **answer), *traced)
    assert (run.start.task, len(run.steps), run.answer.text) == ("Save the note.", 2, "I saved the note.")
    assert [(call.start.tool, call.result.ok) for call in run.calls] == [("save", False)]


def test_an_answer_that_was_refused_is_none(run_of):
    run = run_of(asks("final_result", answer=1), Call("TOOL", "final_result", {"answer": 1}, error="no text"))
    assert (run.answer, [call.result.ok for call in run.calls]) == (None, [False])


def test_each_call_keeps_its_model_and_its_cached_and_reasoning_tokens(run_of):
    (call,) = (event for event in run_of(says("Done.")).events if isinstance(event, ev.ModelCall))
    assert (call.model, call.tokens, call.output_tokens) == ("small", 110, 10)
    assert (call.cached_tokens, call.reasoning_tokens) == (80, 4)


def test_a_failed_model_call_fails_its_step(run_of):
    run = run_of(Call("LLM", "chat", ASKED, error="rate limit"), says("Done."))
    assert [step.end.error and step.end.error.kind for step in run.steps.values()] == ["model", None]


def test_calls_come_from_the_history_where_only_the_model_was_traced(run_of):
    shown = {"role": "tool", "tool_call_id": "c", "content": "Error: disk full"}
    run = run_of(asks("save", text="milk"), says("Saved.", [shown]))
    assert [(call.start.arguments, call.result.ok) for call in run.calls] == [({"text": "milk"}, False)]


def test_a_tool_whose_model_uses_tools_is_a_hand_over(run_of):
    clerk = Call("TOOL", "clerk", {"task": "Save it."}, "No.", inner=(*FAILED_SAVE, says("No.")))
    run = run_of(asks("clerk", task="Save it."), clerk, says("It failed."))
    assert [step.agents for step in run.steps.values()] == [(), ("clerk",), ("clerk",), ()]
    assert (run.tool_calls, run.tokens, run.answer.text) == (1, 440, "It failed.")


def test_a_call_that_two_instrumentors_saw_counts_once(run_of):
    model, tool = FAILED_SAVE
    run = run_of(model._replace(name="wrapper", inner=(model,)), tool._replace(inner=(tool,)), says("No."))
    assert (len(run.steps), run.tool_calls, run.tokens) == (2, 1, 220)


def test_a_trace_with_a_name_for_an_id_keeps_the_id_of_the_first_release():
    calls = [*FAILED_SAVE, FAILED_SAVE[0], FAILED_SAVE[1]._replace(inner=FAILED_SAVE[1:]), says("No.")]
    (run,) = read([as_langfuse(*row) | {"usageDetails": {"input": 9, "output": 1}} for row in placed(calls)])
    assert run.id == "6da3f78c062b8316"


def test_exported_attributes_give_the_usage_and_model_back():
    used = Usage(input=100, output=10, cached=60, cache_written=20, reasoning=4, total=110)
    parts = {"cached_tokens": 60, "cache_written_tokens": 20, "reasoning_tokens": 4}
    sent = attributes_of(ev.ModelCall(id="m", tokens=110, output_tokens=10, model="small", **parts), "large")
    assert (usage(Span(trace_id="t", span_id="s", attributes=sent)), sent["llm.model_name"]) == (
        used,
        "small",
    )
    gen_ai = {key: count for key, count in usage_attributes(used).items() if key.startswith("gen_ai.")}
    assert usage(Span(trace_id="t", span_id="s", attributes=gen_ai)).cached == 60


def test_a_tool_s_own_is_error_is_a_failure(run_of):
    block = {"type": "tool_result", "tool_use_id": "c", "content": "no room", "is_error": True}
    run = run_of(asks("save", text="milk"), Call("TOOL", "save", {"text": "milk"}, block), says("Saved."))
    assert [call.result.ok for call in run.calls] == [False]


@pytest.mark.parametrize("as_row", [as_langfuse, as_langsmith])
@pytest.mark.parametrize("traced", [(), (Call("TOOL", "save", {"text": "milk"}, "no room"),)])
def test_an_is_error_that_only_the_model_was_shown_is_a_failure(as_row, traced):
    block = {"type": "tool_result", "tool_use_id": "c", "content": "no room", "is_error": True}
    calls = asks("save", text="milk"), *traced, says("Saved.", [{"role": "user", "content": [block]}])
    (run,) = read([as_row(*row) for row in placed(calls)])
    assert [call.result.ok for call in run.calls] == [False]


@pytest.mark.parametrize("as_row", [as_langfuse, as_langsmith])
def test_a_service_s_time_with_both_an_offset_and_a_z(as_row):
    rows = json.dumps([as_row(*row) for row in placed([says("Four.")])])
    (run,) = read(json.loads(rows.replace('Z"', '+00:00Z"')))
    assert (run.start.time, run.notes) == (1767261601, [])


def test_a_row_of_an_unknown_kind_may_be_a_call(run_of):
    run = run_of(Call("GADGET", "save"), says("Saved."))
    assert "tool-calls" in run.start.lacks


@pytest.mark.parametrize("kind, lacks", [("TOOL", "tool-arguments"), ("SPAN", "tool-calls")])
def test_a_langfuse_download_without_inputs_and_outputs(kind, lacks):
    calls = [Call("LLM", "chat"), Call(kind, "save")] * 4
    (run,) = read([as_langfuse(*row) for row in placed(calls)])
    assert {lacks, "tool-results"} <= set(run.start.lacks)
    assert "could not read inputs and outputs" in run.notes[0]


def test_a_reply_at_the_token_limit_is_no_answer(run_of):
    reply = {"role": "assistant", "content": "First I", "stop_reason": "max_tokens"}
    assert run_of(Call("LLM", "chat", ASKED, reply)).answer is None
