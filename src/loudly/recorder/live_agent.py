"""What an adapter drives: one agent's part of a live run. It takes raw values, from any thread or task.

    agent = begin_run(setup, Briefing(task=task, tools=specs))
    with agent.run:                                  # closes the run, and turns a stop into `Tripped`
        agent.next_step()
        agent.begin_model(read_reply).make(ask)      # wrapped; or `await call.make_async(ask)`
        call = agent.begin_tool("search", {"q": q})  # or in two hooks: one begins the call,
        call.returned(result)                        # and one ends it; or `call.raised(error)`
        hand_over = agent.begin_agent("helper", Briefing(task=part))
        hand_over.make(lambda: drive(hand_over.child))
        agent.finish(answer)

Once the run is stopped, each of these raises `Halt`, so a framework that swallows one meets the next.

Steering. `StepCut` and `AgentHalt` are kinds of `Halt`, so catch them first.

`nudges`
    After a nudge, the calls of that step raise `StepCut`: catch it around the step, and end the step
    (with an error of the kind "stopped", if it was cut). An adapter that cannot catch it adds its
    agent to `run.steering.never_cut`. Before each model call, `agent.take_nudge()` gives the note
    that the model must be shown, or None. `finish` and `answer` may be refused: `agent.nudge` is then
    set, and the loop goes on. Where it cannot go on, call `agent.stop_if_nudged()`.
`stop_scope="agent"`
    The calls of a sub-agent that is stopped alone raise `AgentHalt`. `hand_over.make` catches it, and
    returns the report for the manager. With hooks, end it with `hand_over.end`.
`on_stop="answer"`
    Catch `Halt` inside `with agent.run`, and if `agent.answers_after_stop`, return
    `agent.closing_answer(read_reply, ask, model)`. `ask(prompt)` calls that model with its history, the
    prompt and no tools; it is not called after a budget stop. The run then closes without raising `Tripped`.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Self, TypeVar

from loudly.recorder import notes
from loudly.recorder.calls import OpenHandOver, OpenModelCall, OpenToolCall, Reply, ms_since, refuse_call
from loudly.recorder.live_run import LiveRun
from loudly.recorder.setup import Setup
from loudly.recorder.stop import Halt
from loudly.rules.checker import is_budget
from loudly.rules.managed_limits import own_limits
from loudly.settings import Options
from loudly.trace.builder import UNKNOWN, Briefing, Builder, Purpose
from loudly.trace.events import Abandoned, Nudge, StepError, ToolCall
from loudly.wording.stop_line import stop_line

T = TypeVar("T")

_REMEMBERED_CALLS = 256


def begin_run(setup: Setup, briefing: Briefing, **fields: Any) -> "LiveAgent":
    """Start a run, and give its own agent. `fields` are further fields of `RunStart`."""
    setup.require_price(briefing.model)
    run = LiveRun(setup)
    run.start(briefing, **fields)
    agent = LiveAgent(run)
    agent.own_model = briefing.model
    return agent


class LiveAgent(Builder):
    """The builder, with the latch and the time limit around each call."""

    def __init__(self, run: LiveRun, agent: str = "") -> None:
        super().__init__(run.context, agent)
        self.run = run
        self._recent_calls: set[tuple[str, str]] = set()

    def next_step(self) -> None:
        """End the open step, if any, and start another."""
        with self.run.lock:
            if self.step is not None:
                self.end_step()
            self.run.gate(self.agent)
            self.start_step()

    @property
    def nudge(self) -> Nudge | None:
        """The nudge that its model has yet to be shown."""
        return self.run.steering.waiting(self.agent)

    def take_nudge(self) -> str | None:
        """The note for the model, once. The step is then no longer cut."""
        with self.run.lock:
            return self.run.steering.take(self.agent)

    def stop_if_nudged(self) -> None:
        """For a model that cannot be told any more: the error stops the run after all."""
        if nudge := self.nudge:
            self.take_nudge()
            self.run.stop(nudge.finding)
        self.run.gate(self.agent)

    @property
    def answers_after_stop(self) -> bool:
        return not self.agent and self.run.trip is not None and self.run.setup.options.on_stop == "answer"

    def closing_answer(
        self, read: Callable[[Any], Reply], ask: Callable[[str], Any], model: str | None = None
    ) -> str:
        """The recorded answer of a stopped run: the line that says so, then the reply of one model call."""
        started, outcome = time.perf_counter(), None
        if prompt := self._closing_prompt():
            wait = self.run.time_limit.wait
            try:
                outcome = read(wait(lambda: ask(prompt)) if self.run.abandons_calls else ask(prompt))
            except (Halt, Exception) as error:
                return self._close_with(error, started, model)
        return self._close_with(outcome, started, model)

    async def closing_answer_async(
        self, read: Callable[[Any], Reply], ask: Callable[[str], Awaitable[Any]], model: str | None = None
    ) -> str:
        started, outcome = time.perf_counter(), None
        if prompt := self._closing_prompt():
            wait = self.run.time_limit.wait_async
            try:
                outcome = read(await (wait(lambda: ask(prompt)) if self.run.abandons_calls else ask(prompt)))
            except (Halt, Exception) as error:
                return self._close_with(error, started, model)
        return self._close_with(outcome, started, model)

    def begin_model(
        self, read: Callable[[Any], Reply], *, model: str | None = None, purpose: Purpose = "step"
    ) -> OpenModelCall:
        """`read` translates the framework's response, and must not raise."""
        self.run.gate(self.agent)
        self.run.setup.require_price(model)
        return OpenModelCall(self.run, self, read, model, purpose)

    def begin_tool(
        self, tool: str, arguments: dict[str, Any], *, writes: bool = False, namesake: int = 0
    ) -> OpenToolCall:
        """Raises `Halt` if a rule stops the run at this very call, which must then not be made."""
        start = self.start_call(tool, arguments, writes=writes, namesake=namesake)
        return OpenToolCall(self.run, self, start)

    def begin_agent(
        self,
        name: str,
        briefing: Briefing,
        arguments: Mapping[str, Any] | None = None,
        *,
        resumed: bool = False,
        options: Options | None = None,
    ) -> OpenHandOver[Self]:
        """Hand a task to a sub-agent. `arguments` are those of the hand-over, if more than the task.

        `options` are those that it was watched with itself, whose limits hold until it hands back.
        """
        self.run.gate(self.agent)
        limits = options and own_limits(options)
        child = self.start_agent(name, briefing, arguments, resumed=resumed, options=limits)
        child.own_model = briefing.model
        if limits and limits.max_seconds:
            self.run.time_agent(child.agent, limits.max_seconds)
        return OpenHandOver(self.run, self, child)

    def finish(self, answer: Any, *, made_up: bool = False) -> None:
        """End the open step and record the answer. `made_up`: it was forced when the steps ran out."""
        if self.step is not None:
            self.end_step()
        self.answer(answer, made_up=made_up)
        self.run.gate(self.agent)

    def wait_for(self, what: Literal["model", "code"], work: Callable[[], T]) -> T:
        """Holds `max_seconds` over work that is no call: a chunk of a stream, code, or a whole loop."""
        if not self.run.abandons_calls:
            return work()
        with self.run.time_limit.under_way(Abandoned(what=what, agent=self.agent, step=self.step)):
            return self.run.time_limit.wait(work)

    def hash_of(self, arguments: Mapping[str, Any]) -> str:
        """The hash that a call or a hand-over with these arguments is recorded with."""
        return self._capture.arguments(arguments).hash

    def start_step(self, *, resumed: bool = False, id: str = "") -> None:
        # Steps are numbered in the order in which they are stored.
        with self.run.lock:
            super().start_step(resumed=resumed, id=id)

    def end_step(
        self, output: str | None = None, error: StepError | None = None, *, ms: float | None = None
    ) -> None:
        self.run.scan_workspace(self.agent, self.step)
        super().end_step(output, error, ms=ms)
        self.run.steering.end_cut(self.agent)

    def answer(self, value: Any, *, made_up: bool = False, after_stop: bool = False, id: str = "") -> None:
        self.run.scan_workspace(self.agent, self.step)
        if not self.agent:
            self.run.answer = "" if value is UNKNOWN else value
        super().answer(value, made_up=made_up, after_stop=after_stop, id=id)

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
        run = self.run
        if run.setup.workspace:
            with run.lock:
                self._scan_if_repeated((tool, call.arguments_hash))
                run.emit(call, gated=True)
        else:
            run.emit(call, gated=True)
        if run.may_halt and not made:
            try:
                run.gate(self.agent)
            except Halt as halt:
                refuse_call(self, call, halt)
                raise
        return call

    def _for_agent(self, agent: str) -> Self:
        self.run.steering.managers[agent] = self.agent
        return type(self)(self.run, agent)

    def _closing_prompt(self) -> str | None:
        """None where no model may be called: a budget is spent, or the one call has been made."""
        run = self.run
        assert run.trip is not None
        if self.step is not None:
            self.end_step(error=StepError(message=f"Stopped by {run.trip.rule}.", kind="stopped"))
        is_spent = run.answered_stop or is_budget(run.trip) or run.is_over_budget()
        return None if is_spent else notes.closing_prompt(run.trip)

    def _close_with(self, outcome: Reply | BaseException | None, started: float, model: str | None) -> str:
        assert self.run.trip is not None
        text, ms = stop_line(self.run.trip.rule), ms_since(started)
        if isinstance(outcome, Reply):
            model, cut = model or outcome.model, outcome.cut_short
            self.model(
                outcome.text, usage=outcome.usage, model=model, cut_short=cut, purpose="closing", ms=ms
            )
            text = f"{text}\n\n{outcome.text or ''}".strip()
        elif outcome is not None:
            error = "The time ran out." if isinstance(outcome, Halt) else outcome
            self.model(None, model=model, purpose="closing", error=error, ms=ms)
        self.run.answered_stop = True
        self.answer(text, after_stop=True)
        return text

    def _duration(self, given: float | None, started: float | None = None) -> float | None:
        ms = super()._duration(given, started)
        return ms and round(ms, 2)

    def _scan_if_repeated(self, call: tuple[str, str]) -> None:
        """Code may have edited a file since the same call last ran, and then the repeat is no loop."""
        if call in self._recent_calls:
            self.run.scan_workspace(self.agent, self.step)
        elif len(self._recent_calls) >= _REMEMBERED_CALLS:
            self._recent_calls.clear()
        self._recent_calls.add(call)
