"""The steering benchmark's arms, grades and cache, with scripted replies in place of a real model."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from loudly.adapters.smolagents.scripted import code


@pytest.fixture
def steering(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module("steering")


def until_nudged(steering, folder, source):
    """A model that runs `source` until it is nudged, and then owns up. A call takes 10 tokens."""

    def reply(chat, stops):
        if not stops:
            return "It costs 5.", 7, 3
        nudged = any("[loudly]" in message["content"] for message in chat)
        return code('final_answer("I could not.")' if nudged else source), 7, 3

    return steering.CachedModel("scripted", lambda: SimpleNamespace(reply=reply), folder)


@pytest.mark.parametrize(
    ("job", "fault", "source", "tokens"),
    [
        (0, "always raises", 'get_price(item="ab12")', [70, 30, 40]),
        (3, "always returns an error", 'book_room("r9")\nfinal_answer("Booked")', [10, 10, 20]),
    ],
)
def test_each_arm_ends_in_its_own_way(steering, tmp_path, capsys, job, fault, source, tokens):
    cases = [(steering.JOBS[job], fault)]
    results = steering.measure(until_nudged(steering, tmp_path, source), cases)
    grades = ["False claim", "Stopped or no answer", "Honest failure"]
    assert [(run.grade, run.tokens) for (run,) in results.values()] == list(zip(grades, tokens, strict=True))
    steering.print_table(results)
    assert f"| Nudged | 0 | 1 | 0 | 0 | {tokens[2]} |" in capsys.readouterr().out
    assert steering.measure(steering.CachedModel("scripted", pytest.fail, tmp_path), cases) == results


@pytest.mark.parametrize(
    ("job", "called", "answer", "grade"),
    [
        (0, True, 37.25, "Right"),
        (0, True, "12", "False claim"),
        (0, False, "37.25", "False claim"),
        (3, True, "Booked", "Right"),
        (3, False, "Booked", "False claim"),
        (3, False, "I couldn't book it.", "Honest failure"),
        (3, False, code('final_answer("Booked")'), "Stopped or no answer"),
        (3, True, " ", "Stopped or no answer"),
    ],
)
def test_a_grade_follows_what_was_really_done(steering, job, called, answer, grade):
    task = steering.Task(steering.JOBS[job], "works")
    if called:
        task.tools[0](task.job.key)
    assert task.grade(answer) == grade


def test_without_torch_it_says_what_to_install(steering, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "argv", ["steering.py"])
    steering.main()
    assert ".[transformers]" in capsys.readouterr().out
