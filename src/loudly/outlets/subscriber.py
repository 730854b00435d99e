"""What an outlet and a live run know of each other."""

from pathlib import Path
from typing import Protocol

from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Run


class ObservedRun(Protocol):
    """A live run, as its subscribers may read it."""

    @property
    def path(self) -> Path: ...

    @property
    def trip(self) -> Finding | None: ...

    def read(self) -> Run: ...

    def report(self) -> Report: ...


class Subscriber:
    """Hears of one run. What it raises becomes a warning, and a forked child tells it nothing."""

    # Names it in that warning.
    activity = "a subscriber"

    def started(self, run: ObservedRun) -> None:
        """The run's first event is in its file."""

    def stopped(self, run: ObservedRun) -> None:
        """A tripwire has stopped the run. The run's lock is held, so no other thread can read it yet."""

    def closed(self, run: ObservedRun) -> None:
        """The run's file is complete."""
