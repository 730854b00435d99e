import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from loudly.cli.main import main
from loudly.sandbox import confinement
from loudly.trace.runfile import read_run

CONFINED = confinement.probe().available
ENDINGS = {
    "demo-healthy": ("success", []),
    "demo-loop": ("stopped", ["no-progress-loop"]),
    "demo-nudge": ("success", ["no-progress-loop"]),
    "demo-budget": ("stopped", ["budget-burn"]),
    "demo-false-claim": ("stopped", ["silent-success"]),
    "demo-deleted-test": ("stopped", ["unreported-deletion"]),
    "demo-stock-interpreter": ("stopped", ["no-progress-loop", "sandbox-rejection"]),
    **({"demo-sandbox": ("success", [])} if CONFINED else {}),
}


def loudly(*arguments):
    return subprocess.run([sys.executable, "-m", "loudly", *arguments], capture_output=True, text=True)


def endings(done):
    runs = json.loads(done.stdout)["runs"]
    return {
        run["job"]: (run["outcome"], sorted(finding["rule"] for finding in run["findings"])) for run in runs
    }


def test_the_demo_explains_itself_and_names_a_command_that_works(tmp_path):
    demo = loudly("demo")
    assert demo.returncode == 0
    assert demo.stderr == "" if CONFINED else "no sandbox here" in demo.stderr
    assert "scripted" in demo.stdout
    assert all(rule in demo.stdout for _, rules in ENDINGS.values() for rule in rules)
    assert [path.name for path in tmp_path.iterdir()] == [".loudly"]

    suggested = loudly(*demo.stdout.splitlines()[-1].rpartition("loudly ")[2].split())
    assert suggested.returncode == 0
    assert "unreported-deletion" in suggested.stdout
    assert endings(loudly("check", "--format", "json")) == ENDINGS


@pytest.mark.parametrize(
    "settings",
    [
        "stop = false\nmax_tokens = 5\nhashes_only = true",
        'nudges = 5\non_stop = "answer"\nwarn = ["silent-success"]\nmax_cost = 0.001',
        'repeats = 50\npolls = ["*"]\nselect = ["out-of-steps"]\nignore = ["silent-success"]',
    ],
)
def test_the_projects_settings_do_not_change_the_story(settings):
    Path("loudly.toml").write_text(settings)
    demo = loudly("demo", "--format", "json")
    assert demo.returncode == 0
    assert endings(demo) == ENDINGS


def played(capsys):
    assert main(["demo", "--format", "json"]) == 0
    out, err = capsys.readouterr()
    return {run["job"]: read_run(run["source"]) for run in json.loads(out)["runs"]}, err


@pytest.mark.skipif(not CONFINED, reason="this machine cannot confine code")
def test_the_sandbox_runs_what_the_stock_interpreter_refuses_three_times(capsys):
    runs, _ = played(capsys)
    stock = runs.pop("demo-stock-interpreter")
    assert stock.start.executor == "stock"
    assert {run.start.executor for run in runs.values()} == {"sandbox"}
    ran = runs["demo-sandbox"]
    assert [step.code.code for step in stock.steps.values()] == [ran.steps[1].code.code] * 3
    assert ran.answer.text == "7.25"


def test_without_confinement_the_demo_says_so(capsys, monkeypatch):
    monkeypatch.setattr(confinement, "probe", lambda: SimpleNamespace(available=False, why="an old kernel"))
    runs, notes = played(capsys)
    assert "no sandbox here" in notes
    assert "an old kernel" in notes
    assert set(runs) == set(ENDINGS) - {"demo-sandbox"}
    assert {run.start.executor for run in runs.values()} == {"stock"}


def test_a_store_that_cannot_be_written_is_named(monkeypatch):
    Path("a-file").touch()
    monkeypatch.setenv("LOUDLY_DIR", "a-file/store")
    demo = loudly("demo")
    assert demo.returncode == 2
    assert "set LOUDLY_DIR to a writable folder" in demo.stderr
    assert "Traceback" not in demo.stderr
