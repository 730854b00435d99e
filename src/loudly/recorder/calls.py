"""Calls that have begun and not yet ended: to a tool, a model or a sub-agent."""

import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import floor
from typing import Any, Generic, TypeVar, cast

from loudly.recorder import notes
from loudly.recorder.live_run import LiveRun
from loudly.recorder.stop import AgentHalt, Halt, StepCut
from loudly.recorder.time_limit import CallRecord
from loudly.trace.builder import Builder, Purpose
from loudly.trace.events import Abandoned, CutShort, ToolCall
from loudly.trace.usage import Usage

T = TypeVar("T")
# What names a call in the record, should it be cut off. None for one that the time limit does not cut.
Start = TypeVar("Start", bound=CallRecord | None)
Child = TypeVar("Child", bound=Builder)


class OpenCall(ABC, Generic[Start]):
    """End it from a hook with `returned` or `raised`, or let `make` or `make_async` run and end it.

    Any thread or task may end it, and only the first end counts. Each raises `Halt` if the run is stopped.
    """

    def __init__(self, run: LiveRun, agent: Builder, start: Start) -> None:
        self._run, self._agent, self._start = run, agent, start
        self._timed: CallRecord | None = start if run.abandons_calls else None
        self._ended = False
        if self._timed is not None:
            try:
                run.time_limit.enter(self._timed)
            except Halt as halt:
                self._record_refusal(halt)
                raise
        self._started = time.perf_counter()

    def returned(self, result: T) -> T:
        if self._end():
            self._record_result(result)
        self._run.gate(self._agent.agent)
        return result

    def raised(self, error: BaseException) -> None:
        if self._end():
            self._record_error(error)
        # A stop must not take the place of Ctrl-C, or `on_stop="answer"` would swallow it.
        if not isinstance(error, (Halt, KeyboardInterrupt)):
            self._run.gate(self._agent.agent)

    def make(self, function: Callable[[], T]) -> T:
        """Unlike a hook, this stops waiting at `max_seconds`."""
        return self.returned(self.attempt(function))

    def attempt(self, function: Callable[[], T]) -> T:
        """As `make`, but a result leaves the call open: it may be a coroutine, whose work is yet to come."""
        self._refuse_if_stopped()
        try:
            if self._timed is not None and self._needs_thread():
                return self._run.time_limit.wait(function)
            return function()
        except BaseException as error:
            self.raised(error)
            raise

    async def make_async(self, function: Callable[[], Awaitable[T]]) -> T:
        return self.returned(await self.attempt_async(function))

    async def attempt_async(self, function: Callable[[], Awaitable[T]]) -> T:
        self._refuse_if_stopped()
        try:
            return await (function() if self._timed is None else self._run.time_limit.wait_async(function))
        except BaseException as error:
            self.raised(error)
            raise

    def _needs_thread(self) -> bool:
        return True

    def _refuse_if_stopped(self) -> None:
        """A parallel call may have stopped the run since this one began."""
        try:
            self._run.gate(self._agent.agent)
        except Halt as halt:
            if self._end():
                self._record_refusal(halt)
            raise

    def _record_refusal(self, halt: Halt) -> None:
        """The call has begun, and is not to be made."""
        self._record_error(halt)

    def _end(self) -> bool:
        """Whether this end is to be recorded."""
        with self._run.lock:
            first, self._ended = not self._ended, True
        return first and (self._timed is None or self._run.time_limit.leave(self._timed))

    @abstractmethod
    def _record_result(self, result: Any) -> None: ...

    @abstractmethod
    def _record_error(self, error: BaseException) -> None: ...


class OpenToolCall(OpenCall[ToolCall]):
    def _needs_thread(self) -> bool:
        # On a thread of the pool, another thread already waits, and gives up on both calls at the deadline.
        # But it may have begun to wait before a managed agent brought an earlier deadline.
        limit = self._run.time_limit
        return limit.times_an_agent or not limit.pool.this_thread.is_ours

    def _record_result(self, result: Any) -> None:
        self._agent.end_call(self._start, result, ms_since(self._started))

    def _record_error(self, error: BaseException) -> None:
        if not isinstance(error, Halt):
            self._agent.fail_call(self._start, error, ms_since(self._started))

    def _record_refusal(self, halt: Halt) -> None:
        refuse_call(self._agent, self._start, halt)


