"""A recorder that is killed, runs out of disk, loses its store, or is one of many."""

import os
import random
import shutil
import signal
import sys
import time
import warnings
from collections import Counter
from itertools import count
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("forks, and limits files in POSIX ways", allow_module_level=True)

import resource

from faults.recorders import by_trace, steered_team
from faults.store_trials import SEEDS, Trial, count_moments, moments, wait_for

import loudly
from loudly.store.opening import open_store
from loudly.trace.events import AgentStop, Note, Nudge
from loudly.trace.runfile import read_run

RUNS = Path(".loudly/runs")
EFFECTS = Path("effects")


def leave_a_mark(number):
    with EFFECTS.open("a") as file:
        file.write(".")
    # Some lines span many pages, so that a kill can tear them.
    return f"item {number} " * (20_000 if number % 7 == 3 else 20)


def effects():
    return EFFECTS.stat().st_size if EFFECTS.exists() else 0


def take_the_killed_run():
    """Checks what a kill left, and clears the way for the next. The run is None if it had not begun."""
    store = open_store()
    reports, done = store.reports(), effects()
    run = read_run(reports[0].source) if reports else None
    assert not store.damaged() and len(reports) == len(list(RUNS.glob("*.jsonl"))) <= 1
    numbers = [call.start.arguments["number"] for call in run.calls] if run else []
    assert numbers in (list(range(done)), list(range(done + 1)))
    if run:
        assert all(call.result for call in run.calls[:-1])
        assert reports[0].outcome == ("success" if run.answer else "crashed")
    shutil.rmtree(RUNS.parent, ignore_errors=True)
    EFFECTS.unlink(missing_ok=True)
    return run


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_kill_at_a_random_time(record, seed):
    chance = random.Random(seed)
    calls, options = chance.randint(1, 30), {"max_seconds": 600} if seed % 2 else {}
    trial = Trial(lambda: record(leave_a_mark, 10**6, **options))
    try:
        wait_for(lambda: effects() >= calls)
        time.sleep(chance.random() / 100)
    finally:
        os.kill(trial.pid, signal.SIGKILL)
    assert trial.end().code == -signal.SIGKILL
    assert not take_the_killed_run().answer


def test_ctrl_c_in_a_tool(record):
    def work(number):
        if number == 3:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        return f"item {number}"

    def main():
        with pytest.raises(KeyboardInterrupt):
            record(work, 30)

    assert Trial(main).end().code == 0
    (report,) = open_store().reports()
    assert (report.outcome, report.notes) == ("interrupted", []) and report.tool_calls >= 4


def test_a_kill_after_each_touch_of_the_disk():
    def record():
        by_trace(leave_a_mark, 1)

    # Once here, so that no import is among the moments.
    record()
    take_the_killed_run()
    total = count_moments(record)
    take_the_killed_run()
    lengths = set()
    for at in range(1, total + 1):
        assert Trial(record, at=at).end().code == -signal.SIGKILL
        run = take_the_killed_run()
        lengths.add(len(run.events) if run else 0)
    assert lengths >= {0, *range(2, max(lengths) + 1)}


