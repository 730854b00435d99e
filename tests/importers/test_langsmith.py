import json

import pytest
from damaged_json import read, read_damaged
from hypothesis import given
from hypothesis import strategies as st

from loudly.importers.reading import read_runs


def row(number, run_type, name, inputs, outputs, **fields):
    times = {"start_time": f"2026-01-01T10:00:0{number}", "end_time": "2026-01-01T10:00:09"}
    told = {"id": str(number), "run_type": run_type, "name": name, "inputs": inputs, "outputs": outputs}
    return told | times | fields


def said(**message):
    message["usage_metadata"] = {"input_tokens": 9, "output_tokens": 1}
    return {"generations": [[{"message": {"lc": 1, "id": ["AIMessage"], "kwargs": message}}]]}


ROOT = row(1, "chain", "shop", {"messages": [["user", "Mango?"]]}, {}, total_tokens=20)
CHILDREN = [
    row(2, "llm", "chat", {}, said(content="", tool_calls=[{"id": "c", "name": "price", "args": {}}])),
    row(3, "tool", "price", {"input": "{'a': 1}"}, {"output": {"content": "7.25", "tool_call_id": "c"}}),
    row(4, "llm", "chat", {}, said(content="It is 7.25.")),
]
FLAT = [ROOT, *(child | {"parent_run_id": "1"} for child in CHILDREN)]
POSTS = [run | {"operation": "post", "outputs": {}, "end_time": None} for run in FLAT]
PATCHES = [{key: run[key] for key in ("id", "outputs", "end_time")} | {"operation": "patch"} for run in FLAT]


@pytest.mark.parametrize(
    "document",
    [
        FLAT,
        {"runs": FLAT},
        ROOT | {"child_runs": CHILDREN},
        PATCHES + POSTS,
        {"post": POSTS, "patch": PATCHES},
    ],
)
def test_every_kind_of_export_gives_the_same_run(document):
    (run,) = read(document)
    assert (run.start.task, len(run.steps), run.tokens, run.answer.text) == ("Mango?", 2, 20, "It is 7.25.")
    assert [(call.start.arguments, call.result.result) for call in run.calls] == [({"a": 1}, "7.25")]
    assert run.id == read(FLAT)[0].id


def test_an_error_of_the_root_is_a_crash():
    (run,) = read([ROOT | {"error": "GraphRecursionError"}, *FLAT[1:]])
    assert (run.end.outcome, run.answer) == ("crashed", None)


def test_a_tool_that_runs_an_agent_is_a_hand_over():
    clerk = row(5, "tool", "clerk", {}, {"output": "7.25"}, child_runs=CHILDREN)
    (run,) = read(ROOT | {"child_runs": [clerk]})
    assert [step.agents for step in run.steps.values()] == [(), ("clerk",), ("clerk",)]
    assert (run.tool_calls, run.tokens) == (1, 20)


def test_a_row_of_no_type_may_have_been_a_call():
    (run,) = read([*FLAT, {"id": "9", "parent_run_id": FLAT[0]["id"]}])
    assert {"tool-calls", "tool-results", "actions"} <= set(run.start.lacks)


@given(st.data())
def test_damage_never_crashes_or_adds_calls(data):
    assert all(len(run.calls) <= 1 for run in read_damaged(FLAT, data))


def test_real_exports_agree_with_a_plain_count(shared_data):
    paths = sorted((shared_data / "langsmith").glob("*.jsonl"))
    assert paths
    for path in paths:
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        types = [row.get("run_type") for row in rows if row["operation"] == "post"]
        totals = [(row.get("outputs") or {}).get("llm_output") for row in rows]
        tokens = sum(total["token_usage"]["total_tokens"] for total in totals if total)
        (run,) = read_runs(path)
        assert (len(run.steps), run.tool_calls, run.tokens) == (
            types.count("llm"),
            types.count("tool"),
            tokens,
        )


def test_a_time_that_cannot_be_read_is_a_note():
    (run,) = read([run | {"start_time": "01/02/2026"} for run in FLAT])
    assert "ISO 8601" in run.notes[0]
