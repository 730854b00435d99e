"""Ends the worker of a box that the program has dropped, without waiting for the cycle collector.

An agent is in a reference cycle once it is watched, or once it remembers a failed step's traceback. The
collector may come much later, since it cannot see that a few small objects hold three processes.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, ref

from loudly.sandbox.box import Box
from loudly.sandbox.reachability import is_dropped

_TICK_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 60
_BACKOFF = 4


@dataclass
class _Schedule:
    """A search takes milliseconds, so it is made when a holder's count changes, then ever less often."""

    holders: list[ref[Any]]
    is_working: Callable[[Any], bool]
    counts: list[int] | None = field(default_factory=list)
    wait: float = _TICK_SECONDS
    due: float = 0

    def is_due(self) -> bool:
        holders = [each for holder in self.holders if (each := holder()) is not None]
        is_working, now = any(map(self.is_working, holders)), time.monotonic()
        counts = None if is_working else list(map(sys.getrefcount, holders))
        if counts != self.counts:
            # One that is working is held, unless its run was left half way.
            self.wait = _LONGEST_WAIT_SECONDS if is_working else _TICK_SECONDS
            self.counts, self.due = counts, now + self.wait if is_working else now
        if now < self.due:
            return False
        self.wait = min(self.wait * _BACKOFF, _LONGEST_WAIT_SECONDS)
        self.due = now + self.wait
        return True


class _Reaper:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._boxes: WeakKeyDictionary[Box, _Schedule] = WeakKeyDictionary()
        self._thread: threading.Thread | None = None

    def add(self, box: Box, schedule: _Schedule) -> None:
        with self._lock:
            self._boxes[box] = schedule
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="loudly-sandbox-reaper", daemon=True)
                with suppress(RuntimeError):  # No thread can be started, as while Python exits.
                    self._thread.start()

    def _run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._lock:
                boxes = self._boxes.keyrefs()
                if not boxes:
                    self._thread = None
                    return
            for box in boxes:
                self._visit(box)

    def _visit(self, weak: ref[Box]) -> None:
        schedule = self._schedule_of(weak)
        if schedule and schedule.is_due() and is_dropped(weak, schedule.holders) and (box := weak()):
            box.close()

    def _schedule_of(self, weak: ref[Box]) -> _Schedule | None:
        if (box := weak()) is None:
            return None
        with self._lock:
            if not box.has_worker:
                self._boxes.pop(box, None)
            return self._boxes.get(box)


_reaper = _Reaper()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reaper.forget)


def close_when_dropped(box: Box, holders: list[ref[Any]], is_working: Callable[[Any], bool]) -> None:
    """For a box that has a worker. `holders` are the objects whose cycles may keep it."""
    _reaper.add(box, _Schedule(holders, is_working))