def limit_files(size=resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def under(mishaps, record, *, loops=False):
    """Forty calls, with a mishap during some. Gives the answer or the rule that tripped, and the warnings."""

    def work(number):
        mishaps.get(number, lambda: None)()
        return "Error: no luck" if loops and number > 30 else f"item {number} " * 20

    def main():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            mishaps.get("before", lambda: None)()
            try:
                _, ending = record(work, 40, stop_on=["repeated-error"])
            except loudly.Tripped as trip:
                ending = trip.rule
        limit_files()
        print(ending, *(each.message for each in seen if each.category is RuntimeWarning), sep="\n")

    ended = Trial(main).end()
    assert ended.err == ""
    return ended.out.splitlines()


def fill_up(room=0):
    return lambda: limit_files(next(RUNS.iterdir()).stat().st_size + room)


@pytest.mark.parametrize("loops", [False, True])
def test_a_disk_that_stays_full(record, loops, request):
    room = random.Random(request.node.name).randrange(2000)
    ending, warning = under({10: fill_up(room)}, record, loops=loops)
    assert ending == ("repeated-error" if loops else "42") and "cannot write" in warning
    (path,) = RUNS.iterdir()
    (report,) = loudly.check(path)
    assert report.outcome == ("stopped" if loops else "success")
    assert [finding.rule for finding in report.findings] == (["repeated-error"] if loops else [])
    assert ["lost" in note for note in report.notes] == [True]

    *kept, note, _ = read_run(path).events
    path.unlink()
    under({}, record, loops=loops)
    assert len(kept) + note.data["events"] + 1 == len(read_run(next(RUNS.iterdir())).events)


@pytest.mark.parametrize(
    "mishaps",
    [
        {5: fill_up(), 10: fill_up(900), 15: limit_files, 20: fill_up(70), 39: limit_files},
        {"before": lambda: limit_files(0), 20: limit_files},
    ],
    ids=["twice", "from the start"],
)
def test_a_disk_that_frees_up_loses_nothing(record, mishaps):
    ending, warning = under(mishaps, record)
    assert ending == "42" and "cannot write" in warning
    (path,) = RUNS.iterdir()
    run = read_run(path)
    assert [call.result.result for call in run.calls] == [f"item {number} " * 20 for number in range(40)]
    assert [(report.outcome, report.notes) for report in loudly.check(path)] == [("success", [])]
    assert (RUNS.parent / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("room", [0, 100])
def test_a_kill_on_a_full_disk_leaves_a_file_that_admits_its_gap(room):
    assert under({10: fill_up(room), 20: lambda: os.kill(os.getpid(), signal.SIGKILL)}, by_trace) == []
    (path,) = RUNS.iterdir()
    run = read_run(path)
    # By this note `resume` refuses the run, which would repeat the calls that it lacks.
    assert run.events[-1] == Note(name="events-lost") and len(run.calls) >= 10
    assert loudly.check(path)[0].outcome == "crashed"


@pytest.mark.parametrize("loops", [False, True])
def test_a_store_that_is_deleted_stays_deleted(record, loops):
    ending, warning = under({10: lambda: shutil.rmtree(RUNS.parent)}, record, loops=loops)
    assert ending == ("repeated-error" if loops else "42") and "deleted" in warning
    assert not RUNS.parent.exists()


def steer(mishaps=None):
    """With a mishap during some calls. Gives the closing answer."""
    numbers = count()

    def look(query):
        (mishaps or {}).get(next(numbers), lambda: None)()
        return "nothing"

    return steered_team(look, tags={"env": "prod"}).run("Look.")


def kinds(run):
    return [type(event) for event in run.events]


@pytest.fixture
def steered():
    """The run when nothing befalls it, and its file's lines. The store is left empty."""
    steer()
    (path,) = RUNS.iterdir()
    run, lines = read_run(path), path.read_bytes().splitlines(keepends=True)
    assert Nudge in kinds(run) and run.answer.after_stop
    assert AgentStop in kinds(run)
    shutil.rmtree(RUNS.parent)
    return run, lines


def test_a_killed_run_keeps_its_nudges_stops_and_tags(steered):
    def main():
        steer()

    total = count_moments(main)
    for at in moments(total, "steered"):
        shutil.rmtree(RUNS.parent)
        assert Trial(main, at=at).end().code == -signal.SIGKILL
        for run in map(read_run, RUNS.glob("*.jsonl")):
            assert kinds(run) == kinds(steered[0])[: len(run.events)] and run.start.tags == {"env": "prod"}
        RUNS.mkdir(parents=True, exist_ok=True)


def test_a_steered_run_that_is_torn_anywhere_is_never_a_success(steered):
    whole, lines = steered
    for kept in range(1, len(lines)):
        Path("torn.jsonl").write_bytes(b"".join(lines[:kept]) + lines[kept][:20])
        (report,) = loudly.check("torn.jsonl")
        assert report.outcome in ("crashed", "stopped"), kept
        assert len(report.nudges) == kinds(whole)[:kept].count(Nudge)


@pytest.mark.parametrize("frees_up", [False, True])
def test_steering_goes_on_when_the_disk_is_full(steered, frees_up):
    whole, _ = steered

    def main():
        with pytest.warns(RuntimeWarning, match="cannot write"):
            answer = steer({1: fill_up()} | ({len(whole.calls) - 1: limit_files} if frees_up else {}))
        limit_files()
        print(answer, end="")

    ended = Trial(main).end()
    assert (ended.code, ended.out) == (0, whole.answer.text), ended.err
    (path,) = RUNS.iterdir()
    (report,) = loudly.check(path)
    assert (report.outcome, report.tags) == ("stopped", {"env": "prod"})
    assert ["lost" in note for note in report.notes] == ([] if frees_up else [True])
    assert (kinds(read_run(path)) == kinds(whole)) == frees_up


def test_32_processes_record_into_a_fresh_store_while_it_is_listed():
    gate, opener = os.pipe()

    def record():
        os.close(opener)
        os.read(gate, 1)
        for _ in range(3):
            print(by_trace(lambda number: f"item {number} " * 20, 10)[0])

    trials = [Trial(record) for _ in range(32)]
    os.close(opener)
    store, seen = open_store(), set()

    def all_have_ended():
        reports = store.reports()
        ids = {report.id for report in reports}
        assert len(ids) == len(reports) and ids >= seen and not store.damaged()
        seen.update(ids)
        outcomes = Counter(report.outcome for report in reports)
        assert outcomes.keys() <= {"running", "success"}
        return outcomes["success"] == 96

    try:
        wait_for(all_have_ended)
    finally:
        ended = [trial.end() for trial in trials]
        os.close(gate)
    assert {(each.code, each.err) for each in ended} == {(0, "")}
    assert sorted(seen) == sorted(run_id for each in ended for run_id in each.out.split())
    assert {(report.tool_calls, len(report.notes)) for report in store.reports()} == {(10, 0)}
    assert {path.name for path in RUNS.iterdir()} == {f"{run_id}.jsonl" for run_id in seen}
