"""Reads and checks run files for the index, on all cores when there are many."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from loudly.pool import cores, ordered_map
from loudly.rules.stored_run import check_run
from loudly.store import run_files
from loudly.store.fingerprint import fingerprint
from loudly.store.keys import storable
from loudly.store.rows import Rows, rows_of
from loudly.trace.errors import Unreadable

# Fewer files than this are done before a worker has started.
MIN_FOR_WORKERS = 400
_MAX_BATCH = 500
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
    batches = [ids[start : start + size] for start in range(0, len(ids), size)]
    if workers < 2:
        yield from (_scan_here(runs, batch) for batch in batches)
        return
    work = partial(_scan_in_worker, runs, fingerprint())
    with closing(ordered_map(work, batches, lost=lambda _: None, may_fork=False)) as answers:
        for batch, answer in zip(batches, answers, strict=True):
            # Where a worker gave no answer, this process does its work.
            yield msgspec.json.decode(answer, type=list[Scanned]) if answer else _scan_here(runs, batch)


def _scan_in_worker(runs: Path, rules: str, ids: list[str]) -> bytes | None:
    """As JSON, which is quicker than a pickle. None from a worker that lacks some rule of its parent's."""
    return msgspec.json.encode(_scan_here(runs, ids)) if rules == fingerprint() else None


def _scan_here(runs: Path, ids: list[str]) -> list[Scanned]:
    return [_scan_file(runs / f"{run_id}{run_files.SUFFIX}", run_id) for run_id in ids]


def _scan_file(path: Path, run_id: str) -> Scanned:
    # Stamped first, so that a file that grows while it is read is read again.
    scanned = Scanned(run_id, stamp(path), 0.0)
    try:
        scanned.modified = path.stat().st_mtime
        run = run_files.read(path)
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
