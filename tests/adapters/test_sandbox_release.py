"""A dropped agent's workers end with no `cleanup()` and no collection. A held agent's do not."""

import gc
from contextlib import suppress

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from processes import has_ended
from scripted import tool_call
from smolagents import AgentError

import loudly

pytestmark = pytest.mark.usefixtures("confinable")

REPORT = "import os\nreport(os.getpid())"
ANSWER = "final_answer(1)"


@pytest.fixture(autouse=True)
def no_collections():
    def count():
        return sum(generation["collections"] for generation in gc.get_stats())

    gc.disable()
    before = count()
    yield
    after = count()
    gc.enable()
    assert after == before


class Service:
    def __init__(self):
        self.workers = []

    def agent(self, *steps, **options):
        report = make_tool(lambda pid: self.workers.append(pid), "report")
        return code_agent([REPORT, *steps], [report], **options)

    def watched(self, *steps, **options):
        return watch(self.agent(*steps), **options)


def watch(agent, **options):
    return loudly.watch(agent, sandbox=loudly.Sandbox(["os"]), **options)


def answers(service):
    service.watched(ANSWER).run("Go.")


def fails_a_step(service):
    service.watched("1 / 0", ANSWER).run("Go.")


def is_not_watched(service):
    service.agent("1 / 0", ANSWER, executor=loudly.Sandbox(["os"])).run("Go.")


def is_stopped(service):
    agent = service.watched("while True:\n    report(os.getpid())")
    with pytest.raises(loudly.Tripped):
        agent.run("Go.")


def raises(service):
    agent = service.agent(ANSWER, step_callbacks=[lambda step: 1 / 0])
    with suppress(ZeroDivisionError, AgentError):
        watch(agent).run("Go.")


def answers_after_a_stop(service):
    service.watched("while True:\n    report(os.getpid())", on_stop="answer").run("Go.")


def calls_from_threads(service):
    overlap = "list(futures.ThreadPoolExecutor(4).map(report, [os.getpid()] * 8))"
    steps = [f"from concurrent import futures\n{overlap}", ANSWER]
    agent = service.agent(*steps, additional_authorized_imports=["*"])
    with suppress(loudly.Tripped):  # The same call eight times may count as a loop.
        watch(agent, max_seconds=60).run("Go.")
    assert len(service.workers) > 2


def streams(service):
    list(service.watched(ANSWER).run("Go.", stream=True))


def leaves_a_stream(service):
    stream = service.watched("1").run("Go.", stream=True)
    while not service.workers:
        next(stream)


def manages(service):
    inner = service.agent(ANSWER, name="inner", description="Helps.")
    watch(service.agent("final_answer(inner(task='Help.'))", managed_agents=[inner])).run("Go.")


def manages_without_code(service):
    inner = service.agent(ANSWER, name="inner", description="Helps.")
    replies = [tool_call("inner", task="Help."), tool_call("final_answer", answer="done")]
    watch(calling_agent(replies, managed_agents=[inner])).run("Go.")


def is_in_a_cycle_of_the_users(service):
    agent = service.watched(ANSWER)
    agent.tools["report"].agent = agent
    agent.run("Go.")


@pytest.mark.parametrize(
    "request_",
    [
        *(answers, fails_a_step, is_not_watched, is_stopped, raises, streams, leaves_a_stream),
        *(answers_after_a_stop, calls_from_threads),
        *(manages, manages_without_code, is_in_a_cycle_of_the_users),
    ],
)
def test_workers_end_after_the_request(request_):
    service = Service()
    request_(service)
    assert service.workers
    assert all(map(has_ended, service.workers))


def test_a_managed_agent_that_is_held_outlives_its_manager():
    service = Service()
    inner = service.agent("x = 7\n" + ANSWER, "final_answer(x)", name="inner", description="Helps.")
    watch(service.agent("final_answer(inner(task='Help.'))", managed_agents=[inner])).run("Go.")
    assert has_ended(service.workers[0])
    assert inner.run("Again.") == 7


@pytest.mark.parametrize(
    ("hold", "ask"),
    [
        (lambda agent: agent, lambda agent: agent.run("Again.")),
        (lambda agent: agent.run, lambda run: run("Again.")),
        (lambda agent: agent.python_executor, lambda box: box("x").output),
        (lambda agent: agent.run("Again.", stream=True), lambda stream: list(stream)[-1].output),
    ],
    ids=["the agent", "its method", "its sandbox", "an unread stream"],
)
def test_what_is_held_keeps_its_variables_until_it_is_dropped(hold, ask):
    service, other = Service(), Service()
    agent = service.watched("x = 7\n" + ANSWER, "final_answer(x)")
    agent.run("Go.")
    held = hold(agent)
    del agent
    # By the time that a later worker is released, this one has been looked at.
    answers(other)
    assert has_ended(other.workers[0])
    assert ask(held) == 7
    del held
    assert has_ended(service.workers[0])
