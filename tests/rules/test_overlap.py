from contextlib import suppress

import pytest
from agent_makers import code_agent, events, make_tool, recorded

import loudly
from loudly.rules.stored_run import check_run
from loudly.trace.events import Trip

REFUSED = "*a, b = 1, 2, 3"


@pytest.mark.parametrize(
    ("steps", "options", "defers"),
    [
        ([REFUSED] * 3, {}, True),
        ([f"look()\n{REFUSED}"] * 3, {}, True),
        ([f"{REFUSED}, {n}" for n in range(5)], {}, True),
        (["a, b = 1, 2, 3"] * 3, {}, False),
        ([REFUSED, *["a, b = 1, 2, 3"] * 3], {}, False),
        ([REFUSED] * 3, {"ignore": ["sandbox-rejection"]}, False),
    ],
)
def test_a_stop_defers_to_the_refusal_behind_it_live_and_later(steps, options, defers):
    agent = loudly.watch(code_agent(steps, [make_tool(lambda: "same", "look")]), **options)
    with pytest.raises(loudly.Tripped):
        agent.run("Go.")
    run = recorded(agent)
    (trip,) = events(run, Trip)
    later = check_run(run).findings[0]
    assert (later.severity, later.help) == ("error", trip.finding.help)
    assert ("sandbox-rejection" in later.help) is defers


@pytest.mark.parametrize(
    ("times", "pause", "rule"),
    [(2, "pass", "silent-retry"), (10, "pass", "no-progress-loop"), (4, "time.sleep(0.001)", "silent-retry")],
)
def test_a_retry_loop_gives_one_finding(times, pause, rule):
    def fetch():
        raise RuntimeError("service down")

    retry = f"import time\nfor _ in range({times}):\n try:\n  fetch()\n except Exception:\n  {pause}"
    agent = loudly.watch(code_agent([retry, "final_answer('No luck.')"], [make_tool(fetch)]))
    with suppress(loudly.Tripped):
        agent.run("Go.")
    assert [finding.rule for finding in check_run(recorded(agent)).findings] == [rule]
