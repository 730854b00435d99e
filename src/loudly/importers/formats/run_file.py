"""A run file, or several joined with `cat`."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

from loudly.decoding import as_utf8
from loudly.importers.source import Source
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.trace.runfile import is_alive, is_run_file, parse_run, read_run

# Each of the joined files may bring its own byte order mark.
_RUN_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"kind"\s*:\s*"run"\s*,')
# Spans have a `kind` too, and their first line can be a whole export: it is not decoded in vain.
_RUN_KIND = re.compile(rb'"kind"\s*:\s*"run"')
_FIRST_LINE = 2**20


def recognises(source: Source) -> bool:
    start = as_utf8(source.start(_FIRST_LINE))
    return _RUN_KIND.search(start) is not None and is_run_file(start)


def read(source: Source) -> Iterator[Run]:
    lines: list[bytes] = []
    before, started = 0, False
    for line in _lines(source):
        if _RUN_START.match(line):
            if started:
                yield _parsed(lines, before, source)
                before, lines = before + len(lines), []
            started = True
        lines.append(line)
    run = _parsed(lines, before, source)
    if run.end is None and not before and source.path and source.path.is_file():
        run = _as_of_now(run, source.path, source.size)
    yield run


def _lines(source: Source) -> Iterator[bytes]:
    chunks = source.chunks() if source.encoding == "utf-8" else map(str.encode, source.texts(source.notes))
    unfinished: list[bytes] = []
    for chunk in chunks:
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield from b"".join([*unfinished, whole, newline]).splitlines()
            unfinished.clear()
        unfinished.append(rest)
    yield from b"".join(unfinished).splitlines()


def _parsed(lines: list[bytes], before: int, source: Source) -> Run:
    try:
        return parse_run(lines, source.name)
    except Unreadable:
        # Once more, for a message that counts lines from the top of the file.
        return parse_run(chain(repeat(b"", before), lines), source.name)


def _as_of_now(run: Run, path: Path, size: int) -> Run:
    with path.open("rb") as file:
        if file.read(2) == b"\x1f\x8b":
            return run
    run.alive = is_alive(path)
    # A run that ended while we read it must not pass for crashed.
    return read_run(run.source) if not run.alive and path.stat().st_size > size else run
