"""The live run, driven as an adapter for any framework would drive it."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

import loudly
from loudly.outlets.subscriber import Subscriber
from loudly.recorder.calls import Reply
from loudly.recorder.live_agent import begin_run
from loudly.recorder.setup import make_setup
from loudly.recorder.stop import Halt
from loudly.trace import events as ev
from loudly.trace.builder import Briefing
from loudly.trace.usage import Usage


def begin(task="Find the price.", **options):
    agent = begin_run(make_setup("job", **options), Briefing(task=task))
    agent.next_step()
    return agent


def events(agent, kind):
    return [event for event in agent.run.read().events if isinstance(event, kind)]


def read(response):
    return Reply(response, usage=Usage(input=90, output=10))


def as_hooks(call, function):
    try:
        result = function()
    except Exception as error:
        call.raised(error)
        raise
    return call.returned(result)


def as_coroutine(call, function):
    async def work():
        return function()

    return asyncio.run(call.make_async(work))


each_way = pytest.mark.parametrize("make", [as_hooks, as_coroutine, lambda call, work: call.make(work)])


@each_way
@pytest.mark.parametrize("max_seconds", [None, 60])
def test_each_way_to_make_a_call_records_the_same(make, max_seconds):
    agent = begin(max_seconds=max_seconds)
    with agent.run:
        assert make(agent.begin_model(read, model="m"), lambda: "I will look.") == "I will look."
        with pytest.raises(ZeroDivisionError):
            make(agent.begin_tool("price", {"of": "fig"}), lambda: 1 / 0)
        agent.next_step()
        with pytest.raises(KeyError):
            make(agent.begin_model(read), lambda: {}["choices"])
        assert make(agent.begin_tool("price", {"of": "mango"}), lambda: 7.25) == 7.25
        agent.finish("It costs 7.25.")
    report = agent.run.report()
    assert (report.steps, report.tool_calls, report.tokens, report.findings) == (2, 2, 100, [])
    assert [(e.step, e.raised) for e in events(agent, ev.ToolResult)] == [(1, "ZeroDivisionError"), (2, None)]
    assert [(e.model, e.error) for e in events(agent, ev.ModelCall)] == [
        ("m", None),
        (None, "KeyError: 'choices'"),
    ]
    assert len(events(agent, ev.StepEnd)) == 2


def test_a_model_call_names_its_model_only_where_it_is_not_its_agents():
    prices = {"big": {"input": 2, "output": 2}, "small": {"input": 1, "output": 1}}
    agent = begin_run(make_setup("job", prices=prices), Briefing(model="big"))
    with agent.run:
        child = agent.begin_agent("helper", Briefing(model="small")).child
        for caller in (agent, child):
            for model in prices:
                caller.begin_model(read, model=model).returned("Done.")
    assert [call.model for call in events(agent, ev.ModelCall)] == [None, "small", "big", None]
    assert agent.run.report().cost == 0.0006


def test_raw_values_are_redacted():
    agent = begin("Use hunter2.", redact=["hunter2"])
    with agent.run:
        agent.begin_model(read).returned("hunter2")
        agent.begin_tool("log_in", {"with": "hunter2"}).raised(ValueError("hunter2"))
        agent.begin_agent("helper", Briefing(task="hunter2")).returned("hunter2")
        agent.finish("hunter2")
    assert "hunter2" not in agent.run.path.read_text()


def test_only_the_first_end_of_a_call_counts():
    agent = begin()
    with agent.run:
        call = agent.begin_tool("price", {})
        call.raised(ValueError("no"))
        call.returned("An error occurred.")
    assert [result.raised for result in events(agent, ev.ToolResult)] == ["ValueError"]


@pytest.mark.parametrize("max_seconds", [None, 60])
def test_parallel_calls_from_threads_and_tasks_keep_their_own_results(max_seconds):
    agent, threads, tasks = begin(max_seconds=max_seconds), threading.Barrier(8), asyncio.Barrier(8)

    def on_thread(n):
        return agent.begin_tool("square", {"n": n}).make(lambda: (threads.wait(10), n * n)[1])

    async def square(n):
        await tasks.wait()
        return n * n

    async def on_tasks():
        calls = {n: agent.begin_tool("square", {"n": n}) for n in range(8, 16)}
        return await asyncio.gather(*(call.make_async(lambda n=n: square(n)) for n, call in calls.items()))

    with agent.run, ThreadPoolExecutor(8) as pool:
        assert [*pool.map(on_thread, range(8)), *asyncio.run(on_tasks())] == [n * n for n in range(16)]
    recorded = {call.start.arguments["n"]: call.result.result for call in agent.run.read().calls}
    assert recorded == {n: n * n for n in range(16)}


def test_parallel_sub_agents_have_their_own_steps():
    agent, together = begin(), threading.Barrier(4)

    def delegate(n):
        hand_over = agent.begin_agent(f"helper{n}", Briefing(task=f"Part {n}."))
        hand_over.child.next_step()
        together.wait(10)
        return hand_over.make(lambda: hand_over.child.begin_tool("look", {"n": n}).make(lambda: n))

    with agent.run, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(delegate, range(4))) == [0, 1, 2, 3]
    names = {start.id: start.name for start in events(agent, ev.AgentStart)}
    expected = {f"helper{n}": n for n in range(4)}
    assert {names[call.agent]: call.arguments["n"] for call in events(agent, ev.ToolCall)} == expected
    assert {names[end.id]: end.report for end in events(agent, ev.AgentEnd)} == expected
    assert [step.step for step in events(agent, ev.StepStart)] == [1, 2, 3, 4, 5]


def test_nothing_begins_after_a_stop_that_the_framework_swallowed():
    agent = begin(max_tokens=50)
    child = agent.begin_agent("helper", Briefing(task="Help.")).child
    with suppress(Halt):
        child.begin_model(read).returned("Too long.")
    for start in (
        agent.next_step,
        lambda: agent.begin_tool("price", {}),
        lambda: agent.begin_model(read),
        lambda: agent.begin_agent("other", Briefing()),
    ):
        with pytest.raises(Halt):
            start()
    with pytest.raises(loudly.Tripped, match="budget-burn"), agent.run:
        pass
    assert (agent.run.report().outcome, agent.run.report().tool_calls) == ("stopped", 0)


@pytest.mark.parametrize("make", [as_coroutine, lambda call, work: call.make(work)])
def test_a_call_that_began_before_a_stop_is_not_made_after_it(make):
    agent, made = begin(max_tokens=50), []
    queued = agent.begin_tool("send", {})
    with suppress(Halt):
        agent.begin_model(read).returned("Too long.")
    with pytest.raises(loudly.Tripped), agent.run:
        make(queued, lambda: made.append("sent"))
    assert not made
    assert [e.result for e in events(agent, ev.ToolResult)] == ["Not called: budget-burn stopped the run."]


def test_a_stop_inside_a_task_group_reaches_the_caller_as_tripped():
    agent = begin(max_tokens=50)

    async def main():
        with agent.run:
            async with asyncio.TaskGroup() as group:
                group.create_task(agent.begin_tool("wait", {}).make_async(asyncio.Event().wait))
                group.create_task(agent.begin_model(read).make_async(lambda: asyncio.sleep(0, "Long.")))

    with pytest.raises(loudly.Tripped, match="budget-burn"):
        asyncio.run(main())


def test_a_refused_answer_is_kept_for_the_caller():
    agent = begin(writes=["save"], expect_write=True)
    with pytest.raises(loudly.Tripped, match="silent-success") as caught, agent.run:
        agent.finish("I saved the note.")
    assert caught.value.answer == "I saved the note."


def test_a_crash_and_an_interrupt_pass_through():
    crashed, stopped = begin(), begin(max_tokens=50)
    with pytest.raises(ValueError, match="bad"), crashed.run:
        raise ValueError("bad")
    assert crashed.run.report().outcome == "crashed"
    with suppress(Halt):
        stopped.begin_model(read).returned("Too long.")
    with pytest.raises(KeyboardInterrupt), stopped.run:
        raise KeyboardInterrupt


@pytest.mark.parametrize("is_async", [False, True])
def test_the_deadline_cuts_off_a_hanging_call_and_names_all_that_are_open(is_async):
    agent, release = begin(max_seconds=0.5), threading.Event()
    hooked, hanging = agent.begin_tool("send", {}), agent.begin_model(read)
    with pytest.raises(Halt):
        asyncio.run(hanging.make_async(asyncio.Event().wait)) if is_async else hanging.make(release.wait)
    release.set()
    with pytest.raises(loudly.Tripped, match="budget-burn"), agent.run:
        hooked.returned("too late")
    assert [(e.what, e.tool) for e in events(agent, ev.Abandoned)] == [("tool", "send"), ("model", None)]
    assert not events(agent, ev.ToolResult)


def test_a_call_that_meets_the_deadline_as_it_begins_is_not_left_in_doubt(monkeypatch):
    agent, made = begin(max_seconds=3600), []
    start_call, now = agent.start_call, time.monotonic

    def start_slowly(*args, **kwargs):
        call = start_call(*args, **kwargs)
        monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)
        return call

    monkeypatch.setattr(agent, "start_call", start_slowly)
    with pytest.raises(loudly.Tripped, match="budget-burn"), agent.run:
        agent.begin_tool("send", {}).make(lambda: made.append("sent"))
    assert not made
    assert [e.result for e in events(agent, ev.ToolResult)] == ["Not called: budget-burn stopped the run."]


def test_the_deadline_can_hold_for_a_whole_loop_that_has_only_hooks():
    agent, release = begin(max_seconds=0.5), threading.Event()
    agent.begin_tool("send", {})
    with pytest.raises(loudly.Tripped, match="budget-burn"), agent.run:
        agent.wait_for("code", release.wait)
    release.set()
    assert [e.what for e in events(agent, ev.Abandoned)] == ["tool", "code"]


def test_subscribers_hear_each_moment_once_and_cannot_break_the_run():
    heard = []

    class Broken(Subscriber):
        def started(self, run):
            raise OSError("secret")

    class Listener(Subscriber):
        def started(self, run):
            heard.append(type(run.read().events[-1]))

        stopped = closed = started

    setup = replace(make_setup("job", max_tokens=50), subscribers=(Broken, Listener))
    with pytest.warns(RuntimeWarning, match=r"failed with OSError\. The run goes on"):
        agent = begin_run(setup, Briefing())
    with pytest.raises(loudly.Tripped), agent.run:
        agent.begin_model(read).returned("Too long.")
    agent.run.close()
    assert heard == [ev.RunStart, ev.Trip, ev.RunEnd]
