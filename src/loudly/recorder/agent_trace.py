"""`AgentTrace`: the recorder and its tripwires for a hand-written loop."""

import functools
import inspect
import itertools
import json
import os
import sys
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CoroutineType, TracebackType
from typing import Any, Self, TypeVar, Unpack, cast

from loudly.recorder.calls import OpenToolCall
from loudly.recorder.function_tools import Namesakes, describe_function, named_arguments
from loudly.recorder.live_run import LiveRun
from loudly.recorder.logged_loop import LoggedLoop
from loudly.recorder.open_traces import WRAPS, OpenTraces, first_wrapped, is_being_recorded, recorded_once
from loudly.recorder.setup import make_setup, without_options
from loudly.recorder.stop import Halt, Nudged
from loudly.settings.keywords import RunOptions, takes_run_options
from loudly.trace.builder import Briefing
from loudly.trace.printing import safe_str
from loudly.trace.runfile import to_document

F = TypeVar("F", bound=Callable[..., Any])

CANNOT_APPLY = {
    "on_stop": "an AgentTrace cannot call your model. Catch `loudly.Tripped`, and ask it for an answer",
    "stop_scope": "an AgentTrace has no managed agents. Give each agent a trace, and catch its `Tripped`",
}

_numbers = itertools.count()


class AgentTrace:
    """Records one run of any agent loop, and raises `Tripped` when it goes wrong. Takes `watch`'s options."""

    @takes_run_options
    def __init__(self, job: str | None = None, *, task: str = "", **options: Unpack[RunOptions]) -> None:
        """Start the run. An option left out comes from `loudly.toml`, then from `pyproject.toml`.

        Args:
            job: Groups runs. By default the script's name.
            task: What the agent was asked to do.
        """
        setup = make_setup(job, **without_options(options, CANNOT_APPLY))
        self._run = run = LiveRun(setup)
        run.start(Briefing(task=safe_str(task), agent_type="AgentTrace"))
        self._loop = LoggedLoop(run)
        self._namesakes = Namesakes()
        self._number = next(_numbers)
        # By an earlier trace's wrapper, this one's for the same function.
        self._joined: dict[object, Callable[..., Any]] = {}
        _open_traces.add(self)
        self.job = setup.job
        self.run_id = run.run_id
        self.path = run.path
        # A loop that never closes its trace has not crashed for that.
        weakref.finalize(self, _close_forgotten, self._loop, _last_uncaught())

    def __enter__(self) -> Self:
        _open_traces.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        clean_exit = isinstance(error, SystemExit) and not error.code
        self._loop.close(None if clean_exit else error)
        if isinstance(error, Nudged) and self._run.trip is not None:
            raise self._run.tripped() from None

    def log(self, kind: str, /, **data: Any) -> None:
        """Record an event. `plan`, `model`, `tool_result` and `answer` are understood; others are kept."""
        with self._stopping():
            self._loop.log(safe_str(kind), data)

    @contextmanager
    def span(self, name: str, /, **meta: Any) -> Iterator[None]:
        """Time a block. `span("tool", tool=..., input=...)` is a tool call."""
        with self._stopping(), self._loop.span(safe_str(name), meta):
            yield

    def tool(self, function: F, *, writes: bool = False) -> F:
        """Wrap a plain or async function, so that each call to it is recorded and can be stopped.

        Once this trace is finished, a call joins the trace that is open in its thread or task, or warns.
        """
        spec, names = describe_function(function, self._run.redact)
        name, loop = spec.name, self._loop
        with self._run.lock:
            loop.add_tool(spec, writes)
            namesake = self._namesakes.number(name, function)

        original, target = first_wrapped(function) or function, recorded_once(function)

        def successor() -> Callable[..., Any] | None:
            """What to call instead, now that this trace is finished."""
            if is_being_recorded(original):
                return function
            later = _open_traces.innermost()
            if later is not None and (self._run.closed or later._number > self._number):
                if begin not in later._joined:
                    later._joined[begin] = later.tool(function, writes=writes)
                return later._joined[begin]
            if self._run.closed and self._run.trip is None:
                self._run.warn_unguarded(name)
            return None

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenToolCall:
            loop.before_call()
            arguments = named_arguments(names, args, kwargs)
            return loop.live.begin_tool(name, arguments, writes=writes, namesake=namesake)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if self._is_finished() and (instead := successor()):
                return instead(*args, **kwargs)
            # Not `_stopping`: a context manager costs as much as hashing the result.
            try:
                open_call = begin(args, kwargs)
                result = open_call.attempt(lambda: target(*args, **kwargs))
                if isinstance(result, CoroutineType):
                    # An async function behind a lambda or a plain decorator: its work is yet to come.
                    return self._await_coroutine(open_call, result)
                return open_call.returned(result)
            except Halt:
                raise loop.exception() from None

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            if self._is_finished() and (instead := successor()):
                return await instead(*args, **kwargs)
            with self._stopping():
                return await begin(args, kwargs).make_async(lambda: target(*args, **kwargs))

        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
        wrapper = call_async if is_async else call
        setattr(wrapper, WRAPS, original)
        return cast(F, wrapper)

    def dump(self, path: str | os.PathLike[str] | None = None) -> str:
        """The run so far as one JSON document. It is also written to `path`, if one is given."""
        self._loop.settle_calls()
        so_far = self._run.read()
        if so_far.alive:
            so_far.events = [*so_far.events, self._run.ending()]
        text = json.dumps(to_document(so_far), indent=2)
        if path is not None:
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch(0o600)
            target.write_text(text, encoding="utf-8")
        return text

    def _is_finished(self) -> bool:
        """A trace that is used without `with` is never closed, so its answer or its stop counts too."""
        return self._run.closed or self._loop.answered or self._run.trip is not None

    async def _await_coroutine(self, open_call: OpenToolCall, coroutine: Coroutine[Any, Any, Any]) -> Any:
        with self._stopping():
            try:
                self._run.gate()
            except Halt:
                coroutine.close()
                raise
            return await open_call.make_async(lambda: coroutine)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Halt:
            raise self._loop.exception() from None


_open_traces = OpenTraces(AgentTrace._is_finished)


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _close_forgotten(loop: LoggedLoop, uncaught_before: BaseException | None) -> None:
    uncaught = _last_uncaught()
    loop.close(uncaught if uncaught is not uncaught_before and not loop.answered else None)
