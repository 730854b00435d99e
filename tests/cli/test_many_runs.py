"""The filters of every command, on files as on stores, and what `check` and `list` print of many runs."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from story import Story

from loudly.cli.main import main
from loudly.store import run_files
from loudly.store.admission import with_start
from loudly.store.opening import open_store

JANUARY, MARCH = (datetime(2026, month, 14, 12).timestamp() for month in (1, 3))


def made(run_id, *, tool="find", result="fig", repeats=1, job="shop", time=JANUARY, **start):
    story = Story(task=f"Task of {run_id}.")
    for _ in range(repeats):
        story.step(f"print({tool}('a'))").call(tool, result, key="a").end(result)
    run = with_start(story.answer("3").build.finish(), run_id=run_id, job=job, time=time, **start)
    run.notes.append("an image was left out")
    return run


@pytest.fixture
def loudly(capsys):
    return lambda *argv: (main(list(argv)), *capsys.readouterr())


@pytest.fixture(params=["folder", "postgres", "files"])
def keep(request):
    """Call it with runs, for the arguments that name them."""

    def keep(*runs):
        if request.param == "files":
            Path("traces").mkdir()
            for run in runs:
                run_files.write(with_start(run, imported=True), Path("traces", f"{run.id}.jsonl"))
            return ["traces"]
        place = request.getfixturevalue("database_url") if request.param == "postgres" else "kept"
        for run in runs:
            open_store(place).add(run)
        return ["--store", place]

    return keep


def counted(command, out):
    if command == "export":
        return len(out.splitlines())
    document = json.loads(out)
    if command == "trend":
        return sum(document["overall"]["runs"])
    if command == "fit":
        return sum(job["runs"] for job in document["jobs"])
    return document["runs"] if command == "tools" else len(document["runs"])


@pytest.mark.parametrize("command", ["list", "check", "tools", "trend", "fit", "export"])
def test_every_filter_works_on_every_command(loudly, keep, command):
    where = keep(
        made("a", repeats=3, tags={"env": "prod"}),
        made("b", tool="weigh", result="quince", time=MARCH),
        made("c", job="house", time=MARCH, tags={"env": "test"}),
    )
    for flags, expected in {
        "--job shop": 2,
        "--outcome success": 3,
        "--rule no-progress-loop": 1,
        "--tool weigh": 1,
        "--tag env": 2,
        "--tag env=prod": 1,
        "--search quince": 1,
        "--since 2026-03-01": 2,
        "--until 2026-03-01": 1,
        "--job shop --tool find --since 2026-01-01 --until 2026-04-01": 1,
    }.items():
        _, out, _ = loudly(command, *where, *flags.split(), "--format", "json")
        assert counted(command, out) == expected, flags
    assert "no run meets the filters" in loudly(command, *where, "--search", "pear")[2]


@pytest.mark.parametrize("command", ["list", "check", "check --repeats 2", "tools", "trend", "fit", "export"])
def test_undated_runs_that_dates_leave_out_are_counted(loudly, keep, command):
    where = keep(made("a"), made("b", time=None), made("c", time=None), made("d", job="house", time=None))
    for dates in ("--since 2026-01-01", "--until 2026-04-01", "--since 2026-01-01 --tool find"):
        _, out, err = loudly(*command.split(), *where, "--job", "shop", *dates.split(), "--format", "json")
        assert err.count("2 runs with no known time") == err.count("no known time") == 1, dates
        assert command == "export" or json.loads(out)["undated_runs"] == 2


def test_check_groups_like_findings_and_ends_with_a_summary(loudly, keep):
    loops = [made(f"loop-{n}", repeats=3, time=JANUARY + n) for n in range(8)]
    where = keep(*loops, made("other", tool="weigh", repeats=3), made("fine"))
    code, out, err = loudly("check", *where)
    assert (code, out.count("help: "), out.count("[error]")) == (1, 2, 2)
    assert out.startswith("no-progress-loop:find: 8 findings in 8 runs\n")
    assert "also: 5 more runs" in out and "Outcomes: 10 success." in out
    assert ["no-progress-loop:weigh", "error", "1", "1"] in map(str.split, out.splitlines())
    assert out.splitlines()[-1].startswith("Checked 10 runs: 9 errors.")
    assert err.count("an image") == 3 and "notes on 7 more runs" in err
    code, out, err = loudly("check", *where, "--all")
    assert (code, out.count("[error]"), err.count("an image")) == (1, 9, 10)
    one = ("check", *where, "--tool", "weigh")
    assert loudly(*one) == loudly(*one, "--all")


def test_a_bad_end_without_a_finding_is_not_lost_among_groups(loudly, keep):
    cut = made("cut", origin="loudly")
    del cut.events[-2:]
    assert "crashed: 1 run with no finding" in loudly("check", *keep(cut, made("fine")))[1]


def test_notes_belong_to_show(loudly, keep):
    where = keep(made("a"))
    assert loudly("list", *where)[2] == ""
    assert json.loads(loudly("list", *where, "--format", "json")[1])["runs"][0]["notes"]
    assert "an image was left out" in loudly("show", *where)[2]
