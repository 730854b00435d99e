"""Ways in which a run once went unguarded, or a stop unnoticed."""

import asyncio
import functools
import json

import pytest

import loudly
from loudly.cli.main import main
from loudly.trace.runfile import read_run


def search(query):
    return "nothing"


async def fetch(query):
    return "nothing"


def calls(trace):
    return [(call.start.tool, call.start.writes) for call in read_run(trace.path).calls]


def test_a_tool_of_a_finished_trace_joins_the_open_one_and_is_stopped_there():
    with loudly.AgentTrace() as first:
        tool = first.tool(search)
    with pytest.raises(loudly.Tripped) as stop, loudly.AgentTrace() as second:
        for _ in range(9):
            tool("a")
    assert stop.value.run_id == second.run_id
    assert calls(first) == []


def test_each_task_joins_its_own_trace():
    with loudly.AgentTrace() as first:
        tool = first.tool(fetch, writes=True)

    async def request(times):
        with loudly.AgentTrace() as trace:
            for number in range(times):
                await asyncio.sleep(0)
                await tool(number)
        return calls(trace)

    async def both():
        return await asyncio.gather(request(1), request(2))

    assert asyncio.run(both()) == [[("fetch", True)], [("fetch", True)] * 2]


def test_a_trace_that_is_never_closed_is_finished_by_its_answer():
    first = loudly.AgentTrace()
    tool = first.tool(search)
    first.log("answer", text="None found.")
    with loudly.AgentTrace() as second:
        tool("a")
    assert (len(calls(first)), len(calls(second))) == (0, 1)


@pytest.mark.parametrize("function", [search, fetch])
@pytest.mark.parametrize("decorate", [lambda tool: tool, functools.partial])
def test_a_tool_that_is_wrapped_again_is_recorded_once(function, decorate):
    tool = function
    for _ in range(3):
        with loudly.AgentTrace() as trace:
            tool = trace.tool(decorate(tool))
            assert (asyncio.run(tool("a")) if function is fetch else tool("a")) == "nothing"
        assert len(calls(trace)) == 1


def test_with_no_open_trace_it_warns():
    with loudly.AgentTrace() as trace:
        tool = trace.tool(search)
    with pytest.warns(RuntimeWarning, match="`search` is neither recorded nor guarded"):
        assert tool("a") == "nothing"


def loop_on_an_escape(**options):
    with loudly.AgentTrace(**options) as trace:
        for _ in range(4):
            trace.log("tool_result", tool="a\x1b[2J", ok=False, preview="\x1b]0;title\x07")


def test_a_stop_and_its_warning_carry_no_terminal_escapes():
    with pytest.raises(loudly.Tripped) as stop:
        loop_on_an_escape()
    with pytest.warns(RuntimeWarning) as warned:
        loop_on_an_escape(stop=False)
    for text in (str(stop.value), str(warned[0].message)):
        assert "\\x1b" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("left", [("run", "end"), ("run", "trip"), ("run", "trip", "end")])
def test_a_stopped_run_fails_check_though_its_events_are_lost(left):
    with pytest.raises(loudly.Tripped), loudly.AgentTrace(max_tokens=5) as trace:
        trace.log("model", tokens=9)
    assert main(["check", "--max-tokens", "10"]) == 0
    lines = trace.path.read_text().splitlines(keepends=True)
    trace.path.write_text("".join(line for line in lines if json.loads(line)["kind"] in left))
    [finding] = loudly.check("last")[0].findings
    assert (finding.rule, finding.message) == ("budget-burn", "the run used 9 tokens, and its cap is 5")
    assert main(["check"]) == main(["check", "--repeats", "9"]) == 1
    assert main(["check", "--ignore", "budget-burn"]) == 0


def test_a_run_that_is_stopped_on_a_full_disk_fails_check():
    import subprocess
    import sys

    pytest.importorskip("resource")
    program = """
import loudly, resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with loudly.AgentTrace(max_tokens=50) as trace:
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    for number in range(99):
        trace.log("model", tokens=1, reply=f"Thought {number}")
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True, check=False)
    assert "cannot write" in done.stderr
    assert "Tripped" in done.stderr
    assert main(["check"]) == 1


@pytest.mark.parametrize("room", [0, 60, 400])
def test_a_stop_is_kept_where_little_more_than_the_first_line_fits(room):
    import subprocess
    import sys

    pytest.importorskip("resource")
    program = f"""
import loudly, resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with loudly.AgentTrace(task="Think hard. " * 50, max_tokens=50) as trace:
    resource.setrlimit(resource.RLIMIT_FSIZE, (trace.path.stat().st_size + {room},) * 2)
    for number in range(99):
        trace.log("model", tokens=1)
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True, check=False)
    assert "Tripped" in done.stderr
    (report,) = loudly.check("last")
    assert (report.outcome, [finding.rule for finding in report.findings]) == ("stopped", ["budget-burn"])
