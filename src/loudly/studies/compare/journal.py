"""Which trials of an experiment are done, on disk, so that the same command goes on where it was."""

import hashlib
import os
import secrets
from collections import Counter
from pathlib import Path
from typing import Literal, Self

import msgspec

from loudly import settings
from loudly.trace.runfile import liveness


class Slot(msgspec.Struct, frozen=True, array_like=True):
    """One trial's place in the experiment. All count from 0."""

    round: int
    task: int
    arm: int


class Entry(msgspec.Struct, omit_defaults=True):
    experiment: str
    kind: Literal["begun", "interrupted", "done"]
    slot: Slot
    run_id: str = ""
    right: bool | None = None


class Journal:
    """Holds a lock while it is open. It keeps ids and verdicts, and none of the tasks' text."""

    def __init__(self, design: str, *, fresh: bool = False) -> None:
        """`design` is all that makes two experiments the same one."""
        store = settings.store_folder()
        key = hashlib.sha256(design.encode(errors="backslashreplace")).hexdigest()[:16]
        self.path: Path = store / "compare" / f"{key}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if liveness.is_alive(self.path):
            raise settings.SettingsError("another process is running this same experiment")
        self._file = self.path.open("a+b")
        liveness.hold(self._file.fileno())
        if fresh:
            self._file.truncate(0)
        self.id = secrets.token_hex(3)
        self.done: dict[Slot, Entry] = {}
        # How often the process ended in a trial without a word.
        self.deaths: Counter[Slot] = Counter()
        self._load()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(
        self,
        kind: Literal["begun", "interrupted", "done"],
        slot: Slot,
        run_id: str = "",
        right: bool | None = None,
    ) -> None:
        entry = Entry(self.id, kind, slot, run_id, right)
        # The line end comes first, so that a torn line cannot spoil the next.
        self._file.write(b"\n" + msgspec.json.encode(entry))
        self._file.flush()
        os.fsync(self._file.fileno())
        self._see(entry)

    def discard(self) -> None:
        """The experiment is over, and the same command starts a new one."""
        self._file.close()
        self.path.unlink(missing_ok=True)

    def _load(self) -> None:
        self._file.seek(0)
        for line in self._file:
            try:
                self._see(msgspec.json.decode(line, type=Entry))
            except (msgspec.DecodeError, UnicodeError):
                continue

    def _see(self, entry: Entry) -> None:
        self.id = entry.experiment
        self.deaths[entry.slot] += 1 if entry.kind == "begun" else -1
        if entry.kind == "done":
            self.done[entry.slot] = entry
