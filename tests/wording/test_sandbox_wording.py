"""The readers of error messages, held against what the real sandbox says."""

import pytest

import loudly
from loudly.rules.analysis.failures import cause_of, remedy_for
from loudly.sandbox.errors import CodeError
from loudly.trace.events import StepError
from loudly.wording.errors import classify, diagnose

pytestmark = pytest.mark.usefixtures("confinable")


def failure(*steps):
    sandbox = loudly.Sandbox(max_seconds=0.3)
    try:
        for code in steps[:-1]:
            sandbox(code)
        with pytest.raises(CodeError) as caught:
            sandbox(steps[-1])
    finally:
        sandbox.cleanup()
    return caught.value


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\nx / 1\nx = 'a'\nx / 1", "TypeError: unsupported operand type(s) for /: 'str' and 'int'"),
        ("def f():\n    return {}['k']\nf()", "KeyError: 'k'"),
        ("next(iter([]))", "StopIteration"),
        ("prnt(1)", "NameError: name 'prnt' is not defined"),
        ("raise ValueError('a\\nb')", "ValueError: a b"),
        ("bytearray(10**13)", "MemoryError"),
        ("\nwhile True: pass", "TimeoutError: The step passed its time limit of 0.3 s."),
        ("x = = 1", "SyntaxError: invalid syntax"),
        ("\nimport subprocess", None),
    ],
)
def test_the_message_alone_gives_the_kind_the_line_and_the_cause(code, cause):
    error = failure(code)
    assert classify(str(error), "AgentExecutionError", code) == (error.kind, error.error_type, error.line)
    found = cause_of(StepError(message=str(error), hash="", **diagnose(str(error))))
    assert found == (cause or str(error).split("\n")[0].partition("due to: ")[2])


def test_the_line_is_one_of_the_step_that_failed():
    assert classify(str(failure("def f():\n    1 / 0", "\n\nf()"))) == ("runtime", "ZeroDivisionError", 3)


@pytest.mark.parametrize("raised", ["ZeroDivisionError", "NameError", "ModuleNotFoundError"])
def test_tools_are_not_blamed_for_what_they_cannot_cause(raised):
    assert "tool" not in remedy_for(StepError(message="", hash="", kind="runtime", type=raised))
