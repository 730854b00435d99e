"""A run as it was read, and the same events grouped into steps and calls."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from loudly.settings.options import Prices
from loudly.trace.cost.bill import Bill, prices_of
from loudly.trace.events import (
    UNANSWERED,
    AgentStart,
    Answer,
    Code,
    Event,
    ModelCall,
    Nudge,
    RunEnd,
    RunStart,
    StepEnd,
    StepStart,
    ToolCall,
    ToolResult,
    Trip,
)
from loudly.trace.findings import Finding


@dataclass(slots=True)
class Call:
    start: ToolCall
    # None: the call is in doubt, or the source does not show results.
    result: ToolResult | None = None


@dataclass(slots=True)
class Step:
    number: int
    start: StepStart
    # Names of the managed agents from the outermost to this step's own. Empty for the run's own agent.
    agents: tuple[str, ...] = ()
    models: list[ModelCall] = field(default_factory=list)
    code: Code | None = None
    calls: list[Call] = field(default_factory=list)
    end: StepEnd | None = None

    @property
    def tokens(self) -> int | None:
        return _total_tokens(self.models)

    @property
    def tokens_estimated(self) -> bool:
        return any(model.estimated for model in self.models)

    @property
    def status(self) -> Literal["ok", "error", "retry"]:
        last = self.calls[-1].result if self.calls else None
        if (self.end and self.end.error) or (last and not last.ok):
            return "error"
        # After a failure, a reply in words alone tries nothing again.
        acts = self.code or self.calls or any(model.requests for model in self.models)
        if not acts and any(model.reply_hash for model in self.models):
            return "ok"
        return "retry" if self.start.retry or any(call.start.retry for call in self.calls) else "ok"


@dataclass
class Run:
    # The first is always a RunStart.
    events: list[Event]
    # The path of the file that it was read from, or "-".
    source: str = ""
    # Its recorder still holds the file open.
    alive: bool = False
    # What the reader should know of the file, such as a torn last line.
    notes: list[str] = field(default_factory=list)

    @property
    def start(self) -> RunStart:
        first = self.events[0]
        assert isinstance(first, RunStart)
        return first

    @property
    def id(self) -> str:
        return self.start.run_id

    @cached_property
    def end(self) -> RunEnd | None:
        return next((event for event in reversed(self.events) if type(event) is RunEnd), None)

    @cached_property
    def trip(self) -> Finding | None:
        """What stopped the run while it was recorded."""
        return next((event.finding for event in self.events if type(event) is Trip), None)

    @cached_property
    def answer(self) -> Answer | None:
        """The run's own last answer, unless a nudge refused it and the run went on."""
        is_refused = False
        for event in reversed(self.events):
            if type(event) is Answer and not event.agent:
                return None if is_refused or UNANSWERED in event.hints else event
            if type(event) is Nudge and event.refuses_answer and not event.agent:
                is_refused = event.finding != self.trip
        return None

    @cached_property
    def models(self) -> list[ModelCall]:
        return [event for event in self.events if type(event) is ModelCall]

    @cached_property
    def calls(self) -> list[Call]:
        calls: list[Call] = []
        waiting: dict[str, Call] = {}
        for event in self.events:
            if type(event) is ToolCall:
                waiting[event.id] = call = Call(event)
                calls.append(call)
            elif type(event) is ToolResult and event.id in waiting:
                waiting.pop(event.id).result = event
        return calls

    @cached_property
    def steps(self) -> dict[int, Step]:
        steps: dict[int, Step] = {}
        agents: dict[str, tuple[str, ...]] = {}
        # No kind of event has subclasses, and `type` is several times as fast as a failing `isinstance`.
        for event in self.events:
            if type(event) is AgentStart:
                agents[event.id] = (*agents.get(event.agent, ()), event.name)
            elif type(event) is StepStart and event.step is not None:
                steps[event.step] = Step(event.step, event, agents.get(event.agent, ()))
            elif step := steps.get(event.step or 0):
                if type(event) is ModelCall:
                    step.models.append(event)
                elif type(event) is Code:
                    step.code = event
                elif type(event) is StepEnd:
                    step.end = event
        for call in self.calls:
            if step := steps.get(call.start.step or 0):
                step.calls.append(call)
        return steps

    @property
    def tool_calls(self) -> int | None:
        return None if "tool-calls" in self.start.lacks else len(self.calls)

    @property
    def tokens(self) -> int | None:
        # A live run says what it lacks before it knows, and may count some tokens after all.
        is_partial = "tokens" in self.start.lacks and self.start.origin != "loudly"
        return None if is_partial else _total_tokens(self.models)

    @cached_property
    def bill(self) -> Bill:
        """At the prices of the run and of the project, until `price_at` gives others."""
        return Bill(prices_of(self.start), self.events)

    def price_at(self, prices: Prices) -> None:
        self.bill = Bill(prices, self.events)

    @property
    def seconds(self) -> float | None:
        if self.end and self.end.ms is not None:
            return self.end.ms / 1000
        times = [event.time for event in self.events if event.time is not None]
        return max(times) - min(times) if len(times) > 1 else None


def _total_tokens(models: list[ModelCall]) -> int | None:
    known = [model.tokens for model in models if model.tokens is not None]
    return sum(known) if known else None
