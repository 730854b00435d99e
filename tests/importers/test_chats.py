import copy
import io
import json
import random
import re

import pytest

from loudly.importers.reading import read_runs, read_stream
from loudly.trace.errors import Unreadable
from loudly.trace.events import Message, ModelCall


def read(*values):
    return list(read_stream(io.BytesIO("\n".join(map(json.dumps, values)).encode()), "-"))


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def ask(*cities):
    functions = [{"name": "weather", "arguments": json.dumps({"city": city})} for city in cities]
    return say("assistant", None, tool_calls=[{"id": "c", "function": f} for f in functions])


def told(text):
    return say("tool", text, tool_call_id="c")


def exchange(messages, reply):
    body = {"choices": [{"message": reply}], "usage": {"prompt_tokens": 10, "completion_tokens": 2}}
    return {"request": {"model": "m", "messages": messages, "tools": [TOOL]}, "response": body}


def calls(run):
    return [(*c.start.arguments.values(), c.result and c.result.result) for c in run.calls]


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


TOOL = {"function": {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}}
TASK, DONE = say("user", "Weather?"), say("assistant", "It rains.")
CHAT = [TASK, ask("Oslo"), told("rain"), DONE]
USE = {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "Oslo"}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "rain"}]}
FUNCTION = {"name": "weather", "arguments": '{"city": "Oslo"}'}
ITEMS = [
    {"type": "reasoning"},
    {"type": "function_call", "call_id": "c", **FUNCTION},
    {"type": "function_call_output", "call_id": "c", "output": "rain"},
]
BLOCK_STREAM = sse(
    {"type": "message_start", "message": {"content": []}},
    {"index": 0, "content_block": {**USE, "input": {}}},
    {"index": 0, "delta": {"partial_json": '{"city":'}},
    {"index": 0, "delta": {"partial_json": '"Oslo"}'}},
    {"type": "message_stop"},
)
CHUNK_STREAM = sse(
    {"choices": [{"delta": {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "weather"}}]}}]},
    {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": FUNCTION}]}, "finish_reason": "stop"}]},
)
SHAPES = {
    "list": [CHAT],
    "lines": CHAT,
    "record": [{"traj": CHAT}],
    "encoded": [{"messages": json.dumps(CHAT)}],
    "legacy": [TASK, say("assistant", None, function_call=FUNCTION), say("function", "rain"), DONE],
    "items": [[TASK, *ITEMS, DONE]],
    "blocks": [[TASK, say("assistant", [USE]), say("user", [RESULT]), DONE]],
    "requests": [exchange(CHAT[:1], CHAT[1]), exchange(CHAT[:3], DONE)],
    "bare requests": [{"model": "m", "messages": CHAT[:1]}, exchange(CHAT[:3], DONE)],
    "block stream": [{"request": {"messages": [TASK]}, "response": BLOCK_STREAM}, exchange(CHAT[:3], DONE)],
    "chunk stream": [{"request": {"messages": [TASK]}, "response": CHUNK_STREAM}, exchange(CHAT[:3], DONE)],
    "chained": [
        {"model": "m", "input": "Weather?", "response": {"id": "r", "output": ITEMS[:2]}},
        {"previous_response_id": "r", "input": ITEMS[2:], "response": {"output": [DONE]}},
    ],
}
MINI = {
    "trajectory_format": "mini-swe-agent-1",
    "info": {"exit_status": "Submitted", "submission": "the patch"},
    "messages": [
        TASK,
        say("assistant", "```bash\nls\n```\n```bash\npwd\n```"),
        say("user", "Please always provide EXACTLY ONE action"),
        say("assistant", "```bash\nmake\n```"),
        say("user", "<returncode>2</returncode>\n<output>\nno rule</output>"),
        say("assistant", "```bash\ngrep x y\n```"),
        say("user", "<returncode>1</returncode>\n<output>\n</output>"),
        say("assistant", "```bash\nsubmit\n```"),
        say("user", "the patch"),
    ],
}
MINI_2 = {
    "trajectory_format": "mini-swe-agent-1.1",
    "messages": [
        TASK,
        say("user", "No tool call found", extra={"interrupt_type": "FormatError"}),
        say("assistant", "", tool_calls=[{"id": "c", "function": {"name": "bash", "arguments": "ls"}}]),
        told('{"returncode": 2, "output": "no such file"}'),
        say("exit", "", extra={"exit_status": "LimitsExceeded"}),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_run(shape):
    (run,) = read(*SHAPES[shape])
    assert (run.start.task, len(run.steps), run.answer.text) == ("Weather?", 2, "It rains.")
    assert calls(run) == [("Oslo", "rain")]


def test_reused_ids_pair_by_order_and_skip_a_call_that_was_never_answered():
    (run,) = read([TASK, ask("Bern"), ask("Oslo", "Rome"), told("rain"), told("sun")])
    assert calls(run) == [("Bern", None), ("Oslo", "rain"), ("Rome", "sun")]
    assert run.answer is None


def test_later_turns_are_messages():
    (run,) = read([*CHAT, say("user", "Sure?"), say("assistant", "Yes.")])
    assert [event.text for event in run.events if isinstance(event, Message)] == ["Sure?"]
    assert run.answer.text == "Yes."


def test_is_error_outranks_wording():
    (run,) = read([TASK, say("assistant", [USE]), say("user", [{**RESULT, "is_error": True}])])
    assert (run.start.origin, run.calls[0].result.ok) == ("anthropic", False)


def test_interleaved_requests_and_a_retry():
    other = say("user", "Other?")
    refused = {"request": {"messages": CHAT[:3]}, "response": {"status_code": 429}}
    first, second = read(
        exchange([TASK], CHAT[1]), exchange([other], DONE), refused, exchange(CHAT[:3], DONE)
    )
    assert [model.error for model in first.models] == [None, "HTTP 429", None]
    assert (first.tokens, second.start.task) == (24, "Other?")
    assert list(first.start.tools[0].inputs) == ["city"]


@pytest.mark.parametrize("record", [CHAT, {"messages": CHAT}, exchange([TASK], DONE)])
def test_equal_runs_have_distinct_stable_ids(record):
    ids = [run.id for run in read(record, record)]
    assert len(set(ids)) == 2
    assert ids == [run.id for run in read(record, record)]


def test_a_broken_conversation_loses_no_other():
    text = "\n".join(json.dumps({"messages": m}) for m in ([TASK, 7], CHAT))
    runs = read_stream(io.BytesIO(text.encode()), "-")
    assert next(runs).answer.text == "It rains."
    with pytest.raises(Unreadable, match="line 1: conversation 1: message 2 is not a JSON object"):
        next(runs)


def test_broken_json_loses_no_conversation_before_it():
    lines = [json.dumps({"messages": [TASK, say("assistant", answer)]}) for answer in "abc"]
    text = "\n".join([*lines, '{"messages": oops}', lines[0]])
    runs = read_stream(io.BytesIO(text.encode()), "-")
    assert [next(runs).answer.text for _ in lines] == ["a", "b", "c"]
    with pytest.raises(Unreadable, match="line 4, column 14: not valid JSON"):
        next(runs)


def test_prompts_alone_are_no_run():
    with pytest.raises(Unreadable, match="without any reply"):
        read([TASK])


@pytest.mark.parametrize("saved", [MINI, MINI["messages"]])
def test_mini_swe_agent(saved):
    (run,) = read(saved)
    assert calls(run) == [("make", "no rule"), ("grep x y", ""), ("submit", "the patch")]
    assert [call.result.ok for call in run.calls] == [False, True, True]
    assert run.steps[1].end.error.kind == "parsing"


def test_mini_swe_agent_2():
    (run,) = read(MINI_2)
    assert [step.status for step in run.steps.values()] == ["error", "error"]
    assert (calls(run), run.end.outcome) == ([("ls", "no such file")], "gave-up")


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_mutated_input_reads_or_is_refused():
    chance, outcomes = random.Random(4), set()
    for _ in range(1500):
        values = json.loads(json.dumps(chance.choice([*SHAPES.values(), [MINI], [MINI_2]])))
        for holder, key in chance.sample(list(places(values)), 2):
            holder[key] = copy.copy(chance.choice([None, 7, True, "", "x", [], {}, [7], [{}], {"type": []}]))
        try:
            outcomes.add(bool(read(*values)))
        except Unreadable:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_real_openai_chats(shared_data):
    path = shared_data / "tau-airline" / "gpt-4o-airline.json"
    for record, run in zip(json.loads(path.read_bytes()), read_runs(path), strict=True):
        assert len(run.steps) == sum(m["role"] == "assistant" for m in record["traj"])
        results = [(m["name"], len(m["content"])) for m in record["traj"] if m["role"] == "tool"]
        assert [(call.start.tool, call.result.size) for call in run.calls] == results


def test_real_anthropic_recordings(shared_data):
    paths = list((shared_data / "anthropic").glob("*.json"))
    assert paths
    for path in paths:
        (run,) = read_runs(path)
        text = path.read_text(encoding="utf-8")
        assert (run.start.origin, len(run.steps)) == ("anthropic", len(json.loads(text)))
        assert run.tool_calls == len(set(re.findall(r"(?:srv)?toolu_\w+", text)))


def test_real_mini_swe_agent_runs(shared_data):
    paths = list((shared_data / "mini-swe-agent").glob("*.json"))
    assert paths
    for path in paths:
        (run,) = read_runs(path)
        messages = json.loads(path.read_bytes())["messages"]
        replies = [m for m in messages if m["role"] == "assistant"]
        refused = sum(m["content"].startswith("Please always provide") for m in messages)
        assert (len(run.steps), run.tool_calls) == (len(replies), len(replies) - refused)
        assert run.tokens == sum(m["extra"]["response"]["usage"]["total_tokens"] for m in replies)


@pytest.mark.parametrize("spell", [int, float, str])
@pytest.mark.parametrize("created", [1_700_000_000, 1_700_000_000_000, "2023-11-14T22:13:20Z"])
def test_figures_are_read_however_an_export_spells_them(spell, created):
    record = exchange([say("user", "Hi")], say("assistant", "Hello"))
    usage = {"prompt_tokens": spell(10), "completion_tokens": spell(2)}
    record["response"] |= {"usage": usage, "created": created}
    (run,) = read(record)
    assert (run.tokens, run.start.time) == (12, 1_700_000_000)


@pytest.mark.parametrize("spell", [int, float, str])
@pytest.mark.parametrize("code", [0, 1, -9])
def test_a_return_code_is_read_however_an_export_spells_it(spell, code):
    action = {"function": {"name": "bash", "arguments": '{"command": "make"}'}, "id": "c"}
    messages = [
        say("user", "Build it"),
        say("assistant", "", tool_calls=[action]),
        told("output") | {"extra": {"returncode": spell(code)}},
    ]
    (run,) = read({"trajectory_format": "mini-swe-agent-1.1", "info": {}, "messages": messages})
    assert run.calls[0].result.ok is (code == 0)


def test_a_label_that_a_data_frame_made_a_float_is_kept():
    (whole,), (with_point,) = (read({"task_id": number, "messages": [TASK, DONE]}) for number in (12, 12.0))
    assert with_point.events[1].data == {"task_id": 12}
    assert with_point.id == whole.id


def hand_in(tool, *other_calls):
    function = {"name": tool, "arguments": '{"response":"I saved it"}'}
    return say("assistant", None, tool_calls=[*other_calls, {"id": "f", "function": function}])


# The ids in these tests are those that the first release gives.
def test_a_call_to_an_answer_tool_is_the_answer():
    ending = [hand_in("final_result"), say("tool", "ok", tool_call_id="f")]
    (run,) = read([TASK, ask("a"), told("Error: x"), *ending])
    assert (run.answer.text, calls(run), run.notes) == ("I saved it", [("a", "Error: x")], [])
    assert run.id == "1460d38cb3f1ddff"


def test_an_answer_beside_other_calls_stands_once_they_have_ended():
    turns = [TASK, hand_in("final_answer", *ask("a")["tool_calls"])]
    (waiting,), (ended,) = read(turns), read([*turns, told("r")])
    assert waiting.answer is None
    assert (ended.answer.text, ended.id) == ("I saved it", "4d0d85964ce1590f")


def test_reading_more_roles_keeps_the_id():
    opening = [say("system", "s"), say("human", "t"), say("critic", "z")]
    (run,) = read([*opening, ask("a"), told("r"), say("ai", "q"), DONE])
    assert (run.start.task, run.id) == ("t", "1417b5a29f1896ff")
    assert run.notes == ["could not read the role 'critic'"]


def test_counting_a_compaction_keeps_the_id():
    last = {"input_tokens": 5, "output_tokens": 1}
    usage = {**last, "iterations": [{"input_tokens": 50, "output_tokens": 1}, last]}
    (run,) = read([TASK, say("assistant", "x", usage=usage)])
    assert [event.tokens for event in run.events if isinstance(event, ModelCall)] == [57]
    assert run.id == "882d8f6acdd03f6f"


def test_each_call_has_the_model_of_its_request():
    (run,) = read(exchange(CHAT[:1], CHAT[1]), {"model": "n", "messages": CHAT[:3], "response": DONE})
    assert [event.model for event in run.events if isinstance(event, ModelCall)] == ["m", "n"]
