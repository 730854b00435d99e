"""Errors that smolagents words in its own way, against what Python raises."""

import pytest

from loudly.adapters.smolagents.replay.compare import prints_in, same_error
from loudly.trace.events import StepError
from loudly.wording.errors import diagnose

OLD = "Code execution failed at line 'x' because of the following error:\n"
NEW = "Code execution failed at line 'x' due to: "


def error(message):
    return StepError(message=message, hash="", **diagnose(message))


@pytest.mark.parametrize("opening", [OLD, f"Code execution failed: 0\n1\n{OLD}", f"{NEW}InterpreterError: "])
@pytest.mark.parametrize(
    ("words", "right", "wrong"),
    [
        ("Index 3 out of bounds for list of length 3", "IndexError", "KeyError"),
        ("Index -9 out of bounds for string of length 2", "IndexError", "TypeError"),
        ("Could not index {} with 'a'.", "KeyError", "NameError"),
        ("Could not index {} with 'a': KeyError: 'a'", "KeyError", "IndexError"),
        ("The variable `x` is not defined.", "NameError", "IndexError"),
        ("Object 3 has no attribute x", "AttributeError", "NameError"),
        ("Cannot unpack tuple of wrong size", "ValueError", "KeyError"),
    ],
)
def test_stock_words_match_only_the_type_that_they_mean(opening, words, right, wrong):
    recorded = error(opening + words)
    assert same_error(recorded, error(f"{NEW}{right}: other words"), same_executor=False)
    assert not same_error(recorded, error(f"{NEW}{wrong}: other words"), same_executor=False)


def test_an_error_without_a_type_is_compared_by_its_message():
    recorded = error(f"{OLD}division by zero")
    assert same_error(recorded, error(f"{NEW}ZeroDivisionError: division by zero"), same_executor=False)
    assert not same_error(recorded, error(f"{NEW}IndexError: out of range"), same_executor=False)


def test_prints_are_taken_out_of_an_early_error():
    assert prints_in(error(f"Code execution failed: 0\n1\n{OLD}boom")) == "0\n1"
    assert prints_in(error(f"{NEW}ValueError: boom")) == ""
