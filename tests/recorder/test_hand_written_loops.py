"""The many ways in which people write a loop."""

import asyncio
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import loudly
from loudly.rules.stored_run import check_run
from loudly.trace.events import Note
from loudly.trace.runfile import read_run


class Table:
    def clear(self, *_):
        return "done"


@pytest.mark.parametrize(
    "functions",
    [
        [lambda: 4, lambda: 2 + 2, lambda: 2 * 2],
        [Table().clear for _ in range(3)],
        [partial(Table().clear, name) for name in "abc"],
    ],
)
def test_functions_that_share_a_name_are_no_loop(functions):
    with loudly.AgentTrace() as trace:
        for function in functions:
            trace.tool(function)()
    assert loudly.check(trace.path)[0].findings == []


def test_a_method_that_is_wrapped_anew_each_time_still_loops():
    trace, table = loudly.AgentTrace(), Table()
    trace.tool(Table().clear)()
    with pytest.raises(loudly.Tripped, match="no-progress-loop"), trace:
        for _ in range(3):
            trace.tool(table.clear)()


def test_the_other_keys_of_a_lone_result_are_its_arguments():
    with pytest.raises(loudly.Tripped, match="no-progress-loop"), loudly.AgentTrace() as trace:
        for ms, to in enumerate("abcdddd"):
            trace.log("tool_result", tool="send", to=to, ok=True, preview="sent", ms=ms)
    assert [call.start.arguments["to"] for call in read_run(trace.path).calls] == list("abcddd")


@pytest.mark.parametrize("as_span", [False, True])
@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 400, "output_tokens": 100},
        {"usage": {"total_tokens": 500}},
        {"tokens": {"input_tokens": 400, "output_tokens": 100}},
        {"usage": SimpleNamespace(prompt_tokens=400, completion_tokens=100)},
    ],
)
def test_usage_counts_however_it_is_given(usage, as_span):
    with pytest.raises(loudly.Tripped, match="budget-burn"), loudly.AgentTrace(max_tokens=1200) as trace:
        for _ in range(5):
            if as_span:
                with trace.span("model", **usage):
                    pass
            else:
                trace.log("model", **usage)
    assert loudly.check(trace.path)[0].tokens == 1500


def test_a_plain_function_that_returns_a_coroutine_is_judged_by_its_result():
    async def save(text):
        return "Error: disk full"

    with pytest.raises(loudly.Tripped, match="silent-success"), loudly.AgentTrace() as trace:
        wrapped = trace.tool(lambda text: save(text), writes=True)
        assert asyncio.run(wrapped("milk")) == "Error: disk full"
        trace.log("answer", text="I saved the note.")


def test_such_a_coroutine_does_not_start_after_a_stop():
    started = []

    async def save():
        started.append(True)

    with loudly.AgentTrace(max_tokens=1) as trace:
        pending = trace.tool(lambda: save())()
        with pytest.raises(loudly.Tripped):
            trace.log("model", tokens=2)
        with pytest.raises(loudly.Tripped):
            asyncio.run(pending)
    assert not started


def test_the_report_says_that_events_are_lost():
    with loudly.AgentTrace() as trace:
        trace.log("answer", text="42")
    run = read_run(trace.path)
    assert check_run(run).notes == []
    run.events.insert(1, Note(name="events-lost"))
    (note,) = check_run(run).notes
    assert "lost" in note


@pytest.mark.parametrize("setting", ["repeats = 50", 'polls = ["*"]', 'ignore = ["no-progress-loop"]'])
def test_check_repeats_a_stop_whatever_the_project_says_now(setting):
    with pytest.raises(loudly.Tripped), loudly.AgentTrace() as trace:
        clear = trace.tool(Table().clear)
        for _ in range(3):
            clear()
    Path("loudly.toml").write_text(setting)
    run = read_run(trace.path)
    assert [finding.rule for finding in check_run(run).findings] == ["no-progress-loop"]
    assert check_run(run, {"repeats": 4}).findings == []
