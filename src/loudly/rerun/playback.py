"""Serves a run's recorded tool results in place of the tools, or says exactly why it cannot."""

import builtins
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from loudly.settings import Privacy
from loudly.trace.capture import Capture
from loudly.trace.events import (
    AgentEnd,
    AgentStart,
    Code,
    Event,
    Mark,
    ModelCall,
    Nudge,
    StepEnd,
    ToolCall,
    ToolResult,
)
from loudly.trace.run import Run
from loudly.values import decode, to_text

Cause = Literal["not-recorded", "in-doubt", "unknown", "undecodable"] | Mark

_WHY: dict[Cause, str] = {
    "not-recorded": "was not recorded",
    "in-doubt": "is in doubt: it was under way when the run ended, and may have had its effect",
    "unknown": "has no result in the record",
    "undecodable": "has a result that cannot be decoded",
    "omitted": "has only the hash of its result in the record",
    "cut": "has a result that was too large, and was cut",
    "redacted": "has a result that held a secret, and was redacted",
    "opaque": "has a result with an object of which only the repr was kept",
}
_MARKS: tuple[Mark, ...] = ("omitted", "cut", "redacted", "opaque")
_SHOWN = 80

# The type of the error of a step that a nudge cut short, and the last line of its output.
CUT_TYPE = "StepCut"
CUT_NOTICE = (
    "This step was cut short. The calls that had begun may have had their effect. The rest did not run."
)
# What the model is shown of a step that a stop or a crash left unfinished, before the reason.
STOPPED_NOTICE = "This step was stopped before it finished:"


# Given a tool's name, its arguments and a function that really makes the call, it gives the call's result.
CallInterceptor = Callable[[str, dict[str, Any], Callable[[], Any]], Any]


class Unplayable(Exception):
    """A call cannot be served. Generated code can catch this, so note it before you pass it on."""

    def __init__(self, cause: Cause, step: int | None, call: str, detail: str = "") -> None:
        where = "" if step is None else f" in step {step}"
        super().__init__(f"the call `{call}`{where} {_WHY[cause]}{detail}")
        self.cause = cause


@dataclass(eq=False)
class RecordedCall:
    """A call to a tool, or a hand-over to a managed agent."""

    start: ToolCall | AgentStart
    end: ToolResult | AgentEnd | None = None
    taken: bool = False
    # A nudge came while it was open, or for its result, so the code never got that result.
    met_nudge: bool = False

    @property
    def tool(self) -> str:
        return self.start.tool if isinstance(self.start, ToolCall) else self.start.name

    @property
    def hash(self) -> str:
        return self.start.arguments_hash if isinstance(self.start, ToolCall) else self.start.task_hash

    @property
    def arguments(self) -> dict[str, Any]:
        """Tagged data."""
        return self.start.arguments if isinstance(self.start, ToolCall) else {"task": self.start.task}

    def __str__(self) -> str:
        return call_text(self.tool, self.arguments)

    def outcome(self) -> tuple[Any, Exception | None]:
        """A fresh copy of what was returned, or else what was raised. Raises only `Unplayable`."""
        end = self.end
        if end is None:
            raise self._refusal("in-doubt")
        if isinstance(end, AgentEnd) and end.error is not None:
            name, _, message = end.error.partition(": ")
            if name == "Halt":
                raise self._refusal("in-doubt")
            return None, recorded_exception(name, message)
        for mark in _MARKS:
            if mark in end.marks:
                raise self._refusal(mark)
        if isinstance(end, ToolResult) and end.raised:
            return None, recorded_exception(end.raised, to_text(end.result))
        data, known = (
            (end.report, end.report_hash) if isinstance(end, AgentEnd) else (end.result, end.result_hash)
        )
        if not known:
            raise self._refusal("unknown")
        try:
            return decode(data), None
        except ValueError as error:
            raise self._refusal("undecodable", f" ({error})") from None

    @property
    def is_playable(self) -> bool:
        try:
            self.outcome()
        except Unplayable:
            return False
        return True

    def play(self) -> Any:
        """Return what the call returned, or raise what it raised. Else raise `Unplayable`."""
        value, error = self.outcome()
        if error is not None:
            raise error
        return value

    def _refusal(self, cause: Cause, detail: str = "") -> Unplayable:
        return Unplayable(cause, self.start.step, str(self), detail)


