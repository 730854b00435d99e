"""Keeps an agent to one run at a time, since it has one memory and one executor."""

import threading
import time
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
# A run that can wait takes a stream for abandoned only once its reader has asked for nothing for so long.
_READERS_PAUSE_SECONDS = 5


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
    idle_since: float = 0.0
    was_taken_over: bool = False

    @property
    def holds_agent(self) -> bool:
        """Not a stream that nobody is reading, nor a sub-agent whose run has ended without waiting for it."""
        is_left_behind = self.live is not None and self.live.agent != "" and self.live.run.closed
        return self.open_calls > 0 and not is_left_behind

    @property
    def may_be_read_on(self) -> bool:
        """An unfinished stream whose reader may only be busy with the last item."""
        if self.stream is None or self.open_calls or (self.live is not None and self.live.run.closed):
            return False
        return time.monotonic() - self.idle_since < _READERS_PAUSE_SECONDS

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
# For each turn that waits for an agent, the turn that has it.
_waits_for: dict[Turn, Turn] = {}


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
        One whose wait could never end is refused.
        """
        turn = Turn(self, current_turn.get())
        with ExitStack() as stack:
            with self._changed:
                while (other := self.latest) and other not in turn.callers():
                    if not (other.holds_agent or (waiter and other.may_be_read_on)):
                        break
                    if waiter is None:
                        raise RuntimeError(f"This agent is already running. {_ADVICE}")
                    waiter.run.gate(waiter.agent)
                    self._wait(turn, other)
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

    def _wait(self, turn: Turn, holder: Turn) -> None:
        _waits_for[turn] = holder
        try:
            self._changed.wait(_POLL_SECONDS)
            if self.latest is holder and _waits_for_itself(turn):
                raise RuntimeError(f"This agent and its caller would wait for each other. {_ADVICE}")
        finally:
            del _waits_for[turn]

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
                turn.idle_since = time.monotonic()
                if self.latest is turn and not (turn.open_calls or turn.stream):
                    outer = (each for each in turn.callers() if each.turns is self and each.holds_agent)
                    self.latest = next(outer, None)
                self._changed.notify_all()


def _waits_for_itself(turn: Turn) -> bool:
    """A turn cannot end while one that began inside it is waiting."""
    waits = _waits_for.copy()
    holders = [waits[turn]]
    for holder in holders:
        holders += {held for each, held in waits.items() if holder in each.callers()}.difference(holders)
    return any(caller in holders for caller in turn.callers())


def one_task_at_a_time(tool: Callable[..., Any]) -> Callable[..., Any]:
    """For sandboxed code's threads, also where nothing is watched. A tool that is no agent is left alone."""
    if MultiStepAgent not in tool.__class__.__mro__:
        return tool
    turn = threading.Lock()

    def in_turn(*args: Any, **kwargs: Any) -> Any:
        with turn:
            return tool(*args, **kwargs)

    return in_turn
