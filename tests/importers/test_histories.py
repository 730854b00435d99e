"""Frameworks' histories, recorded by fixtures/record_histories.py, and messages in people's own envelopes."""

import io
import json
import os
import random
from pathlib import Path

import pytest

from loudly.importers.reading import read_stream
from loudly.trace.errors import Unreadable
from loudly.trace.events import ModelCall, RunEnd

SAMPLES = Path(__file__).parent / "fixtures" / "histories"
TASK = "What is the weather in Oslo and Atlantis?"
REPORT = {"city": "Oslo", "degrees": 21}


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text(encoding="utf-8"))


def read(*values):
    return list(read_stream(io.BytesIO("\n".join(map(json.dumps, values)).encode()), "-"))


def figures(run):
    """Replies, whether each call went well, tokens, and the answer."""
    replies = [event for event in run.events if isinstance(event, ModelCall)]
    calls = [call.result and call.result.ok for call in run.calls]
    return (
        len(replies),
        calls,
        sum(reply.tokens or 0 for reply in replies),
        run.answer and (run.answer.value or run.answer.text),
    )


def chat(city="Oslo"):
    call = {"id": "c", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
    return [
        {"role": "user", "content": f"Weather in {city}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Sunny"},
        {"role": "assistant", "content": f"Sunny in {city}."},
    ]


# From the scripts that the models were given.
LANGCHAIN = (4, [True, False, True], 1020, "Rome too.")
EXPECTED = {
    "langchain-to-dict": LANGCHAIN,
    "langchain-model-dump": LANGCHAIN,
    "langchain-dumps-state": LANGCHAIN,
    "langchain-checkpoints": LANGCHAIN,
    "pydantic-ai-turns": (3, [True, False, True], 615, "Rome too."),
    "pydantic-ai-final-result": (4, [True, True], 1020, REPORT),
    "pydantic-ai-report": (4, [True, True], 1020, REPORT),
    "openai-agents-input-list": (3, [True, True, False], 0, "Only Oslo is sunny."),
    "openai-agents-session": (3, [True, True, False], 0, "Only Oslo is sunny."),
    "openai-agents-state": (3, [True, True, False], 615, "Only Oslo is sunny."),
    "openai-agents-paused": (2, [True, None, None], 310, None),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_frameworks_history_reads_whole(name):
    (run,) = read(sample(name))
    assert figures(run) == EXPECTED[name]
    assert (run.start.task, run.notes) == (TASK, [])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_history_reads_the_same_in_any_envelope(name):
    rng = random.Random(name)
    for _ in range(10):
        value = sample(name)
        for _ in range(rng.randrange(1, 5)):
            key = rng.choice(["data", "result", "log", "state"])
            value = rng.choice(
                [
                    {key: value, "n": [1]},
                    {key: [value]},
                    {key: json.dumps(value)},
                    {key: value, "copy": value},
                ]
            )
        assert [figures(run) for run in read(value)] == [EXPECTED[name]]


@pytest.mark.parametrize("name", ["langchain-to-dict", "pydantic-ai-turns"])
def test_a_history_saved_as_it_grew_is_one_run(name):
    messages = sample(name)
    snapshots = [messages[:end] for end in range(3, len(messages) + 1)]
    for lines in (snapshots, snapshots[::-1], [{"state": s} for s in snapshots * 2], messages):
        assert [figures(run) for run in read(*lines)] == [EXPECTED[name]]


def test_a_rejected_output_is_no_answer():
    for end in (5, 7):
        (run,) = read(sample("pydantic-ai-report")[:end])
        assert run.answer is None


def test_older_pydantic_ai_marks_retries_and_outputs_otherwise():
    messages = sample("pydantic-ai-report")
    for part in (part for message in messages for part in message["parts"]):
        part.pop("tool_kind", None)
        if part.pop("outcome", None) == "retried" or part["part_kind"] == "retry-feedback":
            part["part_kind"] = "retry-prompt"
    assert figures(*read(messages)) == EXPECTED["pydantic-ai-report"]


def test_an_unknown_part_is_reported():
    messages = sample("pydantic-ai-turns")
    messages[1]["parts"][1]["part_kind"] = "hologram"
    (run,) = read(messages)
    assert "could not read the part 'hologram'" in run.notes
    assert "tool-calls" in run.start.lacks


def test_a_reply_that_was_cut_off_is_no_answer():
    typed, chained = sample("pydantic-ai-turns"), sample("langchain-model-dump")
    typed[-1]["finish_reason"] = chained[-1]["response_metadata"]["finish_reason"] = "length"
    assert [run.answer for run in read(typed) + read(chained)] == [None, None]


def test_langchains_unparsed_calls_and_structured_responses():
    messages = sample("langchain-model-dump")[:-1]
    messages[2]["invalid_tool_calls"] = [{"name": "weather", "args": "{oops", "id": "x"}]
    messages[-1]["content"] = "Returning structured response: city='Rome'"
    assert figures(*read(messages)) == (3, [True, False, None], 615, "Rome")


@pytest.mark.parametrize(
    ("envelope", "cities"),
    [
        ({"runs": [{"log": chat()}, {"log": chat()}, {"log": chat("Rome")}]}, ["Oslo", "Oslo", "Rome"]),
        ({"first": chat(), "second": chat("Rome")}, ["Oslo", "Rome"]),
        ({"trial_1": chat(), "trial_2": chat()}, ["Oslo", "Oslo"]),
        ({"input": chat()[:1], "output": {"messages": chat()}}, ["Oslo"]),
        ({"input": chat()[:1], "output": chat()[1:]}, ["Oslo"]),
        ({"all": chat(), "new": chat()[1:], "steps": [{"seen": chat()[:2]}, {"seen": chat()[:3]}]}, ["Oslo"]),
        ({"states": [{"id": n, "seen": chat()[:end]} for n, end in enumerate((2, 2, 3, 4))]}, ["Oslo"]),
        ({"few_shot": chat("Rome"), "run": {"log": chat()}}, ["Oslo"]),
        ([{"session_id": c, "row": json.dumps(chat(c)[n])} for n in range(4) for c in "AB"], ["A", "B"]),
    ],
)
def test_each_conversation_counts_once(envelope, cities):
    assert [figures(run) for run in read(envelope)] == [(2, [True], 0, f"Sunny in {c}.") for c in cities]


def test_other_messages_beside_the_usual_key_are_named():
    (run,) = read({"messages": chat(), "judge": chat("Rome")})
    assert run.notes == ["the record's other messages, under 'judge', were left out"]


def test_a_log_entry_without_a_message_is_reported():
    (run,) = read(*({"message": message} for message in chat()), {"event": "shell"})
    assert "tool-calls" in run.start.lacks


@pytest.mark.parametrize(
    "value",
    [
        {"team": [{"role": "user", "name": "Ann"}, {"role": "assistant", "name": "Bo"}]},
        {"page": {"blocks": [{"type": "system", "content": "Down"}, {"size": 3}]}},
        {"config": {"prompt": [{"role": "system", "content": "Hi"}, {"role": "user", "content": "{q}"}]}},
        {"http": [{"kind": "request", "parts": []}, {"kind": "response", "parts": []}]},
    ],
)
def test_other_json_is_no_trace(value):
    with pytest.raises(Unreadable):
        read(value)


@pytest.mark.parametrize(
    ("reason", "outcome"), [("user_stop", None), ("max_steps", "gave-up"), ("agent_error", "crashed")]
)
def test_a_simulated_user_is_not_the_agent(reason, outcome):
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    messages = [
        {"role": "assistant", "content": "Hi!"},
        {"role": "user", "content": "No signal.", "usage": usage},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "line", "arguments": {}}], "usage": usage},
        {"role": "tool", "id": "a", "content": "Line 7", "requestor": "assistant", "error": True},
        {"role": "user", "content": None, "tool_calls": [{"id": "u", "name": "reboot"}], "usage": usage},
        {"role": "tool", "id": "u", "content": "Done", "requestor": "user", "error": False},
        {"role": "assistant", "content": "Fixed.", "usage": usage},
    ]
    (run,) = read({"simulations": [{"termination_reason": reason, "messages": messages}]})
    assert figures(run) == (3, [False], 22, None if outcome else "Fixed.")
    assert next((event.outcome for event in run.events if isinstance(event, RunEnd)), None) == outcome
    assert (run.start.task, run.notes) == ("No signal.", [])


