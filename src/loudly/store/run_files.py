"""The run files of a folder store."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from loudly.store.keys import storable
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.trace.runfile import journal, parse_run, read_run
from loudly.trace.runfile.references import Compactor
from loudly.trace.runfile.writer import plain_line

SUFFIX = ".jsonl"
_PART = ".part"


class _Remarks(msgspec.Struct):
    """What an importer noted. It rides on the first line, so that the events stay as they were."""

    notes: list[str] = []


def listing(runs: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each run's id and file."""
    try:
        with os.scandir(runs) as entries:
            for entry in entries:
                if entry.name.endswith(SUFFIX) and not entry.name.startswith("."):
                    yield storable(entry.name.removesuffix(SUFFIX)), entry
    except FileNotFoundError:
        return
    except OSError as error:
        raise Unreadable(str(runs), error.strerror or str(error)) from None


def read(path: Path) -> Run:
    # Opening a named pipe would wait for ever.
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - calm about permissions
        raise Unreadable(str(path), "not a regular file")
    run = read_run(path)
    read_notes(run, path)
    return run


def read_notes(run: Run, path: Path) -> None:
    """Gives `run` what its importer noted."""
    with suppress(OSError), path.open("rb") as file:
        _add_notes(run, file.readline())


def parse(data: bytes, source: str) -> Run:
    """The reverse of `lines`."""
    found = data.splitlines()
    run = parse_run(found, source)
    _add_notes(run, found[0])
    return run


def _add_notes(run: Run, first_line: bytes) -> None:
    with suppress(ValueError, RecursionError):
        noted = msgspec.json.decode(first_line, type=_Remarks).notes
        run.notes = list(dict.fromkeys(noted + run.notes))


def write(run: Run, path: Path) -> None:
    """A reader sees the whole file or none of it. The caller holds the folder's lock."""
    # Named after the run, so that writing it again clears away what a killed process left.
    part = path.with_name(f".{path.stem}{_PART}")
    try:
        with journal.noting(path):
            part.unlink(missing_ok=True)
            part.touch(0o600, exist_ok=False)
        with part.open("wb") as file:
            file.writelines(lines(run))
        with journal.noting(path):
            part.replace(path)
    except BaseException:
        with suppress(OSError):
            part.unlink()
        raise


def unfinished(runs: Path) -> list[Path]:
    """The files that `write` is still writing, or was when its process was killed."""
    return list(runs.glob(f".*{_PART}"))


def lines(run: Run) -> Iterator[bytes]:
    compactor = Compactor()
    for event in run.events:
        try:
            line = compactor.line(event)
        except (ValueError, TypeError, OverflowError, RecursionError):
            compactor.forget()
            line = plain_line(event)
        if event is run.start and run.notes:
            notes = msgspec.json.encode([storable(note) for note in run.notes])
            line = line.rstrip().removesuffix(b"}") + b',"notes":' + notes + b"}\n"
        yield line
