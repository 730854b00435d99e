"""Each way to record a run that calls `work(0)`, `work(1)` and so on, and then answers."""

from functools import partial
from itertools import count

import pytest
from agent_makers import code_agent, make_tool
from frameworks.conftest import NAMES, load
from frameworks.script import Script, call
from scripted import code

import loudly


def by_trace(work, times, **options):
    with loudly.AgentTrace("job", **options) as trace:
        tool = trace.tool(work)
        for number in range(times):
            tool(number)
        trace.log("answer", text="42")
    return trace.run_id, "42"


def by_watch(work, times, **options):
    steps = [f"for n in range({times}):\n    work(n)", "final_answer('42')"]
    agent = loudly.watch(code_agent(steps, [make_tool(work, "work")]), **options)
    answer = agent.run("Work.")
    return loudly.last_run(agent).id, answer


def by_framework(driver, do, times, **options):
    def work(number: int) -> str:
        """Does one piece."""
        return do(number)

    numbers = count()
    script = Script(lambda _: call("work", number=number) if (number := next(numbers)) < times else "42")
    agent = loudly.watch(driver.build(script, [work]), **options)
    answer = driver.run(agent, "Work.", max_steps=times + 2)
    return loudly.last_run(agent).id, answer


@pytest.fixture(params=["trace", "watch", *(name for name in NAMES if name != "smolagents")])
def record(request, absent):
    if own := {"trace": by_trace, "watch": by_watch}.get(request.param):
        return own
    if isinstance(driver := load(request.param), str):
        absent(f"{driver} is not installed")
    return partial(by_framework, driver)


def steered_team(look, text="apples", **options):
    """Its clerk loops, is nudged and is stopped alone. So is its manager, which gives a closing answer."""
    loop = f"print(look({text!r}))"
    clerk = code_agent([loop], [make_tool(look, "look")], name="clerk", description="Looks.")
    manager = code_agent(["pass"], [make_tool(look, "look")], managed_agents=[clerk])

    def reply(messages):
        if len(manager.memory.steps) < 2:
            return code(f"print(clerk(task={text!r}))")
        return code(loop) + f"\n{text}"

    manager.model.replies = [reply]
    return loudly.watch(manager, nudges=1, stop_scope="agent", on_stop="answer", **options)
