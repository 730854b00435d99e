"""What reads runs, or hears of them, works on those of every framework."""

import json

import pytest
from faults.listener import listening
from fleet_agents import wait_for
from frameworks.script import Script, call
from frameworks.shop import ANSWER, TASK, Shop, stopped

import loudly
from loudly.cli.main import main
from loudly.store.opening import open_store

PRICE = call("get_price", item="apples")


@pytest.fixture
def stop(driver):
    """Of the last of four runs of one job. The others are good."""
    for _ in range(3):
        driver.run(loudly.watch(driver.build(Script([PRICE, ANSWER]), Shop().tools), job="prices"), TASK)
    return stopped(driver, loudly.watch(driver.build(Script([PRICE]), Shop().tools), job="prices"))


def test_the_commands(stop, capsys):
    def printed(*words, code=0):
        capsys.readouterr()
        assert main(list(words)) == code
        return capsys.readouterr().out

    assert "no-progress-loop" in printed("check", stop.run_id, code=1)
    assert "apples cost 3 euros" in printed("show", stop.run_id)
    assert len(json.loads(printed("list", "--format", "json"))["runs"]) == 4
    assert "get_price" in printed("tools")
    assert "no-progress-loop" in printed("trend", "--format", "json")
    assert "get_price" in printed("fit", "--job", "prices", "--format", "json")


def test_a_run_that_ended_at_the_limit_on_steps_shows_no_answer(driver, capsys):
    if driver.step_limit_error is None:
        pytest.skip("it makes up an answer")
    agent = loudly.watch(driver.build(Script([PRICE]), Shop().tools))
    with pytest.raises(driver.step_limit_error):
        driver.run(agent, TASK, max_steps=1)
    for words in ([], ["--step", "1"], ["--format", "evidence"]):
        main(["show", loudly.last_run(agent).id, *words])
    printed = capsys.readouterr().out
    assert ("out-of-steps" in printed, "made up" in printed) == (True, False)


def test_a_sub_agent_that_ended_at_its_limit_shows_no_answer(driver, capsys):
    if driver.step_limit_error is None:
        pytest.skip("it makes up an answer")
    helper = loudly.watch(driver.build(Script([PRICE]), Shop().tools), stop=False)

    def ask_helper(task: str) -> str:
        """Hands a task to the helper."""
        return driver.run(helper, task, driver.ways[1], max_steps=1)

    agent = loudly.watch(driver.build(Script([call("ask_helper", task=TASK), "It failed."]), [ask_helper]))
    driver.run(agent, TASK)
    for words in (["--all"], ["--step", "1"], ["--step", "2"], ["--format", "evidence"]):
        main(["show", loudly.last_run(agent).id, *words])
    printed = capsys.readouterr().out
    assert ("out-of-steps" in printed, "made up" in printed) == (True, False)


def test_the_viewer(stop):
    from starlette.testclient import TestClient

    from loudly.web.app import create_app

    with TestClient(create_app(open_store()), base_url="http://127.0.0.1") as client:
        page = client.get(f"/runs/{stop.run_id}").text
    assert [text for text in (TASK, "get_price", "no-progress-loop") if text not in page] == []


def test_sending_and_alerts(driver):
    alerts = []
    with listening() as server:
        agent = driver.build(Script([PRICE]), Shop().tools)
        stop = stopped(driver, loudly.watch(agent, send=server.url, alerts=[alerts.append]))
        wait_for(lambda: alerts and b"get_price" in b"".join(server.bodies("/v1/traces")), "both")
    assert [stop.rule in repr(alert) for alert in alerts] == [True]
