"""One run of an agent that calls a model, then the tools that it asks for, until it answers.

An adapter makes one for each run, and translates its framework's hooks into these calls:

    with watcher.new_loop(Briefing(task=task)) as loop:      # or `loop.end(error)`, from a hook
        loop.describe(model=name, tools=specs)               # as soon as they are known
        note = loop.take_note()                              # show it to the model, if there is one
        await loop.begin_model(name).make_async(ask)         # or `.make`, or `.returned` and `.raised`
        await loop.call_tool_async(tool, arguments, id, run) # or `begin_tool`, with hooks
        loop.reject(id, error)                               # a request that never reached its tool
        loop.pause()                                         # the run waits for a person
        loop.answer(value)                                   # False if refused: go on, or `end` will stop

A step is a model call with the tool calls that it asked for. Once the run is stopped, each call raises
`Halt`. The end of the loop turns that into `Tripped`, and so does `as_tripped()` around a hook.

A loop that is made inside `call_tool_async` of another, or by `sub_agent`, is part of that run. Its end lets
`Halt` through to its manager's.

With `on_stop="answer"`, `call_tool_async` gives the model a text in place of raising. Where `begin_model`
raises `Halt` and `live.answers_after_stop`, end the run with the text of `live.closing_answer`.
"""

import threading
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

from loudly.recorder import notes
from loudly.recorder.calls import OpenHandOver, OpenModelCall, Reply
from loudly.recorder.delegation import InsideTool
from loudly.recorder.frameworks import Framework
from loudly.recorder.live_agent import LiveAgent, begin_run
from loudly.recorder.live_run import LiveRun
from loudly.recorder.loop_calls import CallRejected, LoopModelCall, LoopToolCall, as_arguments, as_fields
from loudly.recorder.setup import Setup
from loudly.recorder.stop import AgentHalt, Halt
from loudly.rules.analysis.english import name_words
from loudly.rules.analysis.writes import READING, is_write
from loudly.settings import SettingsError
from loudly.trace.builder import UNKNOWN, Briefing
from loudly.trace.events import MAY_HAVE_WRITTEN, UNANSWERED, Answer, StepError, ToolCall, ToolSpec
from loudly.trace.printing import safe_str
from loudly.trace.usage import Usage, estimate_tokens


