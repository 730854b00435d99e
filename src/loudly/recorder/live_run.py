"""One live run: stores each event, asks the tripwires, and stays stopped once one of them fires."""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from math import floor
from types import TracebackType
from typing import Any, Literal, Self

from loudly import settings
from loudly.outlets import alert_fields
from loudly.recorder.setup import Setup
from loudly.recorder.steering import Steering
from loudly.recorder.stop import Halt, Tripped
from loudly.recorder.tagging import current_tags
from loudly.recorder.time_limit import TimeLimit
from loudly.recorder.workspace import Workspace
from loudly.render.text import safe
from loudly.rules import hints
from loudly.rules.checker import Checker
from loudly.rules.registry import RULES, rule_part
from loudly.rules.stored_run import check_run
from loudly.settings.folders import run_file
from loudly.trace.builder import Briefing, Builder, RunContext
from loudly.trace.capture import Capture
from loudly.trace.cost.bill import Bill
from loudly.trace.events import Event, RunEnd, Trip
from loudly.trace.findings import Finding
from loudly.trace.printing import safe_str
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.trace.runfile import RunWriter, new_run_id
from loudly.user_warnings import users_place, warn_user


class LiveRun:
    """As a context manager it closes the run, and raises `Tripped` if the run was stopped."""

    def __init__(self, setup: Setup) -> None:
        store = settings.store_folder()
        self.setup = setup
        self.run_id = new_run_id()
        self.path = run_file(store, self.run_id)
        self.capture = Capture(setup.privacy, lambda message: self._warn_once("value", message))
        self.lock = threading.RLock()
        self.context = RunContext(self.capture, self.emit, time.perf_counter, hints)
        # The latch. Once set, it is never cleared.
        self.trip: Finding | None = None
        # Called at the stop, with the lock held, to end work that is under way.
        self.on_trip: list[Callable[[], None]] = []
        self.steering = Steering(self.emit)
        # The run, an agent or a step has been stopped, so `gate` must look closer.
        self.may_halt = False
        # The caller gets an answer for the stop, and no `Tripped`.
        self.answered_stop = False
        self.closed = False
        # Set by an adapter, to the reason, when a person stops the run or the run waits for one.
        self.interruption: str | None = None
        # As the run's own agent gave it, for `Tripped`.
        self.answer: Any = None
        self._ids = map(str, itertools.count(1))
        self._warned: set[str] = set()
        self._started_from = users_place()
        self._writer = RunWriter(self.path, lambda message: self._warn_once("file", message))
        self._checker = Checker(setup.options, live=True)
        self._bill = None if setup.options.max_cost is None else Bill(setup.options.prices, itemised=False)
        self._workspace = Workspace(setup.workspace, store) if setup.workspace else None
        self._started = time.monotonic()
        # The wall clock is read once, so that no jump of it comes between two events. So a run that starts
        # under a wrong clock keeps its wrong date, and time that the machine slept is left out.
        self._epoch = time.time() - self._started
        cap = setup.options.max_seconds
        self.time_limit = TimeLimit(self, self._started, cap)
        self._subscribers = [make() for make in setup.subscribers]
        self.abandons_calls = cap is not None and setup.options.stop
        for name in map(rule_part, setup.options.warn):
            if name in RULES and RULES[name].is_budget:
                self._warn_once("warn", f"`warn` does not soften `{name}`: budgets always stop the run")
        _live_runs.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None and self.closed:
            return
        self.close(error)
        if self.answered_stop and error is None:
            return
        # A framework may have swallowed the `Halt`, or raised an error of its own for it.
        if self.trip is not None and (error is None or _yields_to_a_stop(error)):
            raise self.tripped() from None

    def start(self, briefing: Briefing, **fields: Any) -> None:
        """Write the first event. `fields` are further fields of `RunStart`."""
        setup = self.setup
        workspace = self.redact(str(setup.workspace)) if setup.workspace else None
        fields["tags"] = {**setup.tags, **fields.get("tags", {}), **current_tags()}
        fields |= alert_fields(setup.outlets, self.run_id)
        Builder(self.context).start_run(
            self.run_id, setup.job, briefing, options=setup.options, workspace=workspace, **fields
        )
        self._publish("started")

    def emit(self, event: Event, gated: bool = False) -> None:
        """Store the event, then show it to the tripwires, which may set the latch.

        With `gated`, a stopped run raises `Halt` instead. Nothing else is ever raised.
        """
        with self.lock:
            if gated:
                self.gate(event.agent)
            if self.closed:
                return
            if not event.id:
                event.id = next(self._ids)
            event.time = floor((self._epoch + time.monotonic()) * 1000) / 1000
            self._writer.append(event)
            if self._bill is not None:
                self._warn_if_unpriced(self._bill, event)
            finding = self._checker.see(event)
            if finding is not None and self.trip is None:
                self._respond(finding, event)

    def gate(self, agent: str | None = None) -> None:
        """Raise `Halt` if the run is stopped, or else the given agent or its step. Asked around each call."""
        ends_at = self.time_limit.ends_at
        if ends_at is not None and time.monotonic() >= ends_at:
            self.time_limit.expire()
        if self.may_halt:
            if self.trip is not None:
                raise Halt(self.trip.rule)
            if agent is not None:
                self.steering.gate(agent)

    def stop(self, finding: Finding) -> None:
        """Set the latch, as for an error that was to be nudged where the model cannot be told."""
        with self.lock:
            if self.trip is None and not self.closed:
                self._fire(finding)

    def is_over_budget(self) -> bool:
        """Also where another rule was the first to stop the run."""
        ends_at = self.time_limit.ends_at
        return self._checker.is_over_budget() or (ends_at is not None and time.monotonic() >= ends_at)

    def time_agent(self, agent: str, seconds: float | None) -> None:
        """Begin a managed agent's own time limit, or with None end it."""
        options, limit = self.setup.options, self.time_limit
        with self.lock:
            if seconds is None:
                limit.drop_agent(agent)
            else:
                limit.add_agent(agent, seconds)
            self.abandons_calls = options.stop and (options.max_seconds is not None or limit.times_an_agent)

    def redact(self, text: str) -> str:
        """For names and paths, and for text that is only shown. The builder redacts all other values."""
        return self.capture.scrub(text)

    def scan_workspace(self, agent: str, step: int | None) -> None:
        if self._workspace is None:
            return
        with self.lock:
            for change in self._workspace.changes():
                change.agent, change.step, change.path = agent, step, self.redact(change.path)
                self.emit(change)

    def ending(self, error: BaseException | None = None) -> RunEnd:
        """How the run would end now."""
        ms = round((time.monotonic() - self._started) * 1000, 1)
        if self.trip is not None:
            return RunEnd(outcome="stopped", reason=f"{self.trip.rule}: {self.trip.message}", ms=ms)
        if self.interruption or isinstance(error, KeyboardInterrupt):
            return RunEnd(outcome="interrupted", reason=self.interruption or "KeyboardInterrupt", ms=ms)
        if isinstance(error, GeneratorExit):
            return RunEnd(outcome="unknown", reason="the caller stopped reading the stream", ms=ms)
        if error is not None:
            message = self.capture.text(safe_str(error)).data[:500]
            return RunEnd(outcome="crashed", reason=f"{type(error).__name__}: {message}".rstrip(": "), ms=ms)
        outcome, reason = self._checker.outcome()
        return RunEnd(outcome=outcome, reason=reason, ms=ms)

    def close(self, error: BaseException | None = None) -> None:
        with self.lock:
            if self.closed:
                return
            if error is None and (untold := self.steering.waiting("")) and untold.refuses_answer:
                # Nobody took the refusal, so the false answer would pass.
                self.stop(untold.finding)
            self.emit(self.ending(error))
            self.closed = True
            self.time_limit.close()
            self._writer.close()
        self._publish("closed")

    def tripped(self) -> Tripped:
        assert self.trip is not None
        return Tripped(self.trip, self.run_id, self.path, self.answer)

    def read(self) -> Run:
        with self.lock:
            return Run(self._writer.events(), str(self.path), alive=not self.closed)

    def report(self) -> Report:
        return check_run(self.read())

    def warn_unguarded(self, tool: str) -> None:
        self._warn_once(
            f"unguarded {tool}",
            f"`{tool}` is neither recorded nor guarded: its trace {self.run_id[:8]} is finished, and none "
            "is open in this thread or task. Open an AgentTrace around the call, or wrap the function again",
        )

    def leave_to_parent(self) -> None:
        """In a forked child, which has none of the other threads. Its tripwires hold, for itself alone."""
        self.lock = threading.RLock()
        self._subscribers = []
        self.time_limit.pool.forget_threads()

    def _respond(self, finding: Finding, cause: Event) -> None:
        response = self._checker.response_to(finding, cause)
        if response == "stop":
            self._fire(finding)
            return
        self.may_halt = True
        if response == "nudge":
            self.steering.nudge(finding, cause)
        else:
            self.steering.stop_agent(finding, self._checker.overspender(finding) or cause.agent)

    def _fire(self, finding: Finding) -> None:
        if not self.setup.options.stop:
            self._warn_once(
                finding.rule, f"{finding.rule}: {finding.message} (run {self.run_id[:8]} goes on)"
            )
            return
        self.trip, self.may_halt = finding, True
        self.emit(Trip(finding=finding, step=finding.step))
        for hook in self.on_trip:
            hook()
        self._publish("stopped")

    def _publish(self, moment: Literal["started", "stopped", "closed"]) -> None:
        for subscriber in self._subscribers:
            try:
                getattr(subscriber, moment)(self)
            except Exception as error:
                # Not its message, which may hold an address with a secret in it.
                what = subscriber.activity
                self._warn_once(what, f"{what} failed with {type(error).__name__}. The run goes on")

    def _warn_if_unpriced(self, bill: Bill, event: Event) -> None:
        """A hand-written loop names its model only once it has called it."""
        bill.see(event)
        if bill.unpriced is event:
            reason, help = bill.why_unknown()
            self._warn_once("cost", f"`max_cost` cannot be held, since {reason}: {help}")

    def _warn_once(self, topic: str, message: str) -> None:
        if topic in self._warned:
            return
        self._warned.add(topic)
        warn_user(safe(message), self._started_from)


_live_runs: weakref.WeakSet[LiveRun] = weakref.WeakSet()


def _after_fork() -> None:
    for run in list(_live_runs):
        run.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _yields_to_a_stop(error: BaseException) -> bool:
    """Ctrl-C, an exit and a cancellation are the caller's own, and pass through a stopped run."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_yields_to_a_stop, error.exceptions))
    return isinstance(error, Halt | Exception)
