import json
import subprocess
import sys

import pytest
from conversations import booking
from hypothesis import given
from hypothesis import strategies as st
from story import Story

from loudly.cli.main import main
from loudly.render.indenting import indented, indented_value
from loudly.render.step import format_step
from loudly.rules.stored_run import check_run
from loudly.values import encode

PAD = "x" * 90


def test_a_step_opens_with_the_message_it_answers_and_shows_its_result_once():
    run = booking()
    first, second, last = (format_step(run, check_run(run), number) for number in run.steps)
    assert "user:" not in first
    assert second.index("Seat 4A") < second.index("book(") < second.index('\n      "price": 5')
    assert second.count("price") == 1
    assert last.index("It is booked.") < last.index("Thank you.")


def test_an_output_that_says_more_than_the_results_stays():
    run = Story().step("f()").call("f", "7").end("7 and more").build.finish()
    assert "7 and more" in format_step(run, check_run(run), 1)


def test_indenting_keeps_numbers_and_repeated_keys_as_written():
    text = f'{{"a": 1.10, "a": 1e999, "b": 123456789012345678901234567890, "c": "{PAD}"}}'
    assert "\n" in indented(text)
    assert "".join(indented(text).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2]",
        f"[INFO] a, {PAD}",
        f'{{"cut": "{PAD}',
        f'["\ud800{PAD}"]',
        "[" * 500 + "]" * 500,
        "[" * 10**5,
    ],
    ids=["short", "log", "cut", "surrogate", "deep", "deeper"],
)
def test_other_text_is_left_alone(text):
    assert indented(text) == text


@given(st.recursive(st.none() | st.integers(-9, 9) | st.text('aé\n"{'), st.lists, max_leaves=9))
def test_a_long_plain_value_is_indented_json(value):
    shown = indented_value(encode({PAD: value}))
    assert shown.startswith("{\n")
    assert json.loads(shown) == {PAD: value}


def test_a_value_that_json_cannot_hold_is_shown_as_python():
    assert indented_value(encode([PAD, (1, 2)])) == repr([PAD, (1, 2)])


@pytest.mark.parametrize("limit", ["2000", "210"])
def test_the_evidence_of_a_crash_names_the_task_and_the_call_in_doubt(limit, capsys):
    script = """
import os, loudly
trace = loudly.AgentTrace("job", task="Refund order 17.")
def refund(order): os._exit(0)
trace.log("model", tokens=5)
trace.tool(refund)(17)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert main(["show", "--format", "evidence", "--max-tokens", limit]) == 0
    text = capsys.readouterr().out
    assert "In doubt (step 1): refund(order=17) has no result" in text
    assert "task: Refund order 17." in text