class ToolLoop:
    """The run starts at its first call, since a framework may not know its model and tools before that."""

    def __init__(
        self,
        framework: Framework,
        setup: Setup | None,
        briefing: Briefing,
        *,
        name: str = "agent",
        manager: LiveAgent | None = None,
        on_start: Callable[[LiveRun], None] = lambda run: None,
    ) -> None:
        """`setup` is None only for a sub-agent that is not watched itself."""
        self.framework, self.manager = framework, manager
        # Further fields of `RunStart`.
        self.fields: dict[str, Any] = {}
        self._setup, self._name, self._on_start = setup, name, on_start
        self._briefing = replace(briefing, agent_type=framework.name)
        self._tools = {spec.name: spec for spec in briefing.tools}
        self._answer_tools: set[str] = set()
        # For the caller's tags: hooks may run in another thread or task.
        self._context = copy_context()
        self._starting = threading.Lock()
        self._live: LiveAgent | None = None
        self._hand_over: OpenHandOver[LiveAgent] | None = None
        # By id, the requests of the latest reply that have not reached a tool, and the calls of this step.
        self._requests: dict[str, Mapping[str, Any]] = {}
        self._calls: dict[str, LoopToolCall] = {}
        self._model_call: LoopModelCall | None = None
        self._step_error: StepError | None = None
        self._answer: Any = UNKNOWN
        # The size of the conversation, counted only for a model that reports no usage.
        self._characters = 0
        self._has_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.end(error)

    @property
    def live(self) -> LiveAgent:
        if self._live is None:
            with self._starting:
                self._live = self._live or self._context.run(self._start)
        return self._live

    @property
    def has_started(self) -> bool:
        return self._live is not None

    @property
    def has_answered(self) -> bool:
        """Whether an answer stands, with no model call since."""
        return self._answer is not UNKNOWN

    @property
    def is_steered(self) -> bool:
        """Whether a false answer is met with more than `Tripped`, and so must be judged before the end."""
        options = self.live.run.setup.options
        return bool(options.nudges) or options.on_stop == "answer"

    def note_history(self) -> None:
        """Before the first call: the run starts from earlier replies, on which its answer may rest."""
        self.fields["continues"] = self.fields.get("continues") or "unknown"

    def note_earlier_calls(self, tools: Iterable[str] | None) -> None:
        """Before the first call: the tools that this task used before a pause, or None if that is unknown.

        The answer may speak of their work. Any that does not just read may have written, as a sub-agent.
        """
        assert self._setup is not None
        options = self._setup.options
        if tools is None or any(
            is_write(each, options) or READING.isdisjoint(name_words(each)) for each in tools
        ):
            self.fields["hints"] = (MAY_HAVE_WRITTEN,)

    def knows(self, tool: str) -> bool:
        """So that a tool's spec need not be made again at every step."""
        return tool in self._tools

    def describe(
        self, *, tools: Iterable[ToolSpec] = (), answer_tools: Iterable[str] = (), **briefed: Any
    ) -> None:
        """`briefed` are fields of `Briefing`, and count only before the first call. Tools may come later.

        `answer_tools` name what the model may ask for besides tools: structured answers, and hand-offs.
        """
        if self._live is None:
            self._briefing = replace(self._briefing, **briefed)
        self._answer_tools.update(answer_tools)
        for spec in tools:
            if self._live is not None and spec.name not in self._tools:
                self._live.add_tool(spec)
            self._tools[spec.name] = spec

    def sub_agent(self, name: str, briefing: Briefing, setup: Setup | None = None) -> "ToolLoop":
        """For an agent that the framework itself runs: a hand-off, or a subgraph. End it before this one."""
        return ToolLoop(self.framework, setup, briefing, name=name, manager=self.live)

    def hand_off(self, to: str) -> None:
        """For a sub-agent that passes the task on, before its `end`. This report shows a cycle as a loop."""
        self._answer = f"Handed off to {to}."

    def stop_with(self, halt: AgentHalt) -> None:
        """For a sub-agent that was to be stopped alone, but whose report nobody waits for."""
        run, agent = self.live.run, self.live.agent
        if (finding := run.steering.stopped.get(halt.agent)) is None:
            return
        if self.manager is None:
            run.stop(finding)
        elif agent not in run.steering.stopped:
            run.steering.stop_agent(finding, agent)

    def take_note(self) -> str | None:
        """Before `begin_model`. It ends the last step, which may itself earn a nudge."""
        self._end_step()
        return self.live.take_nudge()

    def begin_model(self, model: str | None = None) -> OpenModelCall:
        self._end_step()
        self._answer = UNKNOWN
        self.live.run.setup.require_price(model)
        self.live.next_step()
        self._model_call = LoopModelCall(self.live.run, self.live, self._read_reply, model, "step")
        return self._model_call

    def begin_step(self) -> None:
        """One without a model call, where the framework's own loop calls tools."""
        self._end_step()
        self.live.next_step()

    def join_model(self, model: str | None, *, is_aside: bool = False) -> OpenModelCall:
        """A further call in the open step: of a parallel branch, or aside from the loop, as a tool's own."""
        live = self.live
        if is_aside:
            return live.begin_model(self.framework.read_reply, model=model, purpose="aside")
        return live.begin_model(self._read_reply, model=model)

    def begin_tool(
        self, tool: str, arguments: dict[str, Any], id: str = "", *, writes: bool = False
    ) -> LoopToolCall:
        """`id` is that of the model's request. A call that was paused in this step goes on as itself."""
        live = self.live
        with live.run.lock:
            live.run.gate(live.agent)
            self._requests.pop(id, None)
            if (call := self._calls.get(id)) and call.is_paused:
                call.is_paused = False
                return call
            if live.step is None:
                # An approved call comes before any model call.
                live.next_step()
            start = live.start_call(tool, arguments, writes=writes)
            call = self._calls[id or start.id] = LoopToolCall(self.framework, live, start)
        return call

    def open_call(self, id: str) -> LoopToolCall | None:
        """For a hook that sees a tool's exception before the framework turns it into a result."""
        return self._calls.get(id)

    async def call_tool_async(
        self, tool: str, arguments: dict[str, Any], id: str, function: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Beyond hooks, this holds `max_seconds`, takes in sub-agents, and withholds a call after a nudge."""
        results: list[Any] = []

        async def work() -> Any:
            with InsideTool(self.live) as inside:
                results.append(await function())
            return inside.stop_report or results[0]

        try:
            call = self.begin_tool(tool, arguments, id)
            return call.withhold_if_nudged() or await call.make_async(work)
        except Halt as halt:
            if not self.live.answers_after_stop:
                raise
            return results[0] if results else notes.missing_result(str(halt))

    def record_hosted_call(
        self, tool: str, arguments: dict[str, Any], result: Any, ok: bool | None = None
    ) -> None:
        """A call that was made elsewhere: by the provider, as a web search is, or during a pause."""
        with suppress(Halt):
            self.live.end_call(self._past_call(tool, arguments), result, None, ok)

    def record_rejection(self, tool: str, arguments: Any, reason: str) -> None:
        """A person or a guardrail kept this call from its tool, and the model was told `reason`."""
        with suppress(Halt):
            self.live.fail_call(self._past_call(tool, arguments), CallRejected(reason), None)

    def reject(self, id: str, error: BaseException | str) -> None:
        """The framework turned this request down, as for bad arguments. Unknown tools need no call."""
        if (request := self._requests.pop(id, None)) is None:
            return
        with suppress(Halt):
            call = self._past_call(request["name"], request.get("arguments"))
            self.live.fail_call(call, error, None, "InvalidToolCall" if isinstance(error, str) else None)

    def reject_answer(self, error: BaseException) -> None:
        """The framework's own validation turned the answer down, and the model is asked again."""
        self._step_error = StepError(message=safe_str(error), kind="check", type=type(error).__name__)

    def pause(self, reason: str = "it waits for a person's approval") -> None:
        if self.manager is None:
            self.live.run.interruption = reason

    def answer(self, value: Any) -> bool:
        """False if a nudge refuses it. `take_note` then has what the model must be told."""
        self._end_step()
        self.live.run.gate(self.live.agent)
        if self.live.nudge is None:
            self.live.answer(as_fields(value))
            if self.manager is None:
                # `Tripped` has the answer in its own type.
                self.live.run.answer = value
            self.live.run.gate(self.live.agent)
        self._answer = value if self.live.nudge is None else UNKNOWN
        return self.has_answered

    @contextmanager
    def as_tripped(self) -> Iterator[None]:
        """Around a hook whose exception may reach the user's code before the loop ends."""
        try:
            yield
        except Halt:
            if self.manager is not None or self.live.run.trip is None:
                raise
            raise self.live.run.tripped() from None

    def end(self, error: BaseException | None = None) -> None:
        """Raises `Tripped` if the run was stopped, or in a sub-agent `Halt`. The caller raises `error`."""
        # These two are what `_start` raises, for a run that may not start.
        if self._has_ended or (self._live is None and isinstance(error, Halt | SettingsError)):
            return
        self._has_ended, live = True, self.live
        is_out_of_steps = error is not None and self.framework.is_step_limit(error)
        with suppress(Halt):
            self._end_step(error)
            live.run.gate(live.agent)
            if is_out_of_steps:
                live.emit(Answer(made_up=True, hints=(UNANSWERED,)))
            elif isinstance(error, CancelledError):
                self.pause("it was cancelled")
            elif error is None and not live.run.interruption:
                live.stop_if_nudged()
        if self._hand_over is None:
            live.run.__exit__(None, None if is_out_of_steps and not live.run.trip else error, None)
        else:
            self._hand_over.end(as_fields(self._answer), error)

    def read_closing_reply(self, response: Any) -> Reply:
        """For `live.closing_answer`. Its requests are never run."""
        return self._with_usage(self.framework.read_reply(response))

    def _start(self) -> LiveAgent:
        briefing, setup = replace(self._briefing, tools=list(self._tools.values())), self._setup
        if self.manager is None:
            assert setup is not None
            live = begin_run(setup, briefing, **self.fields)
        else:
            options = setup.options if setup else None
            self._hand_over = self.manager.begin_agent(self._name, briefing, options=options)
            live = self._hand_over.child
        # An exception would end the framework's run, and not just the step.
        live.run.steering.never_cut.add(live.agent)
        self._on_start(live.run)
        return live

    def _past_call(self, tool: str, arguments: Any) -> ToolCall:
        if self.live.step is None:
            # What was settled during a pause comes before any model call.
            self.live.next_step()
        return self.live.start_call(tool, as_arguments(arguments), made=True)

    def _read_reply(self, response: Any) -> Reply:
        reply = self.framework.read_reply(response)
        with self.live.run.lock:
            self._requests |= {each.get("id") or f"#{at}": each for at, each in enumerate(reply.requests)}
        return self._with_usage(reply)

    def _with_usage(self, reply: Reply) -> Reply:
        if reply.usage:
            return reply
        read = self._characters or len(self._briefing.prompt) + len(self._briefing.task)
        written = len(reply.text or "") + sum(len(safe_str(each)) for each in reply.requests)
        self._characters = read + written + 1
        usage = Usage(input=estimate_tokens(read), output=estimate_tokens(written), estimated=True)
        return replace(reply, usage=usage)

    def _end_step(self, failure: BaseException | None = None) -> None:
        live = self.live
        with live.run.lock:
            if self._model_call is not None:
                self._model_call.give_up(Halt() if live.run.trip else failure)
            for id, request in list(self._requests.items()):
                if (name := request["name"]) not in self._tools and name not in self._answer_tools:
                    self.reject(id, f"There is no tool named {name!r}.")
            for call in self._calls.values():
                if call.is_paused:
                    call.leave_unanswered()
                if self._characters:
                    self._characters += call.result_length()
            error, self._step_error, self._requests, self._calls = self._step_error, None, {}, {}
            if live.step is not None:
                live.end_step(error=error)
