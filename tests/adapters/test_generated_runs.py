"""For any run, the live stop and `check` agree, and watching changes nothing until it stops the run.

`LOUDLY_TEST_SEEDS=1000:3000` tries other cases than the usual ones.
"""

import os
import re
import warnings
from collections import Counter
from contextlib import closing, suppress

import pytest
from generated_runs import SECRET, World, generate, generate_steered

import loudly
from loudly.sandbox.confinement import probe
from loudly.trace.events import AgentStop, Nudge
from loudly.trace.runfile import read_run

SEEDS = range(*map(int, os.environ.get("LOUDLY_TEST_SEEDS", "0:150").split(":")))
TRIPWIRES = {"no-progress-loop", "repeated-error", "silent-success", "budget-burn", "unreported-deletion"}
FOLDER_NOTE = re.compile(r"\n\nYour code's working folder is [^\n]* a file's full path\.")


def plain(value):
    try:
        return re.sub(r"0x[0-9a-f]+", "", repr(value))
    except (RuntimeError, ValueError):
        return type(value).__name__


def ending_of(world, keywords):
    try:
        return plain(world.run(keywords))
    except loudly.Tripped:
        raise
    except Exception as error:
        return plain(error)


def calls_of(world):
    """Parallel calls come in any order, so only a team that writes code keeps its own."""
    calls = [plain(call) for call in world.calls]
    return calls if all(hasattr(agent, "python_executor") for agent in world.agents) else sorted(calls)


def without_folder(content):
    """The sandbox tells the model its working folder, and must change nothing else."""
    if not isinstance(content, list):
        return content
    return [
        part | {"text": FOLDER_NOTE.sub("", part["text"])} if "text" in part else part for part in content
    ]


def messages_of(world):
    return [
        [plain([(each.role, without_folder(each.content)) for each in call]) for call in agent.model.calls]
        for agent in world.agents
    ]


def errors_in(path):
    assert SECRET not in path.read_text()
    (report,) = loudly.check(path)
    assert not [gap for gap in report.not_checked if "crashed" in gap.reason]
    return report, [(f.rule, f.step, f.tool) for f in report.findings if f.severity == "error"]


def verdicts_of(case, folder):
    """Holds the case to the property, and yields how each of its runs ended."""
    with closing(World(case, folder / "bare")) as bare, closing(World(case, folder / "watched")) as watched:
        options = case.options | ({"workspace": watched.folder} if "workspace" in case.options else {})
        loudly.watch(watched.agent, **options)
        for keywords in case.runs:
            expected = ending_of(bare, keywords)
            try:
                with warnings.catch_warnings(record=True) as warned:
                    warnings.simplefilter("always")
                    ending = ending_of(watched, keywords)
            except loudly.Tripped as trip:
                stop = trip
            else:
                stop = None
            report, errors = errors_in(loudly.last_run(watched.agent).path)
            if stop:
                assert options.get("stop", True)
                assert report.outcome == "stopped"
                assert (stop.rule, stop.finding.step, stop.finding.tool) in errors
                assert Counter(calls_of(watched)) <= Counter(calls_of(bare))
                yield stop.rule
                return
            assert report.outcome != "stopped"
            assert ending == expected
            assert calls_of(watched) == calls_of(bare)
            assert messages_of(watched) == messages_of(bare)
            told = {rule for rule in TRIPWIRES for each in warned if f"loudly: {rule}:" in str(each.message)}
            assert {rule for rule, _, _ in errors} <= told
            assert bool(errors) == bool(told)
            yield "warned" if told else report.outcome


def test_check_agrees_with_the_live_run_and_watching_changes_nothing(tmp_path):
    reached = Counter()
    for seed in SEEDS:
        case = generate(seed)
        if case.options.get("sandbox") and not probe().available:
            continue
        try:
            reached.update(verdicts_of(case, tmp_path / str(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}: {case}")
            raise
    assert reached.keys() >= TRIPWIRES | {"warned", "success", "gave-up", "crashed"}, reached
    assert reached["success"] > len(SEEDS) / 5


def steered_verdicts_of(case, folder):
    with closing(World(case, folder)) as world:
        options = case.options | ({"workspace": world.folder} if "workspace" in case.options else {})
        loudly.watch(world.agent, **options)
        for keywords in case.runs:
            ending = None
            with suppress(loudly.Tripped):
                ending = ending_of(world, keywords)
            report, errors = errors_in(loudly.last_run(world.agent).path)
            run = read_run(report.path)
            nudges = [event for event in run.events if isinstance(event, Nudge)]
            assert len(report.nudges) == len(nudges) <= options["nudges"]
            assert {nudge.finding.rule for nudge in nudges} <= {f.rule for f in report.findings}
            assert (report.outcome == "stopped") == bool(run.trip)
            assert (ending is None) == (bool(run.trip) and options["on_stop"] == "raise")
            if run.trip:
                assert (run.trip.rule, run.trip.step, run.trip.tool) in errors
                assert ending is None or f"`{run.trip.rule}`" in ending
            elif report.outcome == "success":
                assert not errors
            yield from (report.outcome, *(nudge.heeded for nudge in report.nudges))
            yield from (type(event) for event in run.events if isinstance(event, AgentStop))


@pytest.mark.filterwarnings("ignore:loudly. a value")
def test_check_agrees_with_a_steered_run(tmp_path):
    reached = Counter()
    for seed in SEEDS:
        case = generate_steered(seed)
        if case.options.get("sandbox") and not probe().available:
            continue
        try:
            reached.update(steered_verdicts_of(case, tmp_path / str(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}: {case}")
            raise
    assert reached.keys() >= {"success", "stopped", True, False, AgentStop}, reached
