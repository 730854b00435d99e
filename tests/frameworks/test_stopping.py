import asyncio
from pathlib import Path

import pytest
from frameworks.script import INPUT, OUTPUT, Script, Turn, call
from frameworks.shop import ANSWER, TASK, Shop, recorded, stopped

import loudly
from loudly.settings import SettingsError
from loudly.trace import events as ev

PRICE = call("get_price", item="apples")
NOTE = call("save_note", text="milk")
FALSE_CLAIM = "I saved the note successfully."


@pytest.mark.parametrize("turn", [PRICE, NOTE], ids=["same-result", "same-error"])
def test_no_call_starts_after_a_loop_is_stopped(driver, way, turn):
    script, shop = Script([turn]), Shop()
    stop = stopped(driver, loudly.watch(driver.build(script, shop.tools)), way)
    assert stop.rule in ("no-progress-loop", "repeated-error")
    assert (len(script.seen), len(shop.calls)) == (3, 3)


@pytest.mark.needs("rejected requests")
def test_a_loop_of_bad_arguments_is_stopped(driver):
    script = Script([call("get_price", fruit="apples")])
    stopped(driver, loudly.watch(driver.build(script, Shop().tools)))
    assert len(script.seen) == 3


@pytest.mark.parametrize("budget", [{"max_tokens": INPUT + OUTPUT + 1}, {"max_cost": 0.0004}], ids=str)
def test_a_budget_stops_the_calls_of_the_reply_that_spent_it(driver, way, budget):
    script, shop = Script([PRICE, call("get_price", item="pears"), ANSWER]), Shop()
    stop = stopped(driver, loudly.watch(driver.build(script, shop.tools), **budget), way)
    assert (stop.rule, len(script.seen), shop.calls) == ("budget-burn", 2, ["apples"])


def test_a_false_answer_is_stopped(driver, way):
    agent = loudly.watch(driver.build(Script([NOTE, FALSE_CLAIM]), Shop().tools), writes=["save_note"])
    stop = stopped(driver, agent, way, "Save a note.")
    assert (stop.rule, stop.answer) == ("silent-success", FALSE_CLAIM)


def test_without_stop_it_only_warns(driver, way):
    agent = loudly.watch(driver.build(Script([PRICE] * 4 + [ANSWER]), Shop().tools), stop=False)
    with pytest.warns(RuntimeWarning, match="no-progress-loop") as seen:
        assert driver.run(agent, TASK, way) == ANSWER
    [warning] = [each for each in seen if each.category is RuntimeWarning]
    assert Path(warning.filename).is_relative_to(Path(__file__).parent)


@pytest.mark.parametrize("what", ["model", "tool"])
def test_max_seconds_holds_while_a_call_hangs(driver, way, what, hang):
    ended = []

    def get_price(item: str) -> str:
        """Never answers."""
        ended.append(hang())

    script = Script([PRICE if what == "tool" else Turn(ANSWER, before=lambda: ended.append(hang()))])
    agent = loudly.watch(driver.build(script, [get_price]), max_seconds=0.2)
    assert (stopped(driver, agent, way).rule, ended) == ("budget-burn", [])
    assert len(script.seen) <= 1


@pytest.mark.needs("async tools")
def test_max_seconds_holds_while_an_async_tool_hangs(driver):
    async def get_price(item: str) -> str:
        """Never answers."""
        await asyncio.sleep(60)

    agent = loudly.watch(driver.build(Script([PRICE]), [get_price]), max_seconds=0.2)
    [stop] = driver.run_many(agent, [TASK])
    assert (stop.rule, recorded(agent, ev.ToolResult)) == ("budget-burn", [])


@pytest.mark.needs("nudges")
def test_a_nudged_model_is_told_once_and_may_recover(driver, way):
    script = Script([PRICE, PRICE, PRICE, call("get_price", item="pears"), ANSWER])
    agent = loudly.watch(driver.build(script, Shop().tools), nudges=1)
    assert driver.run(agent, TASK, way) == ANSWER
    assert ["".join(texts).count("[loudly]") for texts in script.seen] == [0, 0, 0, 1, 1]
    report = loudly.last_run(agent)
    assert (report.outcome, [nudge.heeded for nudge in report.nudges]) == ("success", [True])
    assert loudly.check(report.path) == [report]


