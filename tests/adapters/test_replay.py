import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from scripted import code, tool_call

import loudly
from loudly.adapters.smolagents.replay.replaying import replay
from loudly.checking.sources import Sources
from loudly.cli.main import main
from loudly.rerun.playback import RecordedCalls, Unplayable
from loudly.settings import SettingsError
from loudly.trace.events import ToolResult
from loudly.trace.run import Run

SHOP = ["p = price('fig')\nprint('costs', p)", "save_order(p * 2)", "final_answer(p * 2)"]


def record(agent, **options):
    loudly.watch(agent, **options)
    with suppress(loudly.Tripped):
        agent.run("Do it.")
    return recorded(agent)


def shop(cost=3, steps=SHOP, **arguments):
    tools = [make_tool(lambda item: cost, "price"), make_tool(lambda total: "ok", "save_order")]
    return code_agent(steps, tools, **arguments)


def missing(key):
    raise KeyError(key)


def test_equal_calls_are_served_in_order_and_once():
    values = iter([(1, 2), {3}])
    tools = [make_tool(lambda n: next(values), "draw"), make_tool(missing)]
    calls = RecordedCalls(record(code_agent(["draw(1); draw(n=1); missing('k')", "final_answer(1)"], tools)))
    with pytest.raises(KeyError, match=r"^'k'$"):
        calls.take("", 1, "missing", {"key": "k"}).play()
    assert [calls.take("", 1, "draw", {"n": 1}).play() for _ in range(2)] == [(1, 2), {3}]
    assert calls.take("", 1, "draw", {"n": 1}) is None
    assert "`draw(n=1)` in step 1 was not recorded" in str(calls.not_recorded("", 1, "draw", {"n": 1}))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: "x " * 600_000, "cut"),
        (lambda: {"password": "hunter2hunter2"}, "redacted"),
        (object, "opaque"),
    ],
)
@pytest.mark.filterwarnings("ignore:loudly")
def test_a_result_that_is_not_whole_is_refused_even_if_the_code_catches_that(value, cause):
    steps = ["try:\n    x = get()\nexcept Exception:\n    pass\nfinal_answer(1)"]
    run = record(code_agent(steps, [make_tool(lambda: value(), "get")]))
    with pytest.raises(Unplayable) as refusal:
        RecordedCalls(run).take("", 1, "get", {}).play()
    assert refusal.value.cause == cause
    assert replay(run).obstacle == str(refusal.value)


def test_a_call_without_a_result_is_in_doubt():
    run = Run([event for event in record(shop()).events if not isinstance(event, ToolResult)])
    with pytest.raises(Unplayable, match="in doubt"):
        RecordedCalls(run).take("", 1, "price", {"item": "fig"}).play()


@pytest.mark.parametrize("sandbox", [False, True])
def test_errors_are_the_same_in_either_executors_words(sandbox):
    steps = [
        "print('a')\n{}['k']",
        "nope",
        "nope()",
        "[][1]",
        "import socket",
        "1 +",
        "int('x')",
        "missing('k')",
    ]
    steps += [
        "None.x",
        "def f(): return 1",
        "x = 2",
        "print('x' * 60000)",
        "assert 0",
        "final_answer({'a', 'b'})",
    ]
    run = record(code_agent(steps, [make_tool(missing)]), sandbox=sandbox, stop=False)
    result = replay(run)
    assert (result.difference, result.obstacle, result.steps) == (None, None, len(steps))


def test_write_tools_stay_recorded_unless_asked(tmp_path):
    run, today = record(shop()), loudly.watch(shop())
    result = replay(run, today)
    assert (result.verdict, result.writes, result.kept_recorded) == ("same", "guessed", ["save_order"])
    assert (today.tools["price"].calls, today.tools["save_order"].calls) == ([("fig",)], [])
    assert replay(run, today, writes=["save_*"]).writes == "declared"
    assert replay(run, today, live_writes=True).verdict == "same"
    assert today.tools["save_order"].calls == [(6,)]
    assert today.model.calls == []
    assert len(list((tmp_path / ".loudly/runs").glob("*.jsonl"))) == 1


def test_a_run_cannot_declare_a_write_tool_harmless():
    today = shop()
    replay(record(shop(), writes=[], stop=False), today)
    assert today.tools["save_order"].calls == []