def test_real_tau2_results_agree_with_a_count_of_the_raw_file():
    path = Path(os.environ.get("LOUDLY_TEST_DATA", "missing"), "tau2", "airline.json")
    if not path.exists():
        pytest.skip("needs tau2/airline.json under LOUDLY_TEST_DATA")
    results = json.loads(path.read_bytes())
    for run, simulation in zip(read(results), results["simulations"], strict=True):
        replies = [message for message in simulation["messages"] if message["role"] == "assistant"]
        asked = [call["name"] for reply in replies for call in reply["tool_calls"] or ()]
        assert [call.start.tool for call in run.calls if call.result] == asked
        steps, _, tokens, answer = figures(run)
        assert (steps, tokens, bool(answer), run.notes) == (len(replies), 0, True, [])


def places(value):
    """Every object in the JSON with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if isinstance(value, dict):
            yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", ["langchain-to-dict", "pydantic-ai-turns", "openai-agents-state"])
def test_a_renamed_kind_never_loses_a_call_in_silence(name):
    document = sample(name)
    for holder, key in list(places(document)):
        if key not in ("type", "kind", "part_kind", "role"):
            continue
        kind, holder[key] = holder[key], "hologram"
        (run,) = read(document)
        assert figures(run)[1] == EXPECTED[name][1] or run.start.lacks.count("tool-results"), (key, kind)
        holder[key] = kind
