"""The guard holds for single steps, copies, retries and interrupts."""

import copy
import gc
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from scripted import tool_call
from smolagents import ActionStep, AgentError, CodeAgent, OpenAIModel, TaskStep
from smolagents.monitoring import Timing

import loudly


def looping(kind, **arguments):
    save = make_tool(lambda text: "Error: disk full", "save_note")
    if kind == "code":
        return code_agent(["print(save_note('milk'))"], [save], **arguments)
    return calling_agent([tool_call("save_note", text="milk")], [save], **arguments)


def step(agent):
    memory_step = ActionStep(len(agent.memory.steps), Timing(0))
    try:
        return agent.step(memory_step)
    finally:
        agent.memory.steps.append(memory_step)


@pytest.mark.parametrize("kind", ["code", "calls"])
def test_single_steps_are_one_run_and_stay_stopped(kind):
    agent = loudly.watch(looping(kind))
    agent.memory.steps.append(TaskStep("Save it."))
    step(agent), step(agent)
    for _ in range(2):
        with pytest.raises(loudly.Tripped, match="no-progress-loop"):
            step(agent)
    stopped = loudly.last_run(agent)
    assert (stopped.outcome, stopped.steps, len(agent.model.calls)) == ("stopped", 3, 3)
    agent.memory.steps.append(TaskStep("Try again."))
    step(agent)
    assert loudly.last_run(agent).id != stopped.id


def test_single_steps_go_on_after_an_error_and_end_at_the_answer():
    agent = loudly.watch(code_agent(["1 / 0", "final_answer(7)"]))
    agent.memory.steps.append(TaskStep("Count."))
    with pytest.raises(AgentError, match="ZeroDivisionError"):
        step(agent)
    assert step(agent).output == 7
    report = loudly.last_run(agent)
    assert (report.outcome, report.steps) == ("success", 2)


def test_single_steps_that_are_left_off_are_no_crash():
    agent = loudly.watch(code_agent(["x = 1"]))
    step(agent)
    path = loudly.last_run(agent).path
    del agent
    gc.collect()
    assert loudly.check(path)[0].outcome == "unknown"


@pytest.mark.parametrize("kind", ["code", "calls"])
def test_a_copy_is_watched_apart_from_its_original(kind):
    agent = loudly.watch(looping(kind), repeats=4)
    made = copy.copy(agent)
    with pytest.raises(loudly.Tripped):
        made.run("Go.")
    assert loudly.last_run(made).steps == 4
    with pytest.raises(LookupError):
        loudly.last_run(agent)


@pytest.mark.parametrize("sandbox", [False, True])
def test_a_deep_copy_shares_nothing(sandbox, request):
    if sandbox:
        request.getfixturevalue("confinable")
    agent = loudly.watch(code_agent(["final_answer(one())"], [make_tool(lambda: 1, "one")]), sandbox=sandbox)
    agent.run("Go.")
    first = loudly.last_run(agent).id
    # These hold locks, in an unwatched agent too.
    made = copy.deepcopy(agent, {id(each): each for each in (agent.logger, agent.model)})
    with made:
        assert made.run("Again.") == 1
    assert (len(agent.tools["one"].calls), len(made.tools["one"].calls)) == (1, 2)
    assert loudly.last_run(agent).id == first != loudly.last_run(made).id


@pytest.fixture
def rate_limited():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            server.requests += 1
            self.send_error(429)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("stream", [False, True])
def test_a_rate_limit_is_not_retried_after_a_stop(rate_limited, stream):
    pytest.importorskip("openai")
    base = f"http://127.0.0.1:{rate_limited.server_port}"
    model = OpenAIModel("m", api_base=base, api_key="none", client_kwargs={"max_retries": 0})
    retryer, stopped, ended = model.retryer, threading.Event(), threading.Event()
    retryer.wait_seconds, is_rate_limit = 0, retryer.retry_predicate
    with pytest.raises(Exception, match="429"):
        model.generate([{"role": "user", "content": "Hello."}])
    assert rate_limited.requests == 3
    errors = []

    def wait_out_the_run(error):
        errors.append(error)
        stopped.wait(20)
        if len(errors) == 2:
            ended.set()
        return is_rate_limit(error)

    retryer.retry_predicate = wait_out_the_run
    agent = loudly.watch(CodeAgent([], model, stream_outputs=stream, verbosity_level=-1), max_seconds=1)
    with pytest.raises(loudly.Tripped):
        agent.run("Go.")
    sent = rate_limited.requests
    stopped.set()
    assert ended.wait(20)
    assert rate_limited.requests == sent == 4


def test_an_interrupted_run_says_so_and_can_be_resumed():
    pause = make_tool(lambda: agent.interrupt(), "pause")
    agent = loudly.watch(code_agent(["x = 7\npause()", "final_answer(x)"], [pause]))
    with pytest.raises(AgentError, match="interrupted"):
        agent.run("Go.")
    report = loudly.last_run(agent)
    assert (report.outcome, report.findings) == ("interrupted", [])
    assert loudly.resume(agent, report.id) == 7
    assert len(pause.calls) == 1
