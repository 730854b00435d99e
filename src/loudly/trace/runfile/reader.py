"""Run files and dump documents, read back into runs."""

import gc
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec

from loudly.decoding import as_utf8
from loudly.trace.errors import Unreadable
from loudly.trace.events import FORMAT_VERSION, AnyEvent, Event, RunStart
from loudly.trace.run import Run
from loudly.trace.runfile.liveness import is_alive
from loudly.trace.runfile.references import BadReference, Expander
from loudly.trace.upgrading import upgrade

_KINDS: dict[str, type[Event]] = {kind.__struct_config__.tag: kind for kind in get_args(AnyEvent)}
_OPENING = re.compile(rb'\{\s*"kind"\s*:\s*"run"\s*,')


def is_run_file(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a run file. They may end within its first line."""
    line = as_utf8(head).lstrip().partition(b"\n")[0]
    try:
        first = msgspec.json.decode(line)
    except (ValueError, RecursionError):
        return _OPENING.match(line) is not None
    return isinstance(first, dict) and first.get("kind") == "run" and "run_id" in first


def read_run(path: str | os.PathLike[str]) -> Run:
    source = os.fspath(path)
    # Asked first: a run that ends between the two looks must not pass for crashed.
    alive = is_alive(path)
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Unreadable(source, error.strerror or str(error)) from None
    with collector_paused():
        run = parse_run(as_utf8(data).splitlines(), source)
    run.alive = alive and run.end is None
    return run


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making many objects that all stay, which the garbage collector would walk again and again."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def parse_run(lines: Iterable[bytes], source: str = "") -> Run:
    reader = _Reader(source)
    events, decode = reader.events, _event_decoder().decode
    torn = 0
    for number, line in enumerate(lines, 1):
        # Most lines become an event in one pass. The long way follows references, and words each fault.
        # It takes every line that may have the key `defs` or `refs`, were it spelt with escapes.
        if events and not torn and line.find(b'efs"') < 0 and line.find(b"\\u00") < 0:
            try:
                event = decode(line)
            except (ValueError, RecursionError):
                pass
            else:
                if type(event) is not RunStart:
                    events.append(event)
                    continue
        if not line or line.isspace():
            continue
        if torn:
            raise Unreadable(source, f"line {torn} is not valid JSON")
        try:
            record = msgspec.json.decode(as_utf8(line))
        except RecursionError:
            raise Unreadable(source, f"line {number} is nested too deeply") from None
        except ValueError:
            torn = number
        else:
            reader.add(record, f"line {number}")
    if not reader.events:
        raise Unreadable(
            source, f"line {torn} is cut short or not valid JSON" if torn else "the file is empty"
        )
    run = reader.run()
    if torn:
        run.notes.append(f"the last line ({torn}) is incomplete and was left out")
    return run


@cache
def _event_decoder() -> "msgspec.json.Decoder[Event]":
    return msgspec.json.Decoder(AnyEvent)


def to_document(run: Run) -> dict[str, Any]:
    """The run as one JSON document, with every text written out in its place."""
    events = msgspec.json.decode(msgspec.json.encode(run.events))
    return {"job": run.start.job, "run_id": run.id, "events": events}


def from_document(document: Any, source: str = "") -> Run:
    records = document.get("events") if isinstance(document, dict) else None
    if not isinstance(records, list) or not records:
        raise Unreadable(source, "`events` must be a list with at least one event")
    reader = _Reader(source)
    for number, record in enumerate(records, 1):
        reader.add(record, f"event {number}")
    return reader.run()


class _Reader:
    def __init__(self, source: str) -> None:
        self.events: list[Event] = []
        self._source = source
        self._expander = Expander()
        self._skipped = 0

    def add(self, record: Any, place: str) -> None:
        kind = record.get("kind") if isinstance(record, dict) else None
        if not isinstance(kind, str):
            raise Unreadable(self._source, f"{place} is not an event: it has no `kind`")
        if not self.events:
            self._check_start(record, place)
        elif kind == "run":
            raise Unreadable(self._source, f"{place} starts a second run; keep one run in a file")
        try:
            record = self._expander.expand(record)
            if kind in _KINDS:
                self.events.append(msgspec.convert(record, _KINDS[kind]))
            else:
                self._skipped += 1
        except (msgspec.ValidationError, BadReference, UnicodeError) as error:
            raise Unreadable(self._source, f"{place} is not a valid `{kind}` event: {error}") from None

    def run(self) -> Run:
        upgrade(self.events)
        if self._skipped and isinstance(start := self.events[0], RunStart):
            start.lacks = tuple(dict.fromkeys((*start.lacks, "tool-calls", "actions")))
        notes = [f"left out {self._skipped} event(s) of a kind that this loudly does not know"]
        return Run(self.events, self._source, notes=notes if self._skipped else [])

    def _check_start(self, record: dict[str, Any], place: str) -> None:
        if _KINDS.get(record["kind"]) is not RunStart:
            raise Unreadable(self._source, f"{place} should be the `run` event that starts a run")
        version = record.get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise Unreadable(
                self._source,
                f"format version {version} is too new (this loudly reads {FORMAT_VERSION}); upgrade loudly",
            )
