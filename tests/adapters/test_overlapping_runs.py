"""A smolagents agent has one memory, so its runs take turns, and none is recorded in another's file."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from scripted import code, tool_call
from smolagents import ActionStep, FinalAnswerStep
from smolagents.monitoring import Timing

import loudly
from loudly.adapters.smolagents import turns
from loudly.trace.events import AgentEnd, AgentStart
from loudly.trace.runfile import read_run

ADVICE = "make an agent for each request"


def echoing(echo=lambda word: word, **arguments):
    """Passes the word between the bars in its task to a tool, and then answers with it."""

    def reply(messages):
        word = messages[1].content[0]["text"].split("|")[1]
        return code(f"echo({word!r})" if len(messages) == 2 else f"final_answer({word!r})")

    return code_agent([reply], [make_tool(echo, "echo")], **arguments)


def stored():
    """By task: each run's outcome, and the words that it passed to tools."""
    runs = map(read_run, Path(".loudly/runs").glob("*.jsonl"))
    return {
        run.start.task: (run.end.outcome, [call.start.arguments.get("word") for call in run.calls])
        for run in runs
    }


def streamed(agent, task):
    return list(agent.run(task, stream=True))[-1].output


@contextmanager
def busy(run):
    """Gives a watched agent that is inside a tool, on another thread."""
    entered, released = threading.Event(), threading.Event()

    def echo(word):
        entered.set()
        assert released.wait(30)

    agent = loudly.watch(echoing(echo))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, agent, "|first|")
        assert entered.wait(30)
        try:
            yield agent
        finally:
            released.set()
        assert first.result() == "first"


@pytest.mark.parametrize("first", [lambda agent, task: agent.run(task), streamed], ids=["run", "stream"])
def test_a_second_run_is_refused_and_the_first_goes_on(first):
    with busy(first) as agent:
        for second in (
            lambda: agent.run("|second|"),
            lambda: agent.run("|second|", stream=True),
            lambda: agent.step(ActionStep(1, Timing(0))),
        ):
            with pytest.raises(RuntimeError, match=ADVICE):
                second()
    assert agent.run("|third|") == "third"
    assert stored() == {"|first|": ("success", ["first"]), "|third|": ("success", ["third"])}


@pytest.mark.parametrize("sandbox", [False, True])
@pytest.mark.parametrize("read", range(6))
def test_the_next_run_ends_a_stream_that_was_left(read, sandbox, request):
    if sandbox:
        request.getfixturevalue("confinable")
    with loudly.watch(echoing(), sandbox=sandbox) as agent:
        model, left = agent.model, agent.run("|left|", stream=True)
        for _ in range(read):
            next(left)
        stream = agent.run("|next|", stream=True)
        next(stream)
        with pytest.raises(RuntimeError, match=ADVICE):
            next(left)
        assert list(stream)[-1].output == "next"
    assert agent.model is model and len(agent.memory.steps) == 3
    runs = stored()
    assert runs.pop("|next|") == ("success", ["next"])
    assert runs == ({"|left|": ("unknown", ["left"] if read > 1 else [])} if read else {})


def test_a_stream_that_has_answered_ends_quietly_after_the_next_run():
    agent = loudly.watch(echoing())
    for item in agent.run("|first|", stream=True):
        if isinstance(item, FinalAnswerStep):
            assert agent.run("|second|") == "second"
    assert stored() == {"|first|": ("success", ["first"]), "|second|": ("success", ["second"])}


def test_each_item_of_a_stream_may_be_read_on_another_thread():
    stream, items = loudly.watch(echoing()).run("|word|", stream=True), []
    while not items or items[-1] is not None:
        with ThreadPoolExecutor() as pool:
            items.append(pool.submit(next, stream, None).result())
    assert items[-2].output == "word"
    assert stored() == {"|word|": ("success", ["word"])}


WORDS = ["one", "two", "three", "four"]


def at_once(name):
    reply = tool_call(name)
    reply.tool_calls = [tool_call(name, task=f"|{word}|").tool_calls[0] for word in WORDS]
    return [reply, tool_call("final_answer", answer="done")]


def test_parallel_calls_to_a_managed_agent_take_turns():
    helper = echoing(name="helper", description="Helps.")
    agent = loudly.watch(calling_agent(at_once("helper"), managed_agents=[helper]))
    assert agent.run("Go.") == "done"
    run = recorded(agent)
    tasks = {start.id: start.task.strip("|") for start in events(run, AgentStart)}
    assert sorted(tasks.values()) == sorted(WORDS)
    assert {call.start.agent: call.start.arguments["word"] for call in run.calls} == tasks
    assert {end.id: end.report.split()[-1] for end in events(run, AgentEnd)} == tasks