@pytest.mark.parametrize(
    ("steps", "cost", "expected"),
    [
        (SHOP, 4, (1, "output", "costs 3", "costs 4")),
        (
            ["save_order(price('a'))", "final_answer(1)"],
            4,
            (1, "calls", "save_order(total=3)", "save_order(total=4)"),
        ),
        (
            ["if price('a') == 3: save_order(1)", "final_answer(1)"],
            4,
            (1, "calls", "save_order(total=1)", None),
        ),
        (["1 / price('a')", "final_answer(1)"], 0, (1, "error", None, "ZeroDivisionError: division by zero")),
        (["print(1)", "final_answer(price('a'))"], 4, (2, "answer", "3", "4")),
    ],
)
def test_the_first_difference_is_named(steps, cost, expected):
    found = replay(record(shop(3, steps)), shop(cost)).difference
    assert (found.step, found.what, found.recorded, found.replayed) == expected


def test_a_tool_calling_agent_with_wrong_calls():
    def build(cost):
        replies = [tool_call("price", wrong=1), "Hm.", tool_call("missing", key="k"), tool_call("nope")]
        replies += [tool_call("price", item="fig"), tool_call("final_answer", answer="3")]
        return calling_agent(replies, [make_tool(lambda item: cost, "price"), make_tool(missing)])

    run = record(build(3))
    assert str(replay(run)).endswith("replays the same: 6 steps")
    assert replay(run, build(4)).difference.step == 5


def test_plans_and_managed_agents():
    def build(cost):
        clerk = shop(cost, name="clerk", description="Orders.")
        steps = [lambda _: "1. Ask.", "r = clerk('Order figs.')", lambda _: "1. Answer.", "final_answer(r)"]
        return code_agent(steps, managed_agents=[clerk], planning_interval=1)

    run = record(build(3))
    assert str(replay(run)).endswith("replays the same: 5 steps")
    found = replay(run, build(4)).difference
    assert (found.step, found.agent, found.what) == (2, "clerk", "output")


def test_runs_that_were_stopped_or_ran_out_of_steps():
    stopped = replay(record(shop(3, ["print(price('fig'))"])))
    assert (stopped.verdict, stopped.steps) == ("same", 2)
    assert "step 3 did not finish" in stopped.notes[0]
    assert replay(record(shop(3, ["print(1)", lambda _: code("2")], max_steps=1))).verdict == "same"


def test_code_runs_confined_and_in_a_copy_of_the_workspace(tmp_path):
    (folder := tmp_path / "work").mkdir()
    steps = ["print(open('n').read())\nopen('n', 'w').write('2')", "final_answer(1)"]
    (folder / "n").write_text("1")
    run = record(code_agent(steps), sandbox=True, workspace=folder)
    (folder / "n").write_text("1")
    assert replay(run).difference.what == "error"
    assert replay(run, workspace=folder).verdict == "same"
    assert (folder / "n").read_text() == "1"


def test_an_import_needs_tools_and_the_sandbox():
    agent = shop(3, [SHOP[0], SHOP[2]])
    agent.run("Do it.")
    Path("dump.json").write_text(json.dumps(agent.memory.get_full_steps(), default=str))
    with pytest.raises(AssertionError, match="--agent"):
        loudly.assert_replays("dump.json")
    with pytest.raises(SettingsError, match="only in the sandbox"):
        loudly.assert_replays("dump.json", shop(), sandbox={"unconfined": True})
    loudly.assert_replays("dump.json", shop())
    with pytest.raises(
        AssertionError, match="step 1 has another output\n  recorded: costs 3\n  replayed: costs 4"
    ):
        loudly.assert_replays("dump.json", shop(4))


def test_the_command(capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    record(agent := shop())
    loudly.assert_replays(loudly.last_run(agent))
    assert main(["replay", "last"]) == 0
    assert "replays the same: 3 steps" in capsys.readouterr().out
    Path("dearer.py").write_text(f"from {__name__} import shop\nagent = shop(4)\n")
    assert main(["replay", "last", "--agent", "dearer.py:agent", "--format", "json"]) == 1
    assert json.loads(capsys.readouterr().out)["difference"]["replayed"] == "costs 4"
    record(shop(), hashes_only=True)
    assert main(["replay", "last"]) == 2
    assert "no content" in capsys.readouterr().out


def test_an_early_log_with_prints_inside_its_error_replays_the_same(shared_data):
    run = Sources([str(shared_data / "smolagents-console" / "42.log")]).one()
    result = replay(run, shop())
    assert result.verdict == "same", str(result)
