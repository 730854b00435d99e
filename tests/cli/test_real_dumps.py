"""Ten runs of a small real model, as smolagents itself dumps them."""

import json
from pathlib import Path

import pytest

from loudly.cli.main import main

LOOPED = {"short_save", "short_empty", "stock_empty"}
RAN_OUT = LOOPED | {"stock_save", "stock_price", "stock_total"}
ANSWERED = {"short_math", "short_price", "short_total", "stock_math"}
# Their code, where there is any, calls no tool. A dump does not show the calls of the others.
CALLED_NOTHING = {"short_empty", "short_math", "stock_empty", "stock_math", "stock_save"}


@pytest.fixture
def dumps(shared_data):
    return sorted(str(path) for path in (shared_data / "smolagents-dumps").glob("*.json"))


@pytest.fixture
def checked(dumps, capsys):
    assert main(["check", "--format", "json", *dumps]) == 1
    runs = {Path(run["source"]).stem: run for run in json.loads(capsys.readouterr().out)["runs"]}
    assert set(runs) == RAN_OUT | ANSWERED
    return runs


def having(checked, **wanted):
    return {
        name
        for name, run in checked.items()
        if any(finding.items() >= wanted.items() for finding in run["findings"])
    }


def test_the_loops_get_an_error_and_the_runs_that_answered_get_none(checked):
    errors = having(checked, severity="error")
    assert errors >= LOOPED
    assert errors.isdisjoint(ANSWERED)


def test_a_note_that_was_never_saved_gets_a_warning(checked):
    assert having(checked, rule="silent-success", severity="warning") == {"stock_save"}


def test_the_runs_that_ran_out_of_steps_gave_up(checked):
    assert having(checked, rule="out-of-steps") == RAN_OUT
    assert {name: run["outcome"] for name, run in checked.items()} == (
        dict.fromkeys(RAN_OUT, "gave-up") | dict.fromkeys(ANSWERED, "success")
    )


def test_the_figures_are_the_dumps_own(checked):
    for name, run in checked.items():
        dump = json.loads(Path(run["source"]).read_bytes())
        steps = sum("step_number" in entry for entry in dump["steps"]) - (name in RAN_OUT)
        tokens = dump["token_usage"]["total_tokens"]
        calls = 0 if name in CALLED_NOTHING else None
        assert (run["steps"], run["tokens"], run["tool_calls"]) == (steps, tokens, calls)


def test_each_fits_a_screen(dumps, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for dump in dumps:
        assert main(["show", dump]) == 0
        lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("next:")]
        assert len(lines) <= 30
        assert max(map(len, lines)) <= 80
