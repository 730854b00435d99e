"""A wall clock that jumps forwards and back."""

import json
import random
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from agent_makers import code_agent, make_tool

import loudly
from loudly.cli.main import main
from loudly.outlets.alerts.throttle import Throttle
from loudly.receiver.inbox import KEEP_SECONDS, Arrival, Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.store.opening import open_store
from loudly.trace.runfile import read_run

DAY = 86_400
both_ways = pytest.mark.parametrize("seconds", [400 * DAY, -400 * DAY], ids=["forwards", "back"])


class Clock:
    def __init__(self):
        self._real, self._offset = time.time, 0

    def __call__(self):
        return self._real() + self._offset

    def jump(self, seconds):
        self._offset += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "time", clock := Clock())
    return clock


@pytest.fixture
def ask(capsys):
    def ask(*command):
        capsys.readouterr()
        main([*map(str, command), "--format", "json"])
        return json.loads(capsys.readouterr().out)

    return ask


def by_trace(work, **options):
    with loudly.AgentTrace("job", **options) as trace:
        tool = trace.tool(work)
        for number in range(6):
            tool(number)
        trace.log("answer", text="42")
    return trace.path


def by_watch(work, **options):
    steps = [*(f"work({number})" for number in range(6)), "final_answer('42')"]
    agent = loudly.watch(code_agent(steps, [make_tool(work, "work")]), **options)
    agent.run("Work.")
    return loudly.last_run(agent).path


both_recorders = pytest.mark.parametrize("record", [by_trace, by_watch])


def rules_found(ask, *arguments):
    return [finding["rule"] for finding in ask("check", *arguments)["runs"][0]["findings"]]


@both_recorders
@pytest.mark.parametrize("seed", range(2))
def test_jumps_stop_nothing_and_stretch_nothing(record, seed, clock, ask):
    chance, began = random.Random(seed), time.monotonic()

    def work(number):
        clock.jump(chance.choice([-1, 1]) * chance.uniform(3600, 400 * DAY))
        return number

    path = record(work, max_seconds=600)
    took, run = time.monotonic() - began, read_run(path)
    times = [event.time for event in run.events]
    assert times == sorted(times) and times[-1] - times[0] <= took + 0.01
    assert all((getattr(event, "ms", None) or 0) >= 0 for event in run.events)
    assert rules_found(ask, path) == rules_found(ask, path, "--max-seconds", 500) == []

    # Without its end, only its events' times say how long it took.
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-3]))
    assert 0 <= read_run(path).seconds <= took + 0.01


@both_recorders
def test_a_jump_back_does_not_put_off_the_deadline(record, clock, ask):
    released = threading.Event()

    def hang(number):
        clock.jump(-DAY)
        released.wait(60)

    try:
        with pytest.raises(loudly.Tripped, match="budget-burn") as stop:
            record(hang, max_seconds=0.3)
    finally:
        released.set()
    path = stop.value.path
    assert rules_found(ask, path) == rules_found(ask, path, "--max-seconds", 0.2) == ["budget-burn"]


@both_ways
def test_a_live_run_stays_alive_in_its_place_and_is_not_pruned(seconds, clock, ask):
    def listed():
        return [(run["job"], run["outcome"]) for run in ask("list")["runs"]]

    with loudly.AgentTrace("first") as first:
        clock.jump(1)
        with loudly.AgentTrace("second"):
            assert listed() == [("second", "running"), ("first", "running")]
            clock.jump(seconds)
            assert ask("prune", "--older-than", "1d", "--yes")["deleted"] == []
        first.log("answer", text="42")
        assert listed() == [("second", "unknown"), ("first", "success")]
    assert len(ask("prune", "--older-than", "1d", "--yes")["deleted"]) == (2 if seconds > 0 else 0)


@both_ways
def test_a_jump_lets_one_alert_through_and_silences_none_for_long(seconds, clock, tmp_path):
    throttle = Throttle(tmp_path, "key", clock)
    throttle.arrived(throttle.admit())
    assert throttle.admit() is None
    clock.jump(seconds)
    assert [throttle.admit(), throttle.admit()] == [1, None]


@pytest.mark.parametrize("shared", [False, True], ids=["folder", "postgres"])
@both_ways
def test_received_spans_become_a_run_and_then_expire(seconds, shared, clock, request):
    store = open_store(request.getfixturevalue("database_url") if shared else None)
    with closing(Inbox(database_of(store), clock)) as inbox:
        make_runs = partial(inbox.assemble, lambda claim: {trace.trace_id: 2 for trace, _ in claim})
        inbox.add([Arrival(trace_id="a" * 32, key="span", is_root=True, body=b"span")])
        clock.jump(seconds)
        assert inbox.expire() == 0
        assert make_runs() == 1
        clock.jump(KEEP_SECONDS + 1)
        assert inbox.expire() == 1
