"""Keeps an agent to one run at a time, since it has one memory and one executor."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from smolagents import FinalAnswerStep, MultiStepAgent

from loudly.adapters.smolagents.hooks import Stream
from loudly.adapters.smolagents.steps import close_stream
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import Halt

_ADVICE = "A smolagents agent has one memory, so it cannot run twice at once: make an agent for each request."
# How often a run that waits for an agent looks whether it has been stopped meanwhile.
_POLL_SECONDS = 0.05


@dataclass(eq=False)
class Turn:
    """One agent's work on one task."""

    turns: "Turns"
    # The turn, of any agent, from inside which this one began.
    caller: "Turn | None"
    # Where it is recorded, from the moment that its run or hand-over has begun.
    live: LiveAgent | None = None
    is_hand_over: bool = False
    # Until that has ended. While its reader asks for nothing, `open_calls` is 0.
    stream: Stream | None = None
    open_calls: int = 0
    was_taken_over: bool = False

    @property
    def holds_agent(self) -> bool:
        """Not a stream that nobody is reading, nor a sub-agent whose run has ended without waiting for it."""
        is_left_behind = self.live is not None and self.live.agent != "" and self.live.run.closed
        return self.open_calls > 0 and not is_left_behind

    def callers(self) -> Iterator["Turn"]:
        turn = self
        while turn.caller is not None:
            yield (turn := turn.caller)

    def call(self, function: Callable[[], Any]) -> Any:
        """Makes it part of this turn, on a thread that did not inherit the context."""
        token = current_turn.set(self)
        try:
            return function()
        finally:
            current_turn.reset(token)


# The turn that this thread works for. A thread that was abandoned at a deadline keeps its old one.
current_turn: ContextVar[Turn | None] = ContextVar("loudly_turn", default=None)


class Turns:
    """Those of one watched agent."""

    def __init__(self) -> None:
        self.latest: Turn | None = None
        self._changed = threading.Condition()

    def own(self) -> Turn | None:
        """The turn of this agent that the calling thread works for."""
        turn = current_turn.get()
        return turn if turn is not None and turn.turns is self else None

    @contextmanager
    def take(self, waiter: LiveAgent | None) -> Iterator[Turn]:
        """If the agent is busy, `waiter` waits for it. That is the agent which calls it: others are refused.

        An unfinished stream is ended. An agent that calls itself cannot wait, and is let through.
        """
        turn = Turn(self, current_turn.get())
        with ExitStack() as stack:
            with self._changed:
                while (other := self.latest) and other.holds_agent and other not in turn.callers():
                    if waiter is None:
                        raise RuntimeError(f"This agent is already running. {_ADVICE}")
                    waiter.run.gate(waiter.agent)
                    self._changed.wait(_POLL_SECONDS)
                if other and other.stream and not other.open_calls:
                    # What the old run raises as it ends is no concern of the new one.
                    with suppress(Halt, Exception):
                        self._close(other, other.stream)
                    other.was_taken_over = True
                self.latest = turn
                stack.enter_context(self._working(turn))
            yield turn

    def extend(self, turn: Turn, stream: Stream) -> Stream:
        """The turn goes on for as long as the stream, which any thread may read."""
        turn.stream = stream
        return self._read(turn, stream)

    def _read(self, turn: Turn, stream: Stream) -> Stream:
        item = None
        try:
            while True:
                with self._working(turn):
                    if turn.was_taken_over and not isinstance(item, FinalAnswerStep):
                        raise RuntimeError(f"This run was ended, since its agent began another. {_ADVICE}")
                    if (item := next(stream, None)) is None:
                        return
                yield item
        finally:
            self._close(turn, stream)

    def _close(self, turn: Turn, stream: Stream) -> None:
        # Under the lock, since smolagents writes the unfinished step to the memory.
        with self._changed, self._working(turn):
            turn.stream = None
            close_stream(stream)

    @contextmanager
    def _working(self, turn: Turn) -> Iterator[None]:
        with self._changed:
            turn.open_calls += 1
        token = current_turn.set(turn)
        try:
            yield
        finally:
            current_turn.reset(token)
            with self._changed:
                turn.open_calls -= 1
                if self.latest is turn and not (turn.open_calls or turn.stream):
                    outer = (each for each in turn.callers() if each.turns is self and each.holds_agent)
                    self.latest = next(outer, None)
                self._changed.notify_all()


def one_task_at_a_time(tool: Callable[..., Any]) -> Callable[..., Any]:
    """For sandboxed code's threads, also where nothing is watched. A tool that is no agent is left alone."""
    if MultiStepAgent not in tool.__class__.__mro__:
        return tool
    turn = threading.Lock()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with turn:
            return tool(*args, **kwargs)

    return in_turn
