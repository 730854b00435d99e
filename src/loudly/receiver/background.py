"""A thread that repeats one piece of a server's work, and outlasts a database that is down."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger("loudly.receiver")
_RETRY_SECONDS = 0.5


class Background:
    def __init__(self, name: str, work: Callable[[], bool], idle_seconds: float, complaint: str) -> None:
        """`work` tells whether it had something to do. `complaint` is logged when it begins to fail."""
        self._name, self._work, self._idle_seconds, self._complaint = name, work, idle_seconds, complaint
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._stopping.clear()
            self._thread = threading.Thread(target=self._repeat, name=self._name, daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread:
            # What is left stays in the database for the next start.
            self._thread.join(10)
            self._thread = None

    def _repeat(self) -> None:
        pause, is_failing = 0.0, False
        while not self._stopping.wait(pause):
            try:
                pause, is_failing = 0 if self._work() else self._idle_seconds, False
            except Exception as error:
                if not is_failing:
                    log.warning("%s: %s", self._complaint, error)
                pause, is_failing = _RETRY_SECONDS, True
