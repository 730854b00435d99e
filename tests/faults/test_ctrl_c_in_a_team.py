"""Ctrl-C while a managed agent is being stopped alone. The manager must not take it for that stop."""

import os
import signal
import sys
import threading
import time
from itertools import count

import pytest

if sys.platform == "win32":
    pytest.skip("forks, and sends signals", allow_module_level=True)

from agent_makers import calling_agent, code_agent, events, make_tool, recorded
from faults.store_trials import Trial, wait_for
from scripted import tool_call

import loudly
from loudly.adapters.smolagents.team import release
from loudly.store.opening import open_store
from loudly.trace.events import AgentStop, Trip

CLERK = {"name": "clerk", "description": "Looks."}
ASK, DONE = tool_call("clerk", task="Look."), tool_call("final_answer", answer="done")


def press_ctrl_c():
    """Until the main thread has it: one that comes just as that thread begins to wait does not wake it."""
    while signal.getsignal(signal.SIGINT) is interrupt_once:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.05)


def interrupt_once(*_):
    signal.signal(signal.SIGINT, lambda *_: None)
    raise KeyboardInterrupt


def assert_interrupted(manager, outcome="interrupted", **options):
    def main():
        signal.signal(signal.SIGINT, interrupt_once)
        loudly.watch(manager, **{"stop_scope": "agent"} | options)
        with pytest.raises(KeyboardInterrupt):
            manager.run("Look.")
        # With a time limit the calls are on other threads, which must not go on.
        wait_for(lambda: "loudly-call" not in [thread.name for thread in threading.enumerate()], 10)
        print(len(manager.model.calls), len(manager.managed_agents["clerk"].model.calls))
        release(manager)

    ended = Trial(main).end()
    assert (ended.code, ended.err) == (0, ""), ended.err
    (report,) = open_store().reports()
    assert (report.outcome, report.notes, ended.out) == (outcome, [], "1 3\n")


@pytest.mark.parametrize("moment", ["in its last call", "as its last step ends"])
@pytest.mark.parametrize("options", [{}, {"max_seconds": 600}], ids=["untimed", "timed"])
@pytest.mark.parametrize("kind", ["calls", "stock", "sandbox"])
def test_ctrl_c_at_the_third_repeat(kind, options, moment, request):
    if kind == "sandbox":
        request.getfixturevalue("confinable")
    calls = count(1)

    def look():
        if next(calls) == 3 and moment == "in its last call":
            press_ctrl_c()
        return "Error: no luck"

    def after_step(step):
        if step.step_number == 3 and moment == "as its last step ends":
            press_ctrl_c()

    own = {"tools": [make_tool(look)], "step_callbacks": [after_step], **CLERK}
    if kind == "calls":
        manager = calling_agent([ASK, DONE], managed_agents=[calling_agent([tool_call("look")], **own)])
    else:
        clerk = code_agent(["print(look())"], **own)
        manager = code_agent(["clerk(task='Look.')", "final_answer('done')"], managed_agents=[clerk])
    assert_interrupted(manager, sandbox=kind == "sandbox", **options)


@pytest.mark.parametrize(("scope", "outcome"), [("agent", "interrupted"), ("run", "stopped")])
def test_ctrl_c_while_the_stopped_agent_waits_for_a_parallel_call(scope, outcome):
    has_begun = threading.Event()

    def look():
        assert len(clerk.model.calls) < 3 or has_begun.wait(30)
        return "Error: no luck"

    def slow():
        has_begun.set()
        wait_for(lambda: events(recorded(manager), AgentStop | Trip), 10)
        press_ctrl_c()

    both = tool_call("look")
    both.tool_calls += tool_call("slow").tool_calls
    clerk = calling_agent([*[tool_call("look")] * 2, both], [make_tool(look), make_tool(slow)], **CLERK)
    manager = calling_agent([ASK, DONE], managed_agents=[clerk])
    assert_interrupted(manager, outcome, stop_scope=scope, on_stop="answer")