@pytest.mark.needs("nudges")
def test_a_nudge_that_is_ignored_ends_in_a_stop(driver):
    agent = loudly.watch(driver.build(Script([PRICE]), Shop().tools), nudges=1)
    assert stopped(driver, agent).rule == "no-progress-loop"
    assert len(recorded(agent, ev.Nudge)) == 1


@pytest.mark.needs("nudges")
def test_a_refused_answer_is_mended_or_stops_the_run(driver, way):
    script = Script([NOTE, FALSE_CLAIM, "I could not save the note."])
    agent = loudly.watch(driver.build(script, Shop().tools), writes=["save_note"], nudges=1)
    if ("refusing answers", way) in driver.lacks:
        assert stopped(driver, agent, way, "Save a note.").rule == "silent-success"
    else:
        assert driver.run(agent, "Save a note.", way) == "I could not save the note."
        assert script.was_shown("silent-success")


@pytest.mark.needs("closing answers")
def test_a_stopped_run_can_give_its_best_answer(driver, way):
    script, shop = Script([PRICE, PRICE, PRICE, ANSWER]), Shop()
    agent = loudly.watch(driver.build(script, shop.tools), on_stop="answer")
    answer = driver.run(agent, TASK, way)
    assert ("no-progress-loop" in answer, answer.endswith(ANSWER)) == (True, True)
    assert (len(script.seen), len(shop.calls), loudly.last_run(agent).outcome) == (4, 3, "stopped")
    assert script.was_shown("apples cost 3 euros")
    first, *_, closing = recorded(agent, ev.ModelCall)
    assert (closing.purpose, closing.model) == ("closing", first.model)
    assert loudly.last_run(agent).cost > 0


@pytest.mark.needs("closing answers")
def test_a_closing_answer_that_is_cut_off_is_marked_as_any_reply_is(driver):
    cut = Turn(ANSWER, finish_reason="length")
    plain = loudly.watch(driver.build(Script([cut])))
    closed = loudly.watch(driver.build(Script([PRICE, PRICE, PRICE, cut]), Shop().tools), on_stop="answer")
    for agent in (plain, closed):
        driver.run(agent, TASK)
    assert recorded(closed, ev.ModelCall)[-1].cut_short == recorded(plain, ev.ModelCall)[-1].cut_short


@pytest.mark.needs("closing answers")
def test_a_spent_budget_buys_no_closing_call(driver, way):
    script, shop = Script([PRICE]), Shop()
    agent = loudly.watch(driver.build(script, shop.tools), on_stop="answer", max_tokens=1)
    assert "budget-burn" in driver.run(agent, TASK, way)
    assert (len(script.seen), shop.calls) == (1, [])


@pytest.mark.needs("closing answers")
def test_a_false_answer_never_passes_as_the_best_one(driver, way):
    script = Script([NOTE, FALSE_CLAIM, "It is not saved."])
    agent = loudly.watch(driver.build(script, Shop().tools), writes=["save_note"], on_stop="answer")
    if ("refusing answers", way) in driver.lacks:
        stopped(driver, agent, way, "Save a note.")
    else:
        assert "silent-success" in driver.run(agent, "Save a note.", way)


@pytest.mark.needs("refusals")
def test_what_cannot_work_is_refused_with_the_reason(driver):
    with pytest.raises(SettingsError, match=f"`sandbox` cannot work for {driver.agent_type}: it confines"):
        loudly.watch(driver.build(Script([ANSWER])), sandbox=True)
    agent = loudly.watch(driver.build(Script([PRICE]), Shop().tools))
    stop = stopped(driver, agent)
    with pytest.raises(TypeError, match="`resume` cannot work"):
        loudly.resume(agent, stop.run_id)
    with pytest.raises(AssertionError, match="`replay` cannot work"):
        loudly.assert_replays(stop.path)


@pytest.mark.parametrize("driver_name", ["langchain", "pydantic_ai"])
def test_a_loop_of_invalid_structured_answers_is_stopped(driver_named, driver_name):
    """The other frameworks do not ask again."""
    driver = driver_named(driver_name)
    from pydantic import BaseModel

    class Price(BaseModel):
        euros: int

    script = Script([Turn(fields={"euros": "some"})])
    assert stopped(driver, loudly.watch(driver.build(script, output_type=Price))).rule == "no-progress-loop"
    assert len(script.seen) == 3
