"""Ctrl-C and `kill -9` as a review at a terminal is saved."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("sends POSIX signals", allow_module_level=True)

from faults.store_trials import count_moments, drafts, loudly
from review_project import TASK, table
from sample_runs import healthy, save

from loudly.cli.main import main
from loudly.cli.review import person
from loudly.studies import writeups

# From the question for the lesson to the command's last words.
LAST_MOMENTS = 20


def review():
    keys, terminal = os.openpty()
    os.write(keys, b"t the sum is dropped\n" + b"\n" * 5 + b"wrong\nAdd both.\n")
    # A trial's stderr is a file.
    sys.stdin, person.at_terminal = os.fdopen(terminal), lambda: True
    return main(["review", "--trace", "traces", "--author", "Tester"])


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_review_is_saved_whole_or_not_at_all(sent):
    Path("loudly.toml").write_text(table())
    save(healthy(task=TASK), Path("traces"))
    total, counts = count_moments(review), set()
    [whole] = writeups.load_all().writeups
    assert "the sum is dropped" in whole.body and "Add both." in whole.body
    for moment in range(total - LAST_MOMENTS, total + 1):
        shutil.rmtree("reviews", ignore_errors=True)
        ended = loudly(review, at=moment, send=sent)
        saved, broken = writeups.load_all()
        assert not broken and [each.body for each in saved] in ([], [whole.body]), f"at {moment}"
        counts.add(len(saved))
        if sent == signal.SIGINT:
            assert saved or "--note '1=the sum is dropped'" in ended.err, f"at {moment}: {ended.err}"
            assert not drafts(".") and "Traceback" not in ended.err, f"at {moment}: {ended.err}"
    assert counts == {0, 1}
