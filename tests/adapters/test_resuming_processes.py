"""Every way of breaking off, resumed in another process. RESUME_EVERY_CASE=1 runs the whole product."""

import multiprocessing
import os
from itertools import product
from pathlib import Path

import pytest
import resumed_job

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs kill -9")

_WAYS = ["budget", "kill-in-tool", "kill-in-model", "loop", "seconds"]
# For each way, half of the cases still hold every pair of choices.
_CASES = [
    (how, *choices)
    for how, *choices in product(_WAYS, *[(False, True)] * 3)
    if os.environ.get("RESUME_EVERY_CASE") or (all(choices) if how == "seconds" else sum(choices) % 2)
]


def exit_code_of(function, *arguments):
    # The server imports smolagents once, and never sees a run.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "smolagents", "loudly.adapters.smolagents.resume.resuming"])
    process = context.Process(target=function, args=(Path.cwd(), *arguments))
    process.start()
    process.join(40)
    process.kill()
    return process.exitcode


@pytest.mark.parametrize(("how", "sandbox", "managed", "by_command"), _CASES)
def test_a_new_process_finishes_the_job_and_repeats_nothing(how, sandbox, managed, by_command, request):
    if sandbox:
        request.getfixturevalue("confinable")
    if managed:
        Path("managed").touch()
    assert exit_code_of(resumed_job.break_off, how, sandbox) == (-9 if how.startswith("kill") else 3)
    assert exit_code_of(resumed_job.go_on, sandbox, by_command) == 0
    assert "got 42" in Path("answer").read_text()
    doubted = {"kill-in-tool": ["die"], "seconds": ["hang"]}.get(how, [])
    effects = ["21", "a", *doubted, "c"]
    assert Path("effects").read_text().split() == (["m", *effects, "n"] if managed else effects)
    assert Path("asked").read_text().split() == ["manager"] * managed + ["first", "second", "last"]
    shown = Path("shown").read_text()
    assert "def double" in shown
    assert ("is in doubt" in shown) == bool(doubted)
    assert ("no-progress-loop" in shown) == (how == "loop")
