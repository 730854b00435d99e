"""`AgentTrace`: the recorder and its tripwires for a hand-written loop."""

import functools
import inspect
import json
import os
import sys
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CoroutineType, TracebackType
from typing import Any, Self, TypeVar, Unpack, cast

from loudly.recorder.functions import Namesakes, describe_function
from loudly.recorder.loop import Loop
from loudly.recorder.recording import Recording
from loudly.recorder.scope import named_arguments
from loudly.recorder.setup import make_setup
from loudly.recorder.stop import Halt
from loudly.settings.keywords import RunOptions, takes_run_options
from loudly.trace.builder import Briefing, describe
from loudly.trace.events import ToolCall
from loudly.trace.runfile import to_document

F = TypeVar("F", bound=Callable[..., Any])


class AgentTrace:
    """Records one run of any agent loop, and raises `Tripped` when it goes wrong. Takes `watch`'s options."""

    @takes_run_options
    def __init__(self, job: str | None = None, *, task: str = "", **options: Unpack[RunOptions]) -> None:
        """Start the run. An option left out comes from `loudly.toml`, then from `pyproject.toml`.

        Args:
            job: Groups runs. By default the script's name.
            task: What the agent was asked to do.
        """
        setup = make_setup(job, **options)
        self._recording = recording = Recording(setup)
        recording.start(Briefing(task=describe(task), agent_type="AgentTrace"))
        self._loop = Loop(recording)
        self._namesakes = Namesakes()
        self.job = setup.job
        self.run_id = recording.run_id
        self.path = recording.path
        # A loop that never closes its trace has not crashed for that.
        weakref.finalize(self, _close_forgotten, self._loop, _last_uncaught())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        clean_exit = isinstance(error, SystemExit) and not error.code
        self._loop.close(None if clean_exit else error)

    def log(self, kind: str, /, **data: Any) -> None:
        """Record an event. `plan`, `model`, `tool_result` and `answer` are understood; others are kept."""
        with self._stopping():
            self._loop.log(describe(kind), data)

    @contextmanager
    def span(self, name: str, /, **meta: Any) -> Iterator[None]:
        """Time a block. `span("tool", tool=..., input=...)` is a tool call."""
        with self._stopping(), self._loop.span(describe(name), meta):
            yield

    def tool(self, function: F, *, writes: bool = False) -> F:
        """Wrap a plain or async function, so that each call to it is recorded and can be stopped."""
        spec, names = describe_function(function, self._recording.capture.scrub)
        name, loop = spec.name, self._loop
        with self._recording.lock:
            loop.add_tool(spec, writes)
            namesake = self._namesakes.number(name, function)

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
            loop.before_call()
            arguments = named_arguments(names, args, kwargs)
            return loop.scope.start_call(name, arguments, writes=writes, namesake=namesake)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            # Not `_stopping`: a context manager costs as much as hashing the result.
            try:
                start, started = begin(args, kwargs), time.perf_counter()
                try:
                    result = loop.scope.wait_for_tool(lambda: function(*args, **kwargs), start)
                except BaseException as error:
                    loop.scope.raised(start, error, started)
                    raise
                if isinstance(result, CoroutineType):
                    # An async function behind a lambda or a plain decorator: its work is yet to come.
                    return self._await_coroutine(start, result)
                return loop.scope.returned(start, result, started)
            except Halt:
                raise self._recording.tripped(loop.answer) from None

        @functools.wraps(function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self._stopping():
                return await self._await(begin(args, kwargs), lambda: function(*args, **kwargs))

        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
        return cast(F, call_async if is_async else call)

    def dump(self, path: str | os.PathLike[str] | None = None) -> str:
        """The run so far as one JSON document. It is also written to `path`, if one is given."""
        self._loop.settle_calls()
        run = self._recording.read()
        if run.alive:
            run.events = [*run.events, self._recording.ending()]
        text = json.dumps(to_document(run), indent=2)
        if path is not None:
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.touch(0o600)
            target.write_text(text, encoding="utf-8")
        return text

    async def _await(self, start: ToolCall, call: Callable[[], Awaitable[Any]]) -> Any:
        scope, started = self._loop.scope, time.perf_counter()
        try:
            result = await self._loop.await_call(start, call)
        except BaseException as error:
            scope.raised(start, error, started)
            raise
        return scope.returned(start, result, started)

    async def _await_coroutine(self, start: ToolCall, coroutine: Coroutine[Any, Any, Any]) -> Any:
        with self._stopping():
            try:
                self._recording.gate()
            except Halt:
                coroutine.close()
                raise
            return await self._await(start, lambda: coroutine)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Halt:
            raise self._recording.tripped(self._loop.answer) from None


def _last_uncaught() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _close_forgotten(loop: Loop, uncaught_before: BaseException | None) -> None:
    uncaught = _last_uncaught()
    loop.close(uncaught if uncaught is not uncaught_before and not loop.answered else None)
