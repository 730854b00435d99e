"""The walk-through of `loudly review`, in a process that has a real terminal."""

import os
import select
import shlex
import subprocess
import sys

import pytest
from review_project import MUNGED, OPT_IN, make_project, script, written

from loudly.cli.main import main

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no pty")

# Only a process's controlling terminal turns Ctrl-C into a signal.
_START = """
import os, signal, sys
os.login_tty(0)
signal.signal(signal.SIGINT, signal.default_int_handler)
from loudly.cli.main import main
sys.exit(main())
"""
TURN = "q: quit > "


class Terminal:
    def __init__(self, *flags):
        self.keys, theirs = os.openpty()
        command = [sys.executable, "-c", _START, "review", *flags]
        env = os.environ | {"NO_COLOR": "1"}
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)

    def read(self, until=None):
        """What the screen gains up to this prompt, or to the end."""
        screen = b""
        while until is None or not screen.endswith(until.encode()):
            assert select.select([self.keys], [], [], 60)[0], screen.decode()
            try:
                more = os.read(self.keys, 65536)
            except OSError:
                more = b""
            if not more:
                assert until is None, screen.decode()
                break
            screen += more
        return screen.decode()

    def type(self, keys, until=TURN):
        os.write(self.keys, keys.encode())
        return self.read(until)


@pytest.fixture
def terminal(monkeypatch):
    make_project(monkeypatch)
    opened = []

    def start(*flags):
        opened.append(Terminal("--author", "A Reviewer", *flags))
        return opened[-1]

    yield start
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.keys)


def test_the_wrong_sum_fails_on_the_answer(terminal):
    screen = terminal(*OPT_IN)
    first = screen.read(TURN)
    assert "Wrong answer" in first
    assert "10.5" in first
    assert '2 | cost = get_price("pear")' in first
    assert "no finding here" in screen.type("f\n")
    screen.type("t\n", "note > ")
    screen.type("the apple's price is overwritten\n")
    assert "the whole run" in screen.type("\n")
    assert "your note: the apple's price is overwritten" in screen.type("b\n")
    screen.type("\n")
    screen.type("\n", "quit) > ")
    screen.type("\n", "quit) > ")
    screen.type("wrong\n", "none) > ")
    screen.type("Offer a tool that prices a basket.\n", None)
    assert screen.process.wait() == 1
    for words in ("price is overwritten", "prices a basket", "A Reviewer", "wrong", "4.5"):
        assert words in written()


def test_findings_stand_beside_the_code_and_can_be_called_false_alarms(terminal):
    script(MUNGED)
    main(["review", "--verdict", "compensated", "--lesson", "Return a number.", "--author", "Me", *OPT_IN])
    earlier = written()
    screen = terminal("--trace", "last")
    first = screen.read(TURN)
    assert "Return a number." in first
    assert "by compensation" in first
    assert "[finding 1] output-munging" in first
    assert "^^^" in first
    assert "is a false alarm" in screen.type("f\n")
    assert "stands" in screen.type("f\n")
    screen.type("f 1\n")
    assert "was not kept" in screen.type("back to the drawing board\n")
    assert "step 2 of 2" in screen.type("\n")
    assert "[finding 1, a false alarm]" in screen.type("b\n")
    assert "--false-alarm 1" in screen.type("q\n", None)
    assert written() == earlier


@pytest.mark.parametrize(
    ("keys", "prompt"), [("t\n", "note > "), ("\n\n", "quit) > "), ("\n\nwrong\n", "none) > ")]
)
def test_ctrl_c_at_any_prompt_hands_back_all_that_was_said(terminal, keys, prompt):
    assert main(["review", "--run", *OPT_IN]) == 1
    screen = terminal("--trace", "last", "--from", "loudly")
    screen.read(TURN)
    screen.type("t short\n")
    screen.type(keys, prompt)
    last = screen.type("half a thou\x03", None)
    assert (screen.process.wait(), written()) == (130, "")
    assert "--from loudly --note 1=short" in last
    assert ("--verdict=wrong" in last) == ("wrong" in keys)


@pytest.mark.parametrize(("keys", "status"), [("\x03", 130), ("\x04", 2), ("q\n", 2)])
def test_leaving_records_nothing_and_hands_the_notes_back(terminal, keys, status):
    assert main(["review", "--run", *OPT_IN]) == 1
    screen = terminal("--trace", "last")
    screen.read(TURN)
    screen.type("t it's $5 short\n")
    last = screen.type(keys, None)
    assert screen.process.wait() == status
    assert "No review was recorded" in last
    assert not written()
    assert main(["review", "--due"]) == 1

    command = next(line for line in last.splitlines() if line.strip().startswith("loudly review"))
    assert main([*shlex.split(command)[1:], "--verdict", "wrong"]) == 1
    assert "it's $5 short" in written()
