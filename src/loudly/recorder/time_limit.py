"""`max_seconds`: stops waiting for calls when the time is up, and records which were cut off."""

import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, TypeVar

from loudly.recorder.daemon_pool import DaemonPool
from loudly.trace.events import Abandoned, Deadline, Event, ToolCall
from loudly.trace.findings import Finding

T = TypeVar("T")

# What names a call in the record, should it be cut off.
CallRecord = Abandoned | ToolCall


class _Run(Protocol):
    @property
    def lock(self) -> AbstractContextManager[object]: ...

    @property
    def trip(self) -> Finding | None: ...

    def emit(self, event: Event) -> None: ...

    def gate(self) -> None: ...


class TimeLimit:
    """It only reports that the time is up. A rule then stops the run, unless the user switched that off."""

    def __init__(self, run: _Run, started: float, seconds: float | None) -> None:
        # The next deadline, by the monotonic clock. None without a limit, and once all have passed.
        self.ends_at = None if seconds is None else started + seconds
        self.pool = DaemonPool()
        self._run = run
        # When each limit began and ends, by agent. The run's own is under "".
        self._limits = {} if seconds is None else {"": (started, started + seconds)}
        self._under_way: dict[int, CallRecord] = {}
        self._has_abandoned = False

    @property
    def times_an_agent(self) -> bool:
        return len(self._limits) > ("" in self._limits)

    def add_agent(self, agent: str, seconds: float) -> None:
        """A managed agent's own limit, from now on."""
        with self._run.lock:
            now = time.monotonic()
            self._limits[agent] = now, now + seconds
            self._find_next()

    def drop_agent(self, agent: str) -> None:
        with self._run.lock:
            self._limits.pop(agent, None)
            self._find_next()

    def enter(self, call: CallRecord) -> None:
        """Calls nest and overlap, so whichever thread sees the deadline first must know them all."""
        with self._run.lock:
            self._run.gate()
            self._under_way[id(call)] = call

    def leave(self, call: CallRecord) -> bool:
        """False if the call is on record as abandoned, so that what it gave comes too late."""
        with self._run.lock:
            self._under_way.pop(id(call), None)
            return not self._has_abandoned

    @contextmanager
    def under_way(self, call: CallRecord) -> Iterator[None]:
        self.enter(call)
        try:
            yield
        finally:
            self.leave(call)

    def wait(self, function: Callable[[], T]) -> T:
        """Call it on another thread, and raise `Halt` if the time runs out first."""
        return self.result_of(self.pool.submit(function))

    def result_of(self, future: "Future[T]") -> T:
        while not _is_done(future, self._seconds_left()):
            self.expire()
            self._run.gate()
        return future.result()

    async def wait_async(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await it, and raise `Halt` if the time runs out first."""
        import asyncio  # Slow to import, and already loaded wherever this runs.

        # A task of its own, since a call may well swallow its cancellation.
        task = asyncio.ensure_future(function())
        try:
            while not (await asyncio.wait([task], timeout=self._seconds_left()))[0]:
                self.expire()
                self._run.gate()
            return await task
        finally:
            task.cancel()

    def expire(self) -> None:
        run = self._run
        with run.lock:
            now = time.monotonic()
            if self.ends_at is None or now < self.ends_at:
                return
            agent = min(self._limits, key=lambda each: self._limits[each][1])
            waiting = list(self._under_way.values())
            step = waiting[-1].step if waiting else None
            run.emit(Deadline(seconds=round(now - self._limits[agent][0], 3), agent=agent, step=step))
            # Cleared last, so that no other thread finds the gate open in between.
            self.drop_agent(agent)
            if run.trip is not None and not self._has_abandoned:
                self._has_abandoned = True
                for call in waiting:
                    run.emit(_abandoned(call) if isinstance(call, ToolCall) else call)

    def close(self) -> None:
        self._limits.clear()
        self.ends_at = None
        self.pool.close()

    def _find_next(self) -> None:
        self.ends_at = min((ends_at for _, ends_at in self._limits.values()), default=None)

    def _seconds_left(self) -> float | None:
        ends_at = self.ends_at
        if ends_at is None:
            return 0 if self._run.trip else None
        return min(max(ends_at - time.monotonic(), 0), threading.TIMEOUT_MAX)


def _is_done(future: "Future[T]", seconds: float | None) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True


def _abandoned(call: ToolCall) -> Abandoned:
    return Abandoned(what="tool", id=call.id, agent=call.agent, step=call.step, tool=call.tool)