class RecordedCalls:
    """Calls match by tool and by the hash of their arguments. Equal calls are served in order, once each.

    `agent` is the id of a managed agent's `AgentStart`, or "" for the run's own agent. `step` is the
    recorded number. `arguments` are real values by name, as the recorder names them. Safe across threads.
    """

    def __init__(self, run: Run) -> None:
        self.calls: list[RecordedCall] = []
        # The agent and the number of each step that was nudged before its code ran.
        self.never_ran: set[tuple[str, int | None]] = set()
        self._capture = Capture(Privacy())
        self._lock = threading.Lock()
        self._by_step: dict[tuple[str, int | None], list[RecordedCall]] = {}
        self._waiting: dict[tuple[str, int | None, str, str], deque[RecordedCall]] = {}
        unfinished: dict[tuple[bool, str], RecordedCall] = {}
        previous: Event = run.start
        last_ended: RecordedCall | None = None
        for event in run.events:
            if isinstance(event, Nudge):
                # A nudge is recorded straight after its cause.
                cause = [last_ended] if last_ended and last_ended.end is previous else []
                for call in [*unfinished.values(), *cause]:
                    call.met_nudge |= call.start.agent == event.agent
                if isinstance(previous, Code | ModelCall):
                    self.never_ran.add((previous.agent, previous.step))
            elif isinstance(event, ToolCall | AgentStart):
                call = unfinished[isinstance(event, ToolCall), event.id] = RecordedCall(event)
                self.calls.append(call)
                self._by_step.setdefault((event.agent, event.step), []).append(call)
                self._waiting.setdefault((event.agent, event.step, call.tool, call.hash), deque()).append(
                    call
                )
            elif isinstance(event, ToolResult | AgentEnd) and (
                ended := unfinished.pop((isinstance(event, ToolResult), event.id), None)
            ):
                ended.end, last_ended = event, ended
            previous = event

    def take(
        self, agent: str, step: int | None, tool: str, arguments: Mapping[str, Any]
    ) -> RecordedCall | None:
        """The next recorded call like this one, which is then used up."""
        digest = self._capture.arguments(arguments).hash
        with self._lock:
            # Some sources do not show the arguments, and then the order alone decides.
            waiting = self._waiting.get((agent, step, tool, digest)) or self._waiting.get(
                (agent, step, tool, "")
            )
            if not waiting:
                return None
            call = waiting.popleft()
            call.taken = True
            return call

    def not_recorded(
        self, agent: str, step: int | None, tool: str, arguments: Mapping[str, Any]
    ) -> Unplayable:
        made = call_text(tool, self._capture.arguments(arguments).data)
        near = next((call for call in self.unused(agent, step) if call.tool == tool), None)
        if near is None:
            return Unplayable("not-recorded", step, made)
        unsure = ", with an object that cannot be compared" if "opaque" in near.start.marks else ""
        return Unplayable("not-recorded", step, made, f": the record has `{near}`{unsure}")

    def of_step(self, agent: str, step: int | None) -> list[RecordedCall]:
        return list(self._by_step.get((agent, step), ()))

    def unused(self, agent: str, step: int | None) -> list[RecordedCall]:
        """The step's recorded calls that nobody has asked for."""
        return [call for call in self.of_step(agent, step) if not call.taken]


def was_cut(end: StepEnd | None) -> bool:
    """Whether a nudge cut the step short. Unlike a stopped step it is over, and the run went on."""
    return bool(end and end.error and (end.error.kind, end.error.type) == ("stopped", CUT_TYPE))


def recorded_exception(name: str, message: str) -> Exception:
    """An exception of that name which says exactly that. It is caught as the built-in of the same name."""
    error = _exception_class(name if name.isidentifier() else "Exception")()
    error.args = (message,)
    return error


@cache
def _exception_class(name: str) -> type[Exception]:
    base = getattr(builtins, name, None)
    if not isinstance(base, type) or not issubclass(base, Exception) or issubclass(base, BaseExceptionGroup):
        base = Exception
    # The built-ins' own methods may want further arguments, or put quotes round the message.
    members = {"__init__": lambda _self, *_args: None, "__str__": lambda self: str(self.args[0])}
    return type(name, (base,), members)


def without_addresses(text: str) -> str:
    """An object's address in memory is another each time that the code runs."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """A call with tagged arguments, short enough for a message."""
    return f"{tool}({', '.join(_argument_texts(arguments))})"


def _argument_texts(arguments: Mapping[str, Any]) -> Iterable[str]:
    for name, data in arguments.items():
        text = repr(data) if isinstance(data, str) else to_text(data)
        yield f"{name}={text if len(text) <= _SHOWN else text[: _SHOWN - 3] + '...'}"
