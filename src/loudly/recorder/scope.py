"""One agent's part of a live run: the builder, with the latch and the deadline around each call."""

import time
from collections.abc import Callable, Mapping, Sequence
from math import floor
from typing import Any, Literal, Self, TypeVar

from loudly.recorder.recording import Recording
from loudly.recorder.stop import Halt
from loudly.trace.builder import Builder
from loudly.trace.events import Abandoned, StepError, ToolCall

T = TypeVar("T")

_REMEMBERED_CALLS = 256


class Scope(Builder):
    def __init__(self, recording: Recording, agent: str = "") -> None:
        super().__init__(recording.bench, agent)
        self.recording = recording
        self._recent_calls: set[tuple[str, str]] = set()

    def start_step(self, *, resumed: bool = False, id: str = "") -> None:
        # Steps are numbered in the order in which they are stored.
        with self.recording.lock:
            super().start_step(resumed=resumed, id=id)

    def end_step(
        self, output: str | None = None, error: StepError | None = None, *, ms: float | None = None
    ) -> None:
        self.recording.scan_workspace(self.agent, self.step)
        super().end_step(output, error, ms=ms)

    def answer(self, value: Any, *, made_up: bool = False, id: str = "") -> None:
        self.recording.scan_workspace(self.agent, self.step)
        super().answer(value, made_up=made_up, id=id)

    def call_tool(self, tool: str, arguments: dict[str, Any], call: Callable[[], T]) -> T:
        """Record and make one tool call. Raises `Halt` if the run is stopped before or by it."""
        recording = self.recording
        start, started = self.start_call(tool, arguments), time.perf_counter()
        try:
            result = recording.tool_within_deadline(call, start) if recording.abandons_calls else call()
        except BaseException as error:
            self.raised(start, error, started)
            raise
        return self.returned(start, result, started)

    def raised(self, call: ToolCall, error: BaseException, started: float) -> None:
        if not isinstance(error, Halt):
            self.fail_call(call, error, ms_since(started))
            self.recording.gate()

    def returned(self, call: ToolCall, result: T, started: float) -> T:
        self.end_call(call, result, ms_since(started))
        self.recording.gate()
        return result

    def start_call(
        self,
        tool: str,
        arguments: dict[str, Any],
        *,
        writes: bool = False,
        namesake: int = 0,
        made: bool = False,
    ) -> ToolCall:
        """Raises `Halt` if a rule stops the run at this very call, unless the call was `made` already."""
        call = self.draft_call(tool, arguments, writes=writes, namesake=namesake)
        recording = self.recording
        if recording.setup.workspace:
            with recording.lock:
                self._scan_if_repeated((tool, call.arguments_hash))
                recording.emit(call, gated=True)
        else:
            recording.emit(call, gated=True)
        if recording.trip is not None and not made:
            # Without a result, the call would count as in doubt.
            self.end_call(call, f"Not called: {recording.trip.rule} stopped the run.", None, ok=False)
            recording.gate()
        return call

    def wait_for(self, what: Literal["model", "code"], call: Callable[[], T]) -> T:
        if not self.recording.abandons_calls:
            return call()
        return self.recording.within_deadline(call, Abandoned(what=what, agent=self.agent, step=self.step))

    def wait_for_tool(self, call: Callable[[], T], start: ToolCall) -> T:
        return self.recording.tool_within_deadline(call, start) if self.recording.abandons_calls else call()

    def _for_agent(self, agent: str) -> Self:
        return type(self)(self.recording, agent)

    def _duration(self, given: float | None, started: float | None = None) -> float | None:
        ms = super()._duration(given, started)
        return ms and round(ms, 2)

    def _scan_if_repeated(self, call: tuple[str, str]) -> None:
        """Code may have edited a file since the same call last ran, and then the repeat is no loop."""
        if call in self._recent_calls:
            self.recording.scan_workspace(self.agent, self.step)
        elif len(self._recent_calls) >= _REMEMBERED_CALLS:
            self._recent_calls.clear()
        self._recent_calls.add(call)


def named_arguments(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for `f(1)` and `f(x=1)`, so that they hash alike."""
    named = {}
    for i, arg in enumerate(args):
        named[names[i] if i < len(names) and names[i] not in kwargs else str(i)] = arg
    if kwargs:
        named.update(kwargs)
    return named


def ms_since(started: float) -> float:
    return floor((time.perf_counter() - started) * 100_000) / 100
