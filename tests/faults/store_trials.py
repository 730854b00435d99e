"""Commands in real processes, which get a signal at a chosen moment, and the stores that they work on.

A moment is the return of a call that reaches a file or a database. FAULT_SEEDS=100 tries more of them.
"""

import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from receiving import in_inbox, post
from sample_runs import healthy, looping, save

from loudly.cli.main import COMMANDS, main
from loudly.receiver.wire import PROTOBUF
from loudly.render.otlp import to_otlp_protobuf
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.store.rows import meets

SAMPLES = Path(__file__).parents[1] / "importers" / "samples"
SEEDS = int(os.environ.get("FAULT_SEEDS", "2"))
_CALLS = {"open", "write", "writelines", "flush", "close", "replace", "unlink", "mkdir", "fork", "fork_exec"}
_CALLS |= {"execute", "executemany"}

for _module in (
    *(f"cli.{module}" for group in COMMANDS.values() for module, _ in group.values()),
    *("adapters.smolagents.launching", "adapters.smolagents.demo", "store.folder.index", "web.app"),
):
    import_module(f"loudly.{_module}")


class Ended(NamedTuple):
    code: int
    out: str
    err: str
    moments: int


def moments(total, seed):
    """Spread over the whole, but for its end: the count can differ a little from one process to the next."""
    pick = random.Random(seed).random
    return sorted({1 + int((part + pick()) / SEEDS * total * 0.95) for part in range(SEEDS)})


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Trial:
    """A command, or a function, in a session of its own. The signal goes to its group, as Ctrl-C does."""

    def __init__(self, *command, at=None, send=signal.SIGKILL, before=None):
        self._folder = Path(tempfile.mkdtemp(prefix="trial-", dir=Path.cwd()))
        self.scratch = self._folder / "tmp"
        self.scratch.mkdir()
        environment = {**os.environ, "TMPDIR": str(self.scratch), "TRIAL": str(self._folder)}
        # Forked, since the imports would take longer than all the rest.
        arguments = (command, environment, self._folder, at, send, before)
        self._process = multiprocessing.get_context("fork").Process(target=_perform, args=arguments)
        self._process.start()
        self.pid, self._is_interrupted = self._process.pid, False

    def said(self, stream):
        path = self._folder / stream
        return path.read_text() if path.exists() else ""

    def interrupt(self):
        """Once, since a second Ctrl-C cuts the cleaning up short."""
        if not self._is_interrupted:
            self._is_interrupted = True
            os.kill(self.pid, signal.SIGINT)

    def end(self):
        """Fails if it leaves a process behind."""
        try:
            self._process.join(60)
            assert self._process.exitcode is not None, "it hangs"
            wait_for(lambda: not self._living(), 20)
        finally:
            self.kill()
        return Ended(self._process.exitcode, self.said("out"), self.said("err"), int(self.said("count") or 0))

    def kill(self):
        self._process.kill()
        for pid in self._living():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _living(self):
        """Its descendants: in its session, or with its variable or scratch folder. Only Linux tells."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                state, _, _, session = (process / "stat").read_text().rpartition(")")[2].split()[:4]
                marked = os.fsencode(self._folder) in (process / "environ").read_bytes()
                if state != "Z" and (int(session) == self.pid or marked):
                    found.append(int(process.name))
        return found


def _perform(command, environment, folder, at, send, before):
    os.setsid()
    os.environ.update(environment)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), number)
    if before:
        before()
    # In place of pytest's.
    sys.stdin, sys.stdout, sys.stderr = open(os.devnull), open(1, "w"), open(2, "w", 1)  # noqa: PTH123, SIM115
    sys.unraisablehook, threading.excepthook = sys.__unraisablehook__, threading.__excepthook__
    logging.root.handlers.clear()
    count, pid = 0, os.getpid()

    def watch(frame, event, function):
        nonlocal count
        if event == "c_return":
            counts = function.__name__ in _CALLS and not isinstance(function.__self__, str)
        else:
            counts = event == "return" and frame.f_code.co_name == "execute"
        if counts and os.getpid() == pid:
            count += 1
            if count == at:
                # `kill -9` names one process, and the others must notice.
                os.kill(pid if send == signal.SIGKILL else 0, send)

    sys.setprofile(watch if at is not None else None)
    code = command[0](*command[1:]) if callable(command[0]) else main(list(map(str, command)))
    sys.setprofile(None)
    (folder / "count").write_text(str(count))
    sys.exit(code)


def loudly(*command, **options):
    return Trial(*command, **options).end()


@contextmanager
def serving(*arguments, **options):
    """Yields the trial of a server, with its `address`. Then stops it with Ctrl-C, unless that is done."""
    trial = Trial("serve", "--port", "0", *arguments, **options)
    try:
        wait_for(lambda: trial.said("out").endswith("/\n"))
        trial.address = trial.said("out").split()[-1]
        yield trial
        trial.interrupt()
        ended = trial.end()
    finally:
        trial.kill()
    assert ended.code == 0 and "Traceback" not in ended.err, ended.err


def count_moments(*command, **options):
    ended = loudly(*command, at=0, **options)
    assert ended.code in (0, 1), ended.err
    return ended.moments


def fill(folder, count=12, **start):
    """Every second run has a loop. Returns the ids."""
    start.setdefault("tags", {"env": "prod"})
    runs = [
        (healthy, looping)[number % 2](run_id=f"run{number:04}", time=1000.0 + number, **start)
        for number in range(count)
    ]
    for run in runs:
        save(run, Path(folder))
    return [run.id for run in runs]


def whole(location=None):
    """The ids, once every run has been read to its end, and the index agrees with what was read."""
    store = open_store(location)
    runs = list(map(store.read, store.ids()))
    assert all(run.end or run.start.origin != "loudly" for run in runs) and not store.damaged()
    for filter in (Filter(words="note"), Filter(words="test"), Filter(tags=(("env", "prod"),))):
        met = {run.id for run in runs if meets(filter, run, check_run(run))}
        assert {report.id for report in store.reports(filter)} == met
    loops = {run.id for run in runs if any(f.rule == "no-progress-loop" for f in check_run(run).findings)}
    assert {report.id for report in store.reports(Filter(rule="no-progress-loop"))} == loops
    assert store.count() == len(store.reports()) == len(runs)
    assert sum(row.runs for row in store.tallies(summed=True).runs) == len(runs)
    return [run.id for run in runs]


def send_run(server, run):
    body = to_otlp_protobuf(spans_of(run, check_run(run)), run.start.job)
    return post(server.address.rstrip("/"), body, PROTOBUF).status_code


def alerts_due(location=None):
    return len(in_inbox(open_store(location), "SELECT 1 FROM alerts WHERE due IS NOT NULL"))


def listed(ended):
    assert ended.code == 0, ended.err
    return sorted(run["id"] for run in json.loads(ended.out)["runs"])


def drafts(folder):
    return [
        path
        for pattern in ("*.part", ".loudly-*")
        for path in Path(folder).rglob(pattern)
        if path.name != ".loudly-site.json"
    ]
