"""Live runs to an OTLP endpoint. The run file is the spool: one thread tails it, and no agent waits."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loudly.outlets.otlp.delivery import Delivery
from loudly.outlets.otlp.endpoint import Endpoint, endpoint, is_disabled, validate
from loudly.outlets.otlp.request import Undelivered
from loudly.outlets.subscriber import ObservedRun, Subscriber
from loudly.render.spans import SpanMaker
from loudly.rules.stored_run import check_run
from loudly.settings import Settings
from loudly.trace.events import RunStart
from loudly.trace.runfile import parse_run
from loudly.trace.runfile.tail import Tail

EXIT_SECONDS = 2.0
_POLL_SECONDS = 0.5
_EXIT_POLL_SECONDS = 0.02


def prepare(settings: Settings) -> Callable[[], Subscriber]:
    validate(settings.outlets.send)
    return partial(Sending, settings.outlets.send)


class Sending(Subscriber):
    activity = "sending"

    def __init__(self, send: str | bool) -> None:
        self._send = send
        self._sender: Sender | None = None

    def started(self, run: ObservedRun) -> None:
        if is_disabled():
            _log.info("loudly: run %s is not sent: OTEL_SDK_DISABLED is true", run.path.stem[:8])
        else:
            self._sender = start(run.path, self._send)

    def closed(self, run: ObservedRun) -> None:
        if self._sender is not None:
            self._sender.finish()


class Sender:
    """Sends one run. Only `finish` is for the agent's thread."""

    def __init__(self, path: Path, to: Endpoint) -> None:
        self.path, self.to = path, to
        # Set once nothing more will be sent of this run.
        self.done = threading.Event()
        self.finished = self._read_all = False
        self.failed_at = 0.0
        self._tail = Tail(path)
        # Both are made at the run's first event.
        self._spans: SpanMaker | None = None
        self._delivery: Delivery | None = None

    def finish(self) -> None:
        """The run's file is complete. Returns at once, unless the process is exiting."""
        self.finished = True
        # A trace that was never closed ends in `atexit`, which may be after our own turn there.
        if _courier.exit_deadline is not None:
            _courier.flush_at_exit()

    def send_some(self) -> bool:
        """Sends one batch at most, and tells whether there was one."""
        if not self._read_all:
            self._read()
        if self._delivery and self._delivery.waiting:
            self._delivery.send_batch()
            return True
        if self._read_all:
            self.end()
        return False

    def end(self) -> None:
        self._spans, self._delivery, self._tail = None, None, Tail(self.path)
        self.done.set()

    def _read(self) -> None:
        # Asked first, so that no line can come after the last look.
        finished = self.finished
        if self._delivery and self._delivery.full:
            return
        for event in self._tail.new_events():
            if isinstance(event, RunStart):
                self._spans = SpanMaker(event)
                self._delivery = Delivery(self.to, event, self.path.parent.parent)
            elif self._spans and self._delivery and (span := self._spans.add(event)):
                self._delivery.add([span])
                if self._delivery.full:
                    return
        if finished and self._spans and self._delivery:
            with self.path.open("rb") as file:
                self._delivery.add(self._spans.close(check_run(parse_run(file, str(self.path)))))
        self._read_all = finished


@dataclass
class _Health:
    """Of one endpoint. All its runs wait together, and leave their spans on disk meanwhile."""

    failures: int = 0
    not_before: float = 0
    warned: bool = False


class _Courier:
    """Its thread lives only while a run is being sent."""

    def __init__(self) -> None:
        self.senders: list[Sender] = []
        self.exit_deadline: float | None = None
        self._health: dict[str, _Health] = {}
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._working = self._used = False

    def add(self, sender: Sender) -> None:
        with self._lock:
            if not self._used:
                self._used = True
                _flush_when_worker_exits()
            if not self._working:
                threading.Thread(target=self._work, name="loudly-send", daemon=True).start()
                self._working = True
            self._health.setdefault(sender.to.url, _Health())
            self.senders.append(sender)

    def flush_at_exit(self) -> None:
        """Waits for the runs that have ended. All calls share one allowance."""
        if self.exit_deadline is None:
            self.exit_deadline = time.monotonic() + EXIT_SECONDS
        self._wake.set()
        with self._lock:
            ended = [sender for sender in self.senders if sender.finished]
        for sender in ended:
            health = self._health[sender.to.url]
            while not sender.done.is_set():
                if max(time.monotonic(), health.not_before) >= self.exit_deadline:
                    self._warn(sender.to, "the process ended before all was delivered")
                    break
                sender.done.wait(_EXIT_POLL_SECONDS)

    def _work(self) -> None:
        busy = False
        while True:
            if not busy:
                self._wake.wait(_POLL_SECONDS if self.exit_deadline is None else _EXIT_POLL_SECONDS)
                self._wake.clear()
            with self._lock:
                # Those that failed go last, so that one run that always fails holds up no other.
                turn = sorted(self.senders, key=lambda sender: sender.failed_at)
            served = [self._serve(sender) for sender in turn]
            busy = any(served)
            with self._lock:
                self.senders = [sender for sender in self.senders if not sender.done.is_set()]
                if not self.senders:
                    self._working = False
                    return

    def _serve(self, sender: Sender) -> bool:
        health = self._health[sender.to.url]
        if time.monotonic() < health.not_before:
            return False
        try:
            sent = sender.send_some()
        except Undelivered as failure:
            self._warn(sender.to, str(failure))
            if failure.may_retry:
                sender.failed_at = time.monotonic()
                health.failures += 1
                health.not_before = time.monotonic() + failure.pause(health.failures)
            elif not failure.of_the_batch:
                sender.end()
            return failure.of_the_batch
        except Exception as error:
            # One run's fault, such as a file that was removed, must not end the thread that all runs share.
            self._warn(sender.to, f"{type(error).__name__}: {error}")
            sender.end()
            return False
        if sent:
            health.failures = 0
        return sent

    def _warn(self, to: Endpoint, reason: str) -> None:
        health = self._health[to.url]
        if not health.warned:
            health.warned = True
            _log.warning(
                "loudly: cannot send to %s: %s. Recording goes on; `loudly export --to URL` catches up",
                to,
                reason,
            )


_log = logging.getLogger("loudly")
_courier = _Courier()


def start(path: Path, send: str | bool) -> Sender | None:
    """Never raises, since the agent is under way. A variable that names no usable address ends here."""
    try:
        sender = Sender(path, endpoint(send))
        _courier.add(sender)
    except (ValueError, RuntimeError) as error:
        _log.warning("loudly: run %s is not sent: %s", path.stem[:8], error)
        return None
    return sender


def _flush_at_exit() -> None:
    _courier.flush_at_exit()


def _flush_when_worker_exits() -> None:
    """A child of multiprocessing may end without running `atexit`."""
    if "multiprocessing" in sys.modules:
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            util.Finalize(None, _flush_at_exit, exitpriority=0)


def _forget_parent() -> None:
    """The parent goes on sending its own runs."""
    global _courier
    _courier = _Courier()


atexit.register(_flush_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
