import json
from datetime import UTC, datetime

import pytest
from damaged_json import read, read_damaged
from hypothesis import given
from hypothesis import strategies as st

import loudly
from loudly.importers.reading import read_runs
from loudly.trace.errors import Unreadable
from loudly.trace.events import Plan


def observation(number, kind, name, parent="1", **fields):
    return {
        "id": str(number),
        "traceId": "t",
        "parentObservationId": parent,
        "type": kind,
        "name": name,
        "startTime": f"2025-06-01T10:00:0{number}Z",
        "endTime": "2025-06-01T10:00:09Z",
        **fields,
    }


ASK = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "price", "arguments": "{}"}}]}
ROWS = [
    observation(1, "SPAN", "shop", None, input=json.dumps(json.dumps({"question": "Mango?"}))),
    observation(2, "GENERATION", "wrapper", output=json.dumps(ASK), usageDetails={"total": 999}),
    observation(3, "GENERATION", "chat", "2", output="None", usageDetails={"input": 9, "output": 1}),
    observation(4, "SPAN", "price", input="{'fruit': 'mango'}", output="7.25"),
    observation(5, "GENERATION", "chat", output="It is 7.25.", usage={"total": 20}),
]
TRACE = {"id": "t", "name": "shop", "timestamp": "2025-06-01T10:00:00Z", "htmlPath": "/t"}
SNAKE = {"traceId": "trace_id", "startTime": "start_time", "parentObservationId": "parent_observation_id"}


@pytest.mark.parametrize(
    "document",
    [
        {"trace": TRACE | {"observations": ROWS}, "observations": ROWS},
        TRACE | {"observations": ROWS},
        [{"data": ROWS[:3]}, {"data": ROWS[2:]}],
        ROWS[::-1],
        [{SNAKE.get(key, key): value for key, value in row.items()} for row in ROWS],
    ],
)
def test_every_kind_of_export_gives_the_same_run(document):
    (run,) = read(document)
    assert (run.start.task, len(run.steps), run.tokens, run.answer.text) == ("Mango?", 2, 30, "It is 7.25.")
    assert [(call.start.arguments, call.result.result) for call in run.calls] == [
        ({"fruit": "mango"}, "7.25")
    ]


def test_a_page_of_traces_without_observations_is_refused():
    with pytest.raises(Unreadable, match="without their observations"):
        read({"data": [TRACE | {"observations": ["1", "2"]}]})


def test_a_cycle_of_parents_loses_no_call():
    (run,) = read([ROWS[0] | {"parentObservationId": "4"}, *ROWS[1:]])
    assert (run.tool_calls, run.tokens) == (1, 30)


def test_calls_come_from_the_history_where_only_the_model_was_traced():
    history = [ASK, {"role": "tool", "tool_call_id": "c", "content": "Error: closed"}]
    (run,) = read([*ROWS[:3], ROWS[4] | {"input": history}])
    assert [(call.start.tool, call.result.ok) for call in run.calls] == [("price", False)]


def as_stored(span, keeps_messages):
    attributes = {key: v for key, v in span.attributes.items() if keeps_messages or "_messages." not in key}
    return {
        "id": f"{span.context.span_id:016x}",
        "traceId": f"{span.context.trace_id:032x}",
        "parentObservationId": span.parent and f"{span.parent.span_id:016x}",
        "type": "GENERATION" if attributes["openinference.span.kind"] == "LLM" else "SPAN",
        "name": span.name,
        "startTime": datetime.fromtimestamp(span.start_time / 1e9, UTC).isoformat(),
        "endTime": datetime.fromtimestamp(span.end_time / 1e9, UTC).isoformat(),
        "level": "DEFAULT" if span.status.is_ok else "ERROR",
        "statusMessage": span.status.description,
        "input": attributes.pop("input.value", None),
        "output": attributes.pop("output.value", None),
        "usageDetails": {"total": attributes.get("llm.token_count.total")},
        "metadata": {"attributes": attributes},
    }


@pytest.mark.parametrize("keeps_messages", [True, False])
def test_a_smolagents_trace_keeps_its_plan_code_errors_and_managed_agent(keeps_messages):
    pytest.importorskip("openinference.instrumentation.smolagents")
    import span_story

    with span_story.traced() as exporter:
        span_story.story().run("What does a mango cost?")
    rows = [as_stored(span, keeps_messages) for span in exporter.get_finished_spans()]
    (run,) = read(rows)
    steps = list(run.steps.values())
    code = span_story.CODE
    assert (run.start.task, run.answer.text) == ("What does a mango cost?", "7.25")
    assert [step.code.code for step in steps if step.code] == [*code[:3], span_story.CLERK_CODE, code[3]]
    assert [step.number for step in steps if step.end.error] == [2, 3]
    assert [step.agents for step in steps if step.agents] == [("clerk",)]
    assert [call.result.ok for call in run.calls] == [True, False, True]
    assert [event.text for event in run.events if isinstance(event, Plan)] == [span_story.PLAN]
    assert run.tokens == sum(row["usageDetails"]["total"] for row in rows if row["type"] == "GENERATION")


@given(st.data())
def test_damage_never_crashes_or_adds_calls(data):
    assert all(len(run.calls) <= 2 for run in read_damaged(TRACE | {"observations": ROWS}, data))


def test_real_exports_agree_with_a_plain_count(shared_data):
    paths = sorted((shared_data / "langfuse").glob("*.json"))
    assert paths
    for path in paths:
        rows = json.loads(path.read_bytes())["observations"]
        models = [row for row in rows if row["type"] == "GENERATION"]
        inner = [row for row in models if all(other["parentObservationId"] != row["id"] for other in models)]
        tools = [row for row in rows if row["type"] == "TOOL" or "search" in row["name"].lower()]
        (run,) = read_runs(path)
        tokens = sum(row["usageDetails"]["total"] for row in inner)
        assert (len(run.steps), run.tool_calls, run.tokens) == (len(inner), len(tools), tokens), path


@pytest.mark.parametrize("tool", ["final_answer", "final_result"])
def test_a_call_of_an_answer_tool_is_the_answer_and_is_judged(tool, tmp_path):
    def asks(name, **arguments):
        call = {"id": name, "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "tool_calls": [call]}

    rows = [
        observation(1, "SPAN", "notes", None, input="Save a note that says milk."),
        observation(2, "GENERATION", "chat", output=asks("save_note", text="milk")),
        observation(3, "TOOL", "save_note", input={"text": "milk"}, output="Error: disk full"),
        observation(4, "GENERATION", "chat", output=asks(tool, answer="I saved the note.")),
    ]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(TRACE | {"observations": rows}))
    (run,), (report,) = read_runs(path), loudly.check(path)
    assert (run.answer.text, report.tool_calls) == ("I saved the note.", 1)
    assert [finding.rule for finding in report.findings] == ["silent-success"]
