"""A list of the run files that loudly itself added or removed, so that a reader need not look at the rest.

A line holds a run's id and its folder's stamp before and after the change. Where those stamps leave a gap,
something else changed the folder. So the journal is only a short cut: losing any of it costs a full scan.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

MAX_BYTES = 4_000_000

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


def folder_stamp(runs: Path) -> str | None:
    """None where the file system keeps whole seconds, in which much can happen."""
    try:
        status = runs.stat()
    except (OSError, ValueError):
        return None
    return stamp_of(status) if status.st_mtime_ns % 10**9 else None


def stamp_of(folder: os.stat_result) -> str:
    return f"{folder.st_ino} {folder.st_mtime_ns} {folder.st_ctime_ns}"


@contextmanager
def noting(file: Path) -> Iterator[None]:
    """Goes around the one call that makes, replaces or removes a run file."""
    runs = file.parent
    try:
        before = stamp_of(runs.stat())
    except OSError:
        before = ""
    yield
    if (after := folder_stamp(runs)) is None:
        return
    with suppress(OSError, ValueError):
        # Readers make the journal. Until there is an index, it would be of no use.
        descriptor = os.open(_path(runs), _APPEND)
        try:
            if os.fstat(descriptor).st_size < MAX_BYTES:
                os.write(descriptor, msgspec.json.encode((before, after, file.stem)) + b"\n")
        finally:
            os.close(descriptor)


def size(runs: Path) -> int:
    try:
        return _path(runs).stat().st_size
    except OSError:
        return 0


def restart(runs: Path) -> None:
    with suppress(OSError):
        os.close(os.open(_path(runs), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


def changes(runs: Path, offset: int, since: str, now: str) -> tuple[set[str], int] | None:
    """The ids after `offset`, and the next offset. None unless they lead from one stamp to the other."""
    try:
        with _path(runs).open("rb") as file:
            file.seek(offset)
            data = file.read()
        entries = msgspec.json.Decoder(tuple[str, str, str]).decode_lines(data)
    except (OSError, ValueError):
        return None
    reached = {since}
    for before, after, _ in entries:
        if before in reached:
            reached.add(after)
    if not data or now not in reached:
        return None
    return {run_id for _, _, run_id in entries}, offset + len(data)


def _path(runs: Path) -> Path:
    return runs.parent / "index" / "journal"
