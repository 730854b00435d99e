"""Holds back repeats. Its state is in the store, since many jobs are a new process for each run."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from loudly.store.locking import locked

QUIET_SECONDS = 300
# How long an alert that another process began, and may have died over, holds back repeats.
UNDER_WAY_SECONDS = 15


class _State(msgspec.Struct):
    sent: float | None = None
    # Counts the alert that is under way too, so that none is forgotten if its process ends.
    held_back: int = 0
    under_way_in: int | None = None


# Stands in for the files that cannot be written.
_in_memory: dict[Path, _State] = {}
# A child that was forked with the file locked would keep it locked for as long as it lives.
_no_fork = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release
    )


class Throttle:
    def __init__(self, folder: Path, key: object, clock: Callable[[], float] = time.time) -> None:
        # Hashed, since the key may hold a webhook's URL.
        self._path = folder / hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
        self._clock = clock

    def admit(self) -> int | None:
        """None for a repeat, else how many were held back before this one."""
        with self._state() as state:
            now = self._clock()
            state.held_back += 1
            quiet = QUIET_SECONDS if state.under_way_in in (None, os.getpid()) else UNDER_WAY_SECONDS
            if state.sent is not None and abs(now - state.sent) < quiet:
                return None
            state.sent, state.under_way_in = now, os.getpid()
            return state.held_back - 1

    def arrived(self, held_back: int) -> None:
        with self._state() as state:
            state.held_back, state.under_way_in = max(state.held_back - held_back - 1, 0), None

    def failed(self) -> None:
        """The admitted alert did not arrive, so it must not silence the next."""
        with self._state() as state:
            state.sent = state.under_way_in = None

    @contextmanager
    def _state(self) -> Iterator[_State]:
        path, state = self._path, _State()
        with _no_fork, ExitStack() as stack:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                path.parent.mkdir(mode=0o700, exist_ok=True)
                stack.enter_context(locked(path.with_name("lock")))
                state = msgspec.json.decode(path.read_bytes(), type=_State)
            state = _in_memory.pop(path, state)
            yield state
            try:
                path.write_bytes(msgspec.json.encode(state))
            except OSError:
                _in_memory[path] = state