def test_parallel_calls_to_a_tool_that_runs_an_agent_take_turns():
    helper = loudly.watch(echoing())
    loudly.watch(calling_agent(at_once("ask"), [make_tool(lambda task: helper.run(task), "ask")])).run("Go.")
    assert stored() == {"Go.": ("success", [None] * 4)} | {f"|{w}|": ("success", [w]) for w in WORDS}


def test_managers_on_threads_may_share_a_managed_agent():
    helper = echoing(name="helper", description="Helps.")

    def serve(word):
        manager = code_agent([f"final_answer(helper('|{word}|'))"], managed_agents=[helper])
        return loudly.watch(manager).run(word).split()[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, WORDS)) == WORDS
    assert stored() == {word: ("success", [word]) for word in WORDS}


def test_the_deadline_ends_the_wait_for_a_busy_agent():
    with busy(lambda agent, task: agent.run(task)) as helper:
        helper.name, helper.description = "helper", "Helps."
        manager = calling_agent([tool_call("helper", task="|late|")], managed_agents=[helper])
        with pytest.raises(loudly.Tripped, match="budget-burn"):
            loudly.watch(manager, max_seconds=0.2).run("Go.")
    assert stored() == {"|first|": ("success", ["first"]), "Go.": ("stopped", [])}


def test_a_managed_agent_that_hung_past_the_deadline_takes_the_next_task():
    released = threading.Event()
    helper = echoing(lambda word: word != "hang" or released.wait(60), name="helper", description="Helps.")
    agent = code_agent(["helper('|hang|')", "final_answer(helper('|next|'))"], managed_agents=[helper])
    try:
        with pytest.raises(loudly.Tripped):
            loudly.watch(agent, max_seconds=2).run("First.")
        assert loudly.watch(agent, max_seconds=30).run("Second.").endswith("next")
    finally:
        released.set()
    assert stored()["Second."] == ("success", ["next"])


def test_an_agent_may_call_itself():
    tools = [make_tool(lambda: agent.run("Inner."), "again"), make_tool(lambda word: word, "echo")]
    steps = ["again()\nfinal_answer(echo('outer'))", "final_answer(echo('inner'))"]
    agent = loudly.watch(code_agent(steps, tools))
    assert agent.run("Outer.") == "outer"
    assert stored() == {"Outer.": ("success", [None, "outer"]), "Inner.": ("success", ["inner"])}


def test_agents_that_ask_each_other_at_once_do_not_wait_for_ever():
    both_busy, refusals = threading.Barrier(2), []

    def ask(word):
        if word not in agents:
            return
        both_busy.wait(30)
        try:
            agents["two" if word == "one" else "one"].run("|inner|")
        except RuntimeError as error:
            refusals.append(str(error))

    # The limit only ends a test that fails.
    agents = {word: loudly.watch(echoing(ask), max_seconds=20) for word in ("one", "two")}
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda word: agents[word].run(f"|{word}|"), agents)) == ["one", "two"]
    assert refusals and all("wait for each other" in each for each in refusals)


def test_parallel_calls_to_a_tool_that_reads_an_agents_stream_take_turns(monkeypatch):
    monkeypatch.setattr(turns, "_READERS_PAUSE_SECONDS", 30)
    helper = loudly.watch(echoing())

    def ask(task):
        for item in helper.run(task, stream=True):
            time.sleep(0.01)
            last = item
        return last.output

    loudly.watch(calling_agent(at_once("ask"), [make_tool(ask, "ask")])).run("Go.")
    assert stored() == {"Go.": ("success", [None] * 4)} | {f"|{w}|": ("success", [w]) for w in WORDS}


def test_a_calling_agent_ends_a_stream_that_was_left(monkeypatch):
    monkeypatch.setattr(turns, "_READERS_PAUSE_SECONDS", 0.1)
    helper = loudly.watch(echoing(name="helper", description="Helps."))
    next(left := helper.run("|left|", stream=True))
    manager = code_agent(["final_answer(helper('|next|'))"], managed_agents=[helper])
    assert loudly.watch(manager).run("Go.").endswith("next")
    with pytest.raises(RuntimeError, match=ADVICE):
        next(left)