@dataclass(frozen=True)
class Reply:
    """A model's response, in no framework's terms."""

    text: str | None
    # The tool calls that it asks for, each with "name", "arguments" and maybe "id".
    requests: Sequence[Mapping[str, Any]] = ()
    usage: Usage = field(default_factory=Usage)
    cut_short: CutShort | None = None
    # Counts only where the model was not known before the call.
    model: str | None = None


class OpenModelCall(OpenCall[Abandoned]):
    def __init__(
        self, run: LiveRun, agent: Builder, read: Callable[[Any], Reply], model: str | None, purpose: Purpose
    ) -> None:
        super().__init__(run, agent, Abandoned(what="model", agent=agent.agent, step=agent.step))
        self._read, self._model = read, model
        self._purpose: Purpose = purpose

    def _record_result(self, result: Any) -> None:
        ms, reply = ms_since(self._started), self._read(result)
        self._agent.model(
            reply.text,
            reply.requests,
            usage=reply.usage,
            model=self._model or reply.model,
            cut_short=reply.cut_short,
            purpose=self._purpose,
            textless=reply.text is None and bool(reply.requests),
            ms=ms,
        )

    def _record_error(self, error: BaseException) -> None:
        if not isinstance(error, Halt):
            ms = ms_since(self._started)
            self._agent.model(None, model=self._model, purpose=self._purpose, error=error, ms=ms)


class OpenHandOver(OpenCall[None], Generic[Child]):
    """A sub-agent at work. Its steps and calls are recorded on `child`, where the deadline holds for them."""

    def __init__(self, run: LiveRun, manager: Builder, child: Child) -> None:
        super().__init__(run, manager, None)
        self.child = child

    def _end(self) -> bool:
        self._run.time_agent(self.child.agent, None)
        return super()._end()

    def attempt(self, function: Callable[[], T]) -> T:
        """Gives the report of a sub-agent that is stopped alone, in place of what it would have returned."""
        return cast(T, super().attempt(lambda: self._or_report(function)))

    def end(self, report: Any, error: BaseException | None) -> None:
        """For a sub-agent that a tool runs. Raises its halt, which that tool's caller deals with."""
        try:
            self._run.gate(self.child.agent)
        except StepCut:
            pass
        except Halt as halt:
            if stop_report := self._stop_report():
                self.returned(stop_report)
            else:
                self.raised(halt)
            raise
        if error is None:
            self.returned(report)
        else:
            self.raised(error)

    def _stop_report(self) -> str | None:
        """What the manager is told, if the sub-agent was stopped alone."""
        finding = self._run.steering.stopped.get(self.child.agent)
        return None if finding is None else notes.stopped_agent_report(finding)

    def _or_report(self, function: Callable[[], Any]) -> Any:
        try:
            result = function()
        except (AgentHalt, Exception):
            # A framework may have raised an error of its own for the `AgentHalt`.
            if (report := self._stop_report()) is None:
                raise
            return report
        return self._stop_report() or result

    def _record_result(self, result: Any) -> None:
        if self.child.step is not None:
            self.child.end_step()
        self._agent.end_agent(self.child, result)

    def _record_error(self, error: BaseException) -> None:
        self._agent.end_agent(self.child, error=error)


def refuse_call(agent: Builder, call: ToolCall, halt: Halt) -> None:
    """Without a result, a call that was never made would count as in doubt."""
    what = {StepCut: "step", AgentHalt: "agent"}.get(type(halt), "run")
    agent.end_call(call, f"Not called: {halt} stopped the {what}.", None, ok=False)


def ms_since(started: float) -> float:
    return floor((time.perf_counter() - started) * 100_000) / 100
