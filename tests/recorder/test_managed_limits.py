"""A managed agent's own limits hold under a watched manager, live and in `check` alike."""

import threading

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from scripted import tool_call

import loudly


def status(job):
    return "pending"


def team(helper, steps=("final_answer(helper('Look'))",), tools=(), **options):
    return loudly.watch(code_agent(steps, tools, managed_agents=[helper], max_steps=6), **options)


def helper_of(steps, tools=(), **options):
    return loudly.watch(code_agent(steps, tools, name="helper", description="Helps."), **options)


def stop_of(manager):
    with pytest.raises(loudly.Tripped) as stop:
        manager.run("Go")
    assert stop.value.finding in loudly.check("last")[0].findings
    return stop.value.finding


def test_its_token_cap_counts_its_own_calls_and_those_below_it():
    inner = code_agent(["final_answer(1)"], name="inner", description="Helps.")
    helper = code_agent(["final_answer(inner('a'))"], managed_agents=[inner], name="helper", description="x")
    alone = loudly.watch(helper)
    alone.run("Look")
    used = loudly.last_run(alone).tokens
    loudly.watch(helper, max_tokens=used * 3 // 4)
    assert stop_of(team(helper)).message.startswith("the managed agent `helper` used")


def test_its_cost_cap_holds_at_its_own_prices():
    helper = helper_of(["final_answer(1)"], max_cost=0.01, prices={"scripted": {"input": 100, "output": 100}})
    assert stop_of(team(helper)).message.startswith("the managed agent `helper` cost")


def test_the_managers_tokens_are_not_its_own():
    helper = helper_of(["final_answer(1)"], max_tokens=5000)
    manager = team(helper, [*(f"print({n}, 'x ' * 4000)" for n in range(4)), "final_answer(helper('a'))"])
    manager.run("Go")
    assert loudly.last_run(manager).outcome == "success"
    assert loudly.last_run(manager).tokens > 10_000


@pytest.mark.parametrize("limits", [{"polls": ["*"]}, {"repeats": 6}, {"repeats": {"status": 6}}])
def test_it_may_repeat_where_its_manager_may_not(limits):
    tool = make_tool(status)
    steps = [*["print(status(1))"] * 4, "final_answer('pending')"]
    manager = team(helper_of(steps, [tool], **limits))
    manager.run("Go")
    assert [f for f in loudly.check("last")[0].findings if f.severity == "error"] == []
    assert stop_of(team(helper_of(steps, [tool]))).rule == "no-progress-loop"
    looping = team(helper_of(steps, [tool], **limits), ["helper('a')", "print(status(1))"], [tool])
    assert stop_of(looping).step > 6


@pytest.mark.parametrize("of_run", [None, 60])
@pytest.mark.parametrize("kind", ["code", "calling"])
def test_its_time_cap_holds_while_a_call_hangs(kind, of_run):
    release = threading.Event()
    tools = [make_tool(lambda job: release.wait(20), "hang")]
    make, script = (
        (code_agent, ["hang(1)"]) if kind == "code" else (calling_agent, [tool_call("hang", job=1)])
    )
    helper = loudly.watch(make(script, tools, name="helper", description="Helps."), max_seconds=0.5)
    manager = team(helper, max_seconds=of_run)
    try:
        assert stop_of(manager).message.startswith("the managed agent `helper` passed its cap of 0.5 s")
        assert loudly.last_run(manager).seconds < 15
    finally:
        release.set()


def test_its_time_cap_ends_as_it_hands_back():
    nap = make_tool(lambda: threading.Event().wait(1.2), "nap")
    helper = helper_of(["final_answer(1)"], max_seconds=1)
    manager = team(helper, ["helper('a')\nnap()", "final_answer('Rested.')"], [nap])
    assert manager.run("Go") == "Rested."
