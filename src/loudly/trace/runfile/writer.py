"""Writes a run file, and carries on in memory when the disk will not have it."""

import copy
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from loudly.trace.errors import Unreadable
from loudly.trace.events import AgentStop, Answer, Event, Note, Nudge, RunEnd, RunStart, Trip
from loudly.trace.runfile.appending import Appender
from loudly.trace.runfile.reader import parse_run
from loudly.trace.runfile.references import Compactor
from loudly.values.tags import SURROGATE

MAX_KEPT_BYTES = 32_000_000

_ESSENTIAL = frozenset({RunStart, Answer, Nudge, AgentStop, Trip, RunEnd})
_FREE_FORM = ("variables", "tools", "report", "requests", "arguments", "result", "data", "value")


def new_run_id() -> str:
    return os.urandom(16).hex()


class RunWriter:
    """Appends events to a new file at `<store>/runs/<id>.jsonl`. Never raises. The caller holds the lock."""

    def __init__(self, path: str | os.PathLike[str], warn: Callable[[str], None]) -> None:
        self.path = Path(path)
        with suppress(OSError):
            self.path = self.path.absolute()
        self.failed = False
        self._warn = warn
        self._compactor = Compactor()
        self._file = Appender(self.path)
        # Events that neither the file nor its backlog had room for.
        self._dropped = 0
        # The latest event of each kind that a verdict needs, for when the others are lost.
        self._essentials: dict[type[Event], Event] = {}

    def append(self, event: Event) -> None:
        if type(event) in _ESSENTIAL:
            self._essentials[type(event)] = event
        if self._dropped:
            self._dropped += 1
            return
        try:
            line = self._compactor.line(event)
        except Exception:
            self._compactor.forget()
            line = plain_line(event)
        backlog = self._file.backlog
        if backlog and len(backlog) + len(line) > MAX_KEPT_BYTES:
            self._dropped = 1
            self._compactor.forget()
            return
        try:
            self._file.add(line)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            self._fail(f"cannot write {self.path}: {cause}. The run goes on, with its tripwires armed")

    def events(self) -> list[Event]:
        """The run so far. If some of it is lost, a note named `events-lost` stands in the gap."""
        try:
            data = self._file.read() + self._file.backlog
            events = parse_run(data.splitlines()).events if data else []
            if not self._dropped:
                return events
        except (OSError, Unreadable):
            events = []
        essentials = [event for kept in self._essentials.values() for event in _read_back(kept)]
        if not events:
            events, essentials = essentials[:1], essentials[1:]
        return [*events, Note(name="events-lost"), *(event for event in essentials if event not in events)]

    def close(self) -> None:
        with suppress(OSError):
            if self._file.rescue_if_deleted():
                self._fail(f"{self.path} was deleted during the run, so the store has no record of it")
        with suppress(OSError, ValueError):
            self._file.catch_up()
        if self._file.backlog or self._dropped:
            with suppress(OSError):
                self._admit_loss()
        self._file.let_go()
        self._compactor.forget()

    def _admit_loss(self) -> None:
        """Ends the file with how much it lacks, and how the run ended."""
        end = self._essentials.get(RunEnd)

        def tail(lost: int) -> bytes:
            note = plain_line(Note(name="events-lost", data={"events": lost}))
            return note + (plain_line(end) if end else b"")

        self._file.make_room(len(tail(sys.maxsize)))
        ending = tail(self._file.backlog.count(b"\n") + self._dropped - (end is not None))
        try:
            self._file.end_with(ending)
        except OSError:
            start = self._essentials.get(RunStart)
            if type(start) is RunStart and type(end) is RunEnd and end.outcome == "stopped":
                # Only the first line fits. Its task and tools give way, or the run would pass `check`.
                self._file.rewrite(plain_line(replace(start, task="", tools=[], variables={})) + ending)

    def _fail(self, message: str) -> None:
        if not self.failed:
            self.failed = True
            with suppress(Exception):
                self._warn(message)


def plain_line(event: Event) -> bytes:
    """For an event that strict JSON cannot hold: lone surrogates are replaced, and stray objects left out."""
    try:
        text = json.dumps(msgspec.to_builtins(event), ensure_ascii=False, allow_nan=False)
    except Exception:
        text = _bare_json(event)
    return re.sub(SURROGATE, "\ufffd", text).encode() + b"\n"


def _bare_json(event: Event) -> str:
    try:
        bare = copy.copy(event)
        for field in _FREE_FORM:
            if hasattr(bare, field):
                setattr(bare, field, None)
        record = {key: value for key, value in msgspec.to_builtins(bare).items() if value is not None}
        return json.dumps({**record, "marks": ["omitted"]}, ensure_ascii=False, allow_nan=False)
    except Exception:
        return '{"kind":"note","name":"events-lost"}'


def _read_back(event: Event) -> list[Event]:
    try:
        return [msgspec.json.decode(plain_line(event), type=type(event))]
    except ValueError:
        return []
