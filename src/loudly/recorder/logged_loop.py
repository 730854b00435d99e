"""Reads what a hand-written loop logs as steps, tool calls and model calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from loudly.recorder.calls import ms_since
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.live_run import LiveRun
from loudly.recorder.stop import Halt, Nudged, StepCut
from loudly.trace.events import ToolCall, ToolSpec
from loudly.trace.findings import Finding
from loudly.trace.log_entries import (
    ARGUMENT_KEYS,
    RESULT_KEYS,
    TOOL_SPANS,
    take,
    take_answer,
    take_arguments,
    take_model_call,
    take_number,
    take_plan,
    usage_in,
)
from loudly.trace.printing import safe_str
from loudly.trace.usage import Usage, estimate_tokens

_MOST_WAITING_SPANS = 1000


@dataclass(eq=False)
class _ToolSpan:
    """A tool's result may be logged inside its span or after it, so a finished span waits for one."""

    call: ToolCall
    started: float
    ms: float | None = None
    raised: bool = False


# The last tool span of this thread or task, which is the one that a logged result most likely belongs to.
_own_span: ContextVar[_ToolSpan | None] = ContextVar("loudly_span", default=None)


class LoggedLoop:
    def __init__(self, run: LiveRun) -> None:
        self.live = LiveAgent(run)
        self.answered = False
        self._run = run
        self._waiting: dict[_ToolSpan, None] = {}
        self._step_has_model = False
        self._told: tuple[str, Finding] | None = None
        self._tools: set[tuple[str, bool]] = set()

    def add_tool(self, spec: ToolSpec, writes: bool) -> None:
        if (spec.name, writes) not in self._tools:
            self._tools.add((spec.name, writes))
            self.live.add_tool(spec, writes=writes)

    def log(self, kind: str, data: dict[str, Any]) -> None:
        """Each reader takes the keys that it understands. What is left is kept as a note."""
        readers = {
            "plan": self._plan,
            "model": self._model,
            "tool_result": self._result,
            "answer": self._answer,
        }
        reader = readers.get(kind)
        with self._run.lock:
            was_stopped = self._run.trip is not None
            if reader is not None:
                reader(data)
            if data or reader is None:
                self.live.note(kind, data)
        # A handler of `Tripped` may go on taking notes.
        if reader is not None or not was_stopped:
            self._gate()

    @contextmanager
    def span(self, name: str, meta: dict[str, Any]) -> Iterator[None]:
        self._gate()
        if name in TOOL_SPANS and ("tool" in meta or "name" in meta):
            block = self._tool_span(meta)
        else:
            block = self._plain_span(name, meta)
        try:
            with block:
                yield
        except Exception:
            self._gate()
            raise
        self._gate()

    def before_call(self) -> None:
        """In a loop that logs no model calls, each tool call is a step."""
        with self._run.lock:
            self._settle_own_span()
            self._gate()
            if not self._step_has_model:
                self._next_step()

    def exception(self) -> Exception:
        """What the caller's loop gets for a `Halt`. Taking the note lets the loop go on."""
        with self._run.lock:
            if self._run.trip is not None:
                return self._run.tripped()
            if nudge := self.live.nudge:
                self.answered = self.answered and not nudge.refuses_answer
                self._told = self.live.take_nudge() or nudge.text, nudge.finding
            # Parallel calls that the same nudge cut short get the same note.
            assert self._told is not None
            return Nudged(*self._told)

    def settle_calls(self) -> None:
        with self._run.lock:
            for span in list(self._waiting):
                self._settle(span)

    def close(self, error: BaseException | None) -> None:
        with self._run.lock:
            self.settle_calls()
            self._end_step()
            if isinstance(error, Nudged):
                self._run.stop(error.finding)
            self._run.close(error)

    def _gate(self) -> None:
        """A loop has no hook before its model call, so it gets a note as soon as there is one."""
        self._run.gate()
        if self._run.may_halt and (nudge := self.live.nudge):
            raise StepCut(nudge.finding.rule)

    @contextmanager
    def _tool_span(self, meta: dict[str, Any]) -> Iterator[None]:
        self.before_call()
        span = self._start_span(meta)
        try:
            yield
        except Halt:
            raise
        except BaseException as error:
            with self._run.lock:
                if span in self._waiting:
                    del self._waiting[span]
                    span.raised = True
                    self.live.fail_call(span.call, error, ms_since(span.started))
            raise
        span.ms = ms_since(span.started)

    @contextmanager
    def _plain_span(self, name: str, meta: dict[str, Any]) -> Iterator[None]:
        started, failure = time.perf_counter(), None
        try:
            yield
        except BaseException as error:
            failure = f"{type(error).__name__}: {safe_str(error)}"
            raise
        finally:
            with self._run.lock:
                if name == "model" and usage_in(meta):
                    self._model({"ms": ms_since(started), **meta})
                self.live.note(name, meta, error=failure, ms=ms_since(started))

    def _start_span(self, meta: dict[str, Any], *, made: bool = False) -> _ToolSpan:
        tool = self._run.redact(safe_str(take(meta, "tool", "name")))
        writes = meta.pop("writes", False) is True
        given = take_arguments(meta)
        with self._run.lock:
            call = self.live.start_call(tool, given, writes=writes, made=made)
            if meta and given is not meta:
                self.live.note("tool", meta)
            span = _ToolSpan(call, time.perf_counter())
            self._waiting[span] = None
            if len(self._waiting) > _MOST_WAITING_SPANS:
                self._settle(next(iter(self._waiting)))
        _own_span.set(span)
        return span

    def _result(self, data: dict[str, Any]) -> None:
        own = _own_span.get()
        tool = safe_str(take(data, "tool", "name", default=own.call.tool if own else "tool"))
        if own is not None and own.raised and own.call.tool == tool and data.get("ok") is not True:
            # The handler reports what the span has already recorded.
            _own_span.set(None)
            data["tool"] = tool
            return
        candidates = [own, *self._waiting] if own in self._waiting else self._waiting
        span = next((span for span in candidates if span and span.call.tool == tool), None)
        if span is None:
            self.before_call()
            keys = [*ARGUMENT_KEYS, "writes"]
            if data.keys().isdisjoint(ARGUMENT_KEYS):
                # As in a span, the other keys are then the arguments.
                keys = [key for key in data if key not in (*RESULT_KEYS, "ok", "ms")]
            given: dict[str, Any] = {key: data.pop(key) for key in keys if key in data}
            span = self._start_span({"tool": tool, **given}, made=True)
        del self._waiting[span]
        ms = span.ms if span.ms is not None else ms_since(span.started)
        ok = data.pop("ok", False if data.get("error") else None)
        result = take(data, *RESULT_KEYS, default=span)
        if result is not span:
            self.live.end_call(span.call, result, ms, None if ok is None else bool(ok))
        elif ok is None or ok:
            self.live.end_call_unseen(span.call, ms)
        else:
            self.live.end_call(span.call, None, ms, ok=False)

    def _plan(self, data: dict[str, Any]) -> None:
        self.live.plan(*take_plan(data))

    def _model(self, data: dict[str, Any]) -> None:
        self._settle_own_span()
        self._next_step()
        self._step_has_model = True
        reply, usage, model = take_model_call(data)
        texts = [text for text in (reply, data.get("prompt"), data.get("messages")) if text]
        if not usage and texts:
            total = estimate_tokens(sum(len(safe_str(text)) for text in texts))
            # Without the prompt, most of what the call cost is unknown.
            written = estimate_tokens(len(reply)) if reply and len(texts) > 1 else 0
            usage = Usage(total=total, output=written, estimated=True, cost=usage.cost)
        self.live.model(reply, usage=usage, model=model, ms=take_number(data, "ms"))

    def _answer(self, data: dict[str, Any]) -> None:
        self.settle_calls()
        self._end_step()
        self.answered = True
        self.live.answer(take_answer(data))

    def _next_step(self) -> None:
        self._end_step()
        self.live.start_step()

    def _end_step(self) -> None:
        self._step_has_model = False
        if self.live.step is not None:
            self.live.end_step()

    def _settle_own_span(self) -> None:
        span = _own_span.get()
        if span is not None and span in self._waiting:
            self._settle(span)

    def _settle(self, span: _ToolSpan) -> None:
        if span.ms is not None:
            del self._waiting[span]
            self.live.end_call_unseen(span.call, span.ms)
