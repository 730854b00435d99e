"""Which `AgentTrace` is open in this thread or task, for the tools that an earlier one wrapped."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# On each wrapper that `AgentTrace.tool` makes. `functools.wraps` hands it on to a decorator's.
WRAPS = "_loudly_wraps"
_being_recorded: ContextVar[object] = ContextVar("loudly_being_recorded", default=None)


class OpenTraces(Generic[T]):
    """Holds them weakly, since a trace that is never closed ends when it is collected."""

    def __init__(self, is_finished: Callable[[T], bool]) -> None:
        self._is_finished = is_finished
        self._here: ContextVar[tuple[weakref.ref[T], ...]] = ContextVar("loudly_traces", default=())

    def add(self, trace: T) -> None:
        others = (each for each in self._open() if each is not trace)
        self._here.set(tuple(map(weakref.ref, (*others, trace))))

    def innermost(self) -> T | None:
        return next(reversed(self._open()), None)

    def _open(self) -> list[T]:
        alive = (reference() for reference in self._here.get())
        return [trace for trace in alive if trace is not None and not self._is_finished(trace)]


def first_wrapped(function: object) -> object | None:
    """What the first trace wrapped, if this is a trace's wrapper, or a partial or decorator of one."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, WRAPS, None) if inspect.isroutine(function) else None


def is_being_recorded(function: object) -> bool:
    """Whether this call came through a later trace's wrapper around an earlier one's."""
    return _being_recorded.get() is function


def recorded_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `search = trace.tool(search)` in trace after trace: the earlier wrapper must not join as well."""
    if (original := first_wrapped(function)) is None:
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        with _recording(original):
            result = function(*args, **kwargs)
        return finish(result) if inspect.iscoroutine(result) else result

    async def finish(coroutine: Any) -> Any:
        with _recording(original):
            return await coroutine

    return call


@contextmanager
def _recording(original: object) -> Iterator[None]:
    token = _being_recorded.set(original)
    try:
        yield
    finally:
        _being_recorded.reset(token)
