"""Reads and checks run files for the index, on all cores when there are many.

Workers are plain subprocesses: `multiprocessing` would fork a threaded server, or run a user's script anew.
"""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Literal

import msgspec

from loudly.pool import cores
from loudly.rules.checker import check_run
from loudly.store import files
from loudly.store.fingerprint import fingerprint
from loudly.store.keys import storable
from loudly.store.rows import Rows, rows_of
from loudly.trace.errors import Unreadable

# Fewer files than this are done before a worker has started.
MIN_FOR_WORKERS = 400
_MAX_BATCH = 2000
_OPEN_FOR_SECONDS = 24 * 3600


class Scanned(msgspec.Struct, array_like=True):
    id: str
    stamp: str
    modified: float
    # Why the file may change while its folder does not. `open`: it has no end and no lock, yet is recent,
    # like one that is being copied in, or recorded on a file system without locks.
    watch: Literal["", "alive", "open", "damaged"] = ""
    rows: Rows | None = None
    fault: str | None = None

    @property
    def time(self) -> float:
        return self.modified if self.rows is None or self.rows.started is None else self.rows.started


def stamp(file: Path | os.DirEntry[str]) -> str:
    try:
        status = file.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_recent(modified: float) -> bool:
    return time.time() - modified < _OPEN_FOR_SECONDS


def scan(runs: Path, ids: list[str]) -> Iterator[list[Scanned]]:
    """In batches, of which only a few are held at a time."""
    workers = min(cores(), 2 * len(ids) // MIN_FOR_WORKERS)
    size = min(len(ids) // max(workers, 1) + 1, _MAX_BATCH)
    batches = (ids[start : start + size] for start in range(0, len(ids), size))
    if workers < 2:
        yield from (_scan_here(runs, batch) for batch in batches)
        return
    with ThreadPoolExecutor(workers) as threads:
        running: deque[_Worker] = deque()
        try:
            for batch in islice(batches, workers):
                running.append(_Worker(runs, batch, threads))
            while running:
                done = running[0].result()
                running.popleft()
                if following := next(batches, None):
                    running.append(_Worker(runs, following, threads))
                yield done
        finally:
            for worker in running:
                worker.kill()


class _Worker:
    """A process for one batch. If it gives no answer, this process does its work."""

    def __init__(self, runs: Path, ids: list[str], threads: ThreadPoolExecutor) -> None:
        self._runs, self._ids = runs, ids
        self._process: subprocess.Popen[bytes] | None = None
        command = [sys.executable, "-P", "-m", __name__, str(runs), fingerprint()]
        with suppress(OSError):
            self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            self._output = threads.submit(self._process.communicate, msgspec.json.encode(ids))

    def result(self) -> list[Scanned]:
        if self._process:
            with suppress(OSError, ValueError):
                return msgspec.json.decode(self._output.result()[0], type=list[Scanned])
        return _scan_here(self._runs, self._ids)

    def kill(self) -> None:
        if self._process:
            self._process.kill()


def _scan_here(runs: Path, ids: list[str]) -> list[Scanned]:
    return [_scan_file(runs / f"{run_id}{files.SUFFIX}", run_id) for run_id in ids]


def _scan_file(path: Path, run_id: str) -> Scanned:
    # Stamped first, so that a file that grows while it is read is read again.
    scanned = Scanned(run_id, stamp(path), 0.0)
    try:
        scanned.modified = path.stat().st_mtime
        run = files.read(path)
    except (Unreadable, OSError) as error:
        reason = error.reason if isinstance(error, Unreadable) else error.strerror or str(error)
        scanned.watch, scanned.fault = "damaged", storable(reason)
        return scanned
    scanned.rows = rows_of(run, replace(check_run(run), id=run_id))
    if run.alive:
        scanned.watch = "alive"
    elif run.end is None and run.start.origin == "loudly" and is_recent(scanned.modified):
        scanned.watch = "open"
    return scanned


# A worker that lacks some rule of its parent's says nothing, and the parent does the work.
if __name__ == "__main__" and sys.argv[2] == fingerprint():
    wanted = msgspec.json.decode(sys.stdin.buffer.read(), type=list[str])
    sys.stdout.buffer.write(msgspec.json.encode(_scan_here(Path(sys.argv[1]), wanted)))
