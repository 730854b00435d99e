"""A watched agent of `other_driver`, run by a tool of one of `driver`."""

import pytest
from frameworks.script import INPUT, OUTPUT, Script, call
from frameworks.shop import ANSWER, TASK, Shop, recorded, stopped

import loudly
from loudly.trace import events as ev

PRICE = call("get_price", item="apples")


@pytest.fixture
def team(driver, other_driver):
    if driver is other_driver and "refusals" in driver.lacks:
        pytest.skip("among smolagents' own agents, only managed ones share a run")

    def build(turns, own=None, **options):
        scripts = Script([call("ask_helper", task="Price the apples."), ANSWER]), Script(turns)
        helper = loudly.watch(other_driver.build(scripts[1], Shop().tools, name="helper"), **own or {})
        manager = loudly.watch(driver.build(scripts[0], [other_driver.as_tool(helper)]), **options)
        return manager, *scripts

    return build


def test_it_joins_the_run(driver, team, tmp_path):
    manager, script, _ = team([PRICE, "3 euros"])
    assert driver.run(manager, TASK) == ANSWER
    [start], [end] = recorded(manager, ev.AgentStart), recorded(manager, ev.AgentEnd)
    assert (start.name, start.task, end.report) == ("helper", "Price the apples.", "3 euros")
    calls = [(made.tool, made.agent) for made in recorded(manager, ev.ToolCall)]
    assert calls == [("ask_helper", ""), ("get_price", start.id)]
    report = loudly.last_run(manager)
    assert (report.outcome, report.tokens, report.findings) == ("success", 4 * (INPUT + OUTPUT), [])
    assert list(tmp_path.rglob("*.jsonl")) == [report.path]
    assert script.was_shown("3 euros")


def test_its_loop_stops_the_whole_run(driver, team):
    manager, script, helpers_script = team([PRICE])
    assert stopped(driver, manager).rule == "no-progress-loop"
    assert (len(script.seen), len(helpers_script.seen)) == (1, 3)


def test_its_own_budget_holds(driver, team):
    manager, _, helpers_script = team([PRICE], own={"max_tokens": 1})
    assert (stopped(driver, manager).rule, len(helpers_script.seen)) == ("budget-burn", 1)


@pytest.mark.needs("stopping one agent")
def test_it_can_be_stopped_alone(driver, team):
    manager, script, helpers_script = team([PRICE], stop_scope="agent")
    assert driver.run(manager, TASK) == ANSWER
    assert script.was_shown("stopped by the rule `no-progress-loop`")
    assert (len(helpers_script.seen), loudly.last_run(manager).outcome) == (3, "success")


def test_one_that_is_more_private_keeps_to_its_own_file(driver, team, tmp_path):
    manager, *_ = team([call("get_price", item="truffles"), "3 euros"], own={"hashes_only": True})
    driver.run(manager, TASK)
    assert [b"truffles" in path.read_bytes() for path in tmp_path.rglob("*.jsonl")] == [False, False]
