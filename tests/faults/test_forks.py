"""Processes that fork before a run and in the middle of one, with sending and alerts on."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("Windows does not fork", allow_module_level=True)

from agent_makers import code_agent, make_tool
from faults.listener import listening
from faults.store_trials import SEEDS, Trial, wait_for
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import loudly
from loudly.outlets.alerts import dispatch, webhook
from loudly.outlets.otlp import sending
from loudly.render.spans import SpanMaker
from loudly.rules.stored_run import check_run
from loudly.store.opening import open_store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
forking = multiprocessing.get_context("fork")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(sending, "EXIT_SECONDS", 30)
    monkeypatch.setattr(dispatch, "EXIT_WAITS_SECONDS", 30)
    with listening() as server:
        Path("loudly.toml").write_text(f'send = "{server.url}"\nalerts = ["{server.url}/hook"]')
        yield server


def finish(main):
    ended = Trial(main).end()
    assert (ended.code, ended.err) == (0, ""), ended.err


def in_a_child(work, codes=(0,)):
    child = forking.Process(target=work)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode in codes


def loop_until_stopped(trace):
    look = trace.tool(lambda: "nothing")
    with pytest.raises(loudly.Tripped), trace:
        for _ in range(9):
            look()


def sent_once(server):
    """The stored runs, once the server is known to have each of their spans, once, and no other."""
    store, expected = open_store(), Counter()
    runs = list(map(store.read, store.ids()))
    for run in runs:
        maker = SpanMaker(run.start)
        spans = [*filter(None, map(maker.add, run.events[1:])), *maker.close(check_run(run))]
        expected.update((span.trace_id, span.span_id) for span in spans)
        assert run.end is run.events[-1] and not run.notes
        assert len({(type(event), event.id) for event in run.events}) == len(run.events)
    received = Counter(
        (span.trace_id.hex(), span.span_id.hex())
        for body in server.bodies("/v1/traces")
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        for span in batch.scope_spans[0].spans
    )
    assert received == expected and set(received.values()) == {1}
    return runs


def alerted(server):
    return sorted(json.loads(body)["run_id"] for body in server.bodies("/hook"))


def test_children_of_a_process_that_has_recorded_have_runs_of_their_own(server):
    def record():
        loop_until_stopped(loudly.AgentTrace(f"job-{os.getpid()}"))

    def main():
        record()
        children = [forking.Process(target=record) for _ in range(2 * SEEDS)]
        for child in children:
            child.start()
        for child in children:
            child.join()

    finish(main)
    runs = sent_once(server)
    assert len(runs) == 2 * SEEDS + 1
    assert alerted(server) == sorted(run.id for run in runs)


@pytest.mark.parametrize("max_seconds", [None, 600])
def test_a_child_has_tripwires_but_no_say_in_its_parents_run(server, max_seconds):
    def main():
        with loudly.AgentTrace("job", max_seconds=max_seconds) as trace:
            double = trace.tool(lambda number: 2 * number)
            double(1)
            in_a_child(lambda: loop_until_stopped(trace))
            assert loudly.check(trace.path)[0].outcome == "running"
            trace.log("answer", text=double(2))

    finish(main)
    (run,) = sent_once(server)
    assert ([call.result.result for call in run.calls], run.end.outcome) == ([2, 4], "success")
    assert alerted(server) == []


def test_a_fork_while_another_thread_is_recording():
    def main():
        inside, forked = threading.Event(), threading.Event()

        class Slow:
            def __repr__(self):
                inside.set()
                forked.wait()
                return "slow"

        with loudly.AgentTrace("job") as trace:
            thread = threading.Thread(target=lambda: trace.log("note", value=Slow()))
            thread.start()
            assert inside.wait(30)
            try:
                in_a_child(lambda: trace.log("note", value="child"))
            finally:
                forked.set()
                thread.join()

    finish(main)


@pytest.mark.parametrize("max_seconds", [None, 600])
def test_a_watched_agents_tool_has_a_pool_of_processes(server, max_seconds, monkeypatch):
    send = webhook.send
    monkeypatch.setattr(webhook, "send", lambda *given: (time.sleep(0.7), send(*given)))

    def total(numbers):
        # The stock executor calls tools in a thread pool, whose forks Python may fail to shut down.
        in_a_child(lambda: loop_until_stopped(loudly.AgentTrace("inner")), codes=(0, 1))
        with forking.Pool(2) as pool:
            return sum(pool.map(abs, numbers))

    def main():
        agent = code_agent(["final_answer(total([-1, -2, 3]))"], [make_tool(total)])
        assert loudly.watch(agent, job="outer", max_seconds=max_seconds).run("Add up.") == 6

    finish(main)
    runs = {run.start.job: run for run in sent_once(server)}
    assert {job: run.end.outcome for job, run in runs.items()} == {"outer": "success", "inner": "stopped"}
    assert alerted(server) == [runs["inner"].id]


EXITING = """
import os, sys, loudly
from loudly.outlets.alerts import dispatch
from loudly.outlets.otlp import sending
sending.EXIT_SECONDS = dispatch.EXIT_WAITS_SECONDS = 30

def spawn(code):
    if not (child := os.fork()):
        sys.exit(code)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

for job, options in {"plain": {}, "timed": {"max_seconds": 30}}.items():
    trace = loudly.AgentTrace(job, alert_on=["refetch"], **options)
    fetch = trace.tool(lambda page: f"Page {page}. " * 50)
    for page in (1, 2, 1):
        fetch(page)
    assert trace.tool(spawn)(3) == 3
    assert loudly.check(trace.path)[0].outcome == "running"
    with trace:
        trace.log("answer", text="42")
"""


def test_a_child_that_exits_from_within_a_tool_ends_only_itself(server):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", EXITING]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    runs = sent_once(server)
    assert [run.end.outcome for run in runs] == ["success", "success"]
    assert alerted(server) == sorted(run.id for run in runs)


def test_a_killed_parent_is_crashed_while_its_child_lives():
    def main():
        def spawn():
            if not os.fork():
                Path("child").touch()
            signal.pause()

        loudly.AgentTrace("job").tool(spawn)()

    trial = Trial(main)
    try:
        wait_for(Path("child").exists)
        assert [report.outcome for report in open_store().reports()] == ["running"]
        os.kill(trial.pid, signal.SIGKILL)
        wait_for(lambda: [report.outcome for report in open_store().reports()] == ["crashed"], 20)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(trial.pid, signal.SIGKILL)
    trial.end()
