import json
import marshal
import subprocess
import urllib.error

import pytest

from loudly.sandbox.tool_errors import describe_exception, rebuild_exception
from loudly.sandbox.worker.interpreter import Interpreter


def carried(error):
    return rebuild_exception(marshal.loads(marshal.dumps(describe_exception(error))))


@pytest.mark.parametrize(
    "error",
    [
        KeyError("k"),
        ValueError(),
        ValueError(1, ("a", b"b")),
        FileNotFoundError(2, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        json.JSONDecodeError("Expecting value", "x", 0),
        subprocess.CalledProcessError(2, ["ls"]),
        urllib.error.HTTPError("page", 404, "Not Found", None, None),
        SyntaxError("bad", ("f.py", 1, 1, "x")),
        StopIteration(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_a_standard_exception_stays_what_it_was(error):
    rebuilt = carried(error)
    assert isinstance(rebuilt, type(error))
    assert (type(rebuilt).__name__, str(rebuilt), rebuilt.args) == (
        type(error).__name__,
        str(error),
        error.args,
    )
    for name in ("errno", "filename", "code", "returncode", "pos"):
        assert getattr(rebuilt, name, None) == getattr(error, name, None)


def test_a_group_keeps_its_members():
    rebuilt = carried(ExceptionGroup("both", [KeyError("k"), ValueError("v")]))
    assert [repr(member) for member in rebuilt.exceptions] == ["KeyError('k')", "ValueError('v')"]


def test_an_argument_that_cannot_cross_keeps_the_text():
    error = KeyError(object())
    assert str(carried(error)) == str(error)


@pytest.mark.parametrize("caught", ["OverQuota", "ShopError", "LookupError", "(ValueError, OverQuota)"])
def test_a_tools_own_class_can_be_caught_by_name(caught):
    class ShopError(LookupError):
        pass

    class OverQuota(ShopError):
        def __init__(self, *, left):
            self.left = left

        def __str__(self):
            return f"{self.left} left"

    def call_tool(name, args, kwargs):
        raise carried(OverQuota(left=2))

    interpreter = Interpreter([], call_tool)
    interpreter.set_tools(["buy"])
    outcome = interpreter.run(f"try: buy()\nexcept {caught} as e: type(e).__name__, str(e), e.left")
    assert outcome.value == ("OverQuota", "2 left", 2)
