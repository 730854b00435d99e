"""What an import keeps for the rules, and what they say of the rest."""

import io
import json

import pytest

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents import console_log
from loudly.importers.reading import read_stream
from loudly.importers.source import CHUNK, Source
from loudly.rules.stored_run import check_run
from loudly.settings import Privacy
from loudly.trace import events as ev
from loudly.trace.failure import reports_failure

LOG = """\
━━━━━━━━━━━━━━━━━━━━ Step 1 ━━━━━━━━━━━━━━━━━━━━
 ─ Executing parsed code: ─────────────────────
  print(1)
 ──────────────────────────────────────────────
Out: None
[Step 1: Duration 0.25 seconds]
Reached max steps.
[Step 2: Duration 0.10 seconds]
"""


def builder(origin="test", **given):
    return RunBuilder(Source("-", b"", privacy=Privacy(hashes_only=True)), origin, **given)


def read(text):
    (run,) = read_stream(io.BytesIO(text.encode()), "-")
    return run


def gaps(run):
    return {gap.rule: gap for gap in check_run(run).not_checked}


def only(run, kind):
    return [event for event in run.events if isinstance(event, kind)]


def test_an_answer_that_a_log_leaves_out_is_not_checked():
    run = read(LOG)
    assert "does not show the answer" in gaps(run)["silent-success"].reason
    assert only(run, ev.StepEnd)[0].ms == 250
    assert "answer" not in read(LOG + "Final answer: 4\n").start.lacks


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_is_recognised_after_other_output_without_holding_the_file(encoding):
    source = Source("-", io.BytesIO((("x" * 99 + "\r\n") * (CHUNK // 100) + LOG).encode(encoding)))
    assert console_log.recognises(source)
    assert not {"text", "data"} & vars(source).keys()


@pytest.mark.parametrize(
    ("origin", "ended", "wrapped", "advice"),
    [
        ("openai", True, False, "loudly.watch"),
        ("loudly", False, False, "no recorded end"),
        ("loudly", True, False, "trace.log"),
        ("loudly", True, True, "returns a value"),
    ],
)
def test_help_fits_the_origin(origin, ended, wrapped, advice):
    run = builder(origin, agent_type="AgentTrace", tools=[ev.ToolSpec(name="ls")] if wrapped else [])
    call = run.tool_call("ls")
    if ended:
        run.tool_result_unknown(call)
    assert advice in gaps(run.finish())["repeated-error"].help


def test_causes_and_tasks_can_be_compared_without_content():
    run = builder()
    for code, task in (("a()", "Find x"), ("b()", "Find x"), ("c()", "Find y")):
        run.start_step()
        run.start_agent("finder", task=task)
        run.end_agent()
        run.end_step(error=f"Code execution failed at line '{code}' due to: KeyError: '{task}'")
    done = run.finish()
    causes = [end.error.cause_hash for end in only(done, ev.StepEnd)]
    tasks = [start.task_hash for start in only(done, ev.AgentStart)]
    for first, same, other in (causes, tasks):
        assert first == same != other


@pytest.mark.parametrize("ms", [-1.0, float("nan"), float("inf")])
def test_an_impossible_duration_is_unknown(ms):
    run = builder()
    run.start_step()
    run.tool_result(run.tool_call("ls"), "a", ms=ms)
    run.end_step(ms=ms)
    run.give_up("out of money")
    done = run.finish()
    assert [event.ms for event in only(done, ev.ToolResult | ev.StepEnd)] == [None, None]
    assert (done.events[-1].outcome, done.events[-1].reason) == ("gave-up", "out of money")


@pytest.mark.parametrize("copied", [True, False])
def test_an_answer_may_speak_of_copied_steps(copied):
    call = {"tool_call_id": "c", "function_name": "write_file", "arguments": {}}
    steps = [
        {"source": "user", "message": "Create hello.txt."},
        *[{"source": "agent", "tool_calls": [call], "is_copied_context": True}] * copied,
        {"source": "agent", "message": "I created hello.txt."},
    ]
    run = read(json.dumps({"schema_version": "ATIF-v1.6", "agent": {"name": "a"}, "steps": steps}))
    assert bool(check_run(run).findings) is not copied
    assert ("silent-success" in gaps(run)) is copied


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("SQL Error: no such table: x", True),
        ("Database error: locked", True),
        ("Internal Server Error", True),
        ("Tool execution failed: timeout", True),
        ("SQL error: none", False),
        ("Standard error: 0.3", False),
        ("SQL error handling is covered in chapter 2", False),
    ],
)
def test_a_failure_may_name_what_failed(text, failed):
    assert reports_failure(text) is failed
