"""Ctrl-C, a closed pipe and a full stdout, in every command."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("sends POSIX signals", allow_module_level=True)

import review_project
from faults.store_trials import SAMPLES, Trial, count_moments, drafts, fill, loudly, moments, wait_for, whole

from loudly.checking import sources
from loudly.cli.main import COMMANDS
from loudly.store.folder import scanning

AGENT = ["--agent", "shop.py:build", *review_project.OPT_IN]
REVIEW = ["--verdict", "wrong", "--lesson", "Add up.", "--author", "Tester", *review_project.OPT_IN]
LONG = {
    "check": ["traces"],
    "import": ["traces"],
    "export": ["--output", "out/runs.json"],
    "prune": ["--older-than", "1d", "--yes"],
    "list": [],
    "trend": [],
    "tools": [],
    "fit": [],
    "publish": ["out"],
    "run": ["Add up.", *AGENT, "--tag", "env=prod", "--nudges", "1", "--on-stop", "answer"],
    "resume": ["last", *AGENT],
    "replay": ["last", *review_project.OPT_IN],
    "compare": ["shop.py:build", "shop.py:boxed", "--job", "total", "--times", "1", *review_project.OPT_IN],
    "review": ["total", *REVIEW],
    "fuzz": ["--programs", "3"],
    "demo": [],
}
WITH_A_SANDBOX = ("run", "resume", "replay", "compare", "review", "fuzz", "demo")
EVERY = LONG | {
    "export": [],
    "show": [],
    "diff": ["run0000", "run0001"],
    "rule": [],
    "doctor": [],
    "serve": ["--port", "0"],
    "--help": [],
}


@pytest.fixture
def project(name, monkeypatch, request):
    """Returns what puts the project back as it was before the command."""
    if name == "fuzz":
        request.getfixturevalue("confinable")
    review_project.make_project(monkeypatch)
    fill("traces", 4, job="other")
    for path in Path("traces").iterdir():
        path.write_text(path.read_text().replace("run00", "new00"))
    shutil.copytree(SAMPLES, "traces/samples")
    fill(".loudly/runs", 6)
    if name == "publish":
        loudly("review", *LONG["review"])
    if name in ("resume", "replay"):
        review_project.script(['get_price("pear")'] * 3)
        assert loudly("run", "Add up.", *AGENT).code == 1
        review_project.script(review_project.RIGHT)
    if name == "run":
        review_project.script(['get_price("pear")'])
    shutil.copytree(".loudly", "before", ignore=shutil.ignore_patterns("index"))

    def reset():
        for folder in (".loudly", "out"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree("before", ".loudly")
        Path("out").mkdir()

    reset()
    return reset


def with_workers():
    os.sched_getaffinity = lambda _: {0, 1}
    sources.WORTH_A_POOL, scanning.MIN_FOR_WORKERS = 0, 2


def test_no_command_is_left_out():
    assert {name for group in COMMANDS.values() for name in group} <= set(EVERY)


@pytest.mark.parametrize("name", LONG)
def test_ctrl_c(name, project):
    before = with_workers if name in ("check", "import", "list") else None
    chosen = moments(count_moments(name, *LONG[name], before=before), name)
    # Those that start sandboxes take long, so they get every second moment.
    for moment in chosen[::-2] if name in WITH_A_SANDBOX else chosen:
        project()
        trial = Trial(name, *LONG[name], at=moment, send=signal.SIGINT, before=before)
        ended = trial.end()
        if 0 < ended.moments < moment:
            continue
        assert ended.code == 130 and "Traceback" not in ended.err, f"at {moment}: {ended.err}"
        assert not drafts(".") and not list(trial.scratch.iterdir()), f"at {moment}"
        if name in ("import", "prune", "list", "trend", "tools", "fit"):
            whole()
        for exported in Path("out").glob("runs.json"):
            assert len(list(map(json.loads, exported.read_text().splitlines()))) == 6


@pytest.mark.parametrize("name", ["run"])
def test_ctrl_c_while_the_sandbox_is_busy(name, project):
    review_project.script(['get_price("pear")\nwhile True: pass'])
    trial = Trial("run", "Add up.", *AGENT)
    wait_for(lambda: any('"pear"}' in path.read_text() for path in Path(".loudly/runs").glob("*.jsonl")))
    os.killpg(trial.pid, signal.SIGINT)
    ended = trial.end()
    assert (ended.code, list(trial.scratch.iterdir())) == (130, []) and "Traceback" not in ended.err


def test_ctrl_c_ends_a_server_that_is_still_indexing():
    ids = fill(".loudly/runs", 40)
    ended = loudly("serve", "--port", "0", at=300, send=signal.SIGINT)
    assert ended.code == 0 and "Serving" in ended.out and "Traceback" not in ended.err
    assert whole() == ids


def close_pipe(*descriptors):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in descriptors:
        os.dup2(writer, descriptor)


def fill_up(*descriptors):
    for descriptor in descriptors:
        os.dup2(os.open("/dev/full", os.O_WRONLY), descriptor)


@pytest.mark.parametrize("name", EVERY)
def test_output_that_cannot_be_written(name, project):
    ended = loudly(name, *EVERY[name], before=partial(close_pipe, 1))
    assert ended.code == 141 and "Traceback" not in ended.err and "Broken pipe" not in ended.err, ended.err
    if Path("/dev/full").exists():
        project()
        ended = loudly(name, *EVERY[name], before=partial(fill_up, 1))
        assert ended.code == 2 and "Traceback" not in ended.err, ended.err
        assert ended.err.count("No space left on device") == 1


@pytest.mark.parametrize(
    ("redirection", "code"), [(">/dev/full 2>&1", 2), ("gone.json 2>/dev/full", 2), (">&-", 0)]
)
def test_the_exit_code_holds_where_nothing_can_be_said(redirection, code):
    if not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    fill(".loudly/runs", 1)
    assert (
        subprocess.run(["sh", "-c", f'"$0" -m loudly export {redirection}', sys.executable]).returncode
        == code
    )


def interrupt_each_new_process():
    with_workers()
    os.register_at_fork(after_in_child=lambda: os.killpg(0, signal.SIGINT))


def test_ctrl_c_as_a_worker_starts():
    fill("traces", 40)
    ended = loudly("check", "traces", before=interrupt_each_new_process)
    assert (ended.code, ended.err.strip()) == (130, "loudly: interrupted")


def test_an_interrupt_does_not_wait_for_the_workers_that_index():
    fill(".loudly/runs", 4)
    Path("python").write_text("#!/bin/sh\ncat >/dev/null; touch started; exec sleep 600\n")
    Path("python").chmod(0o700)

    def with_slow_workers():
        with_workers()
        sys.executable = str(Path("python").absolute())

    trial = Trial("list", before=with_slow_workers)
    wait_for(Path("started").exists)
    os.kill(trial.pid, signal.SIGINT)
    assert trial.end().code == 130
