"""Plays one agent's recorded part through a real smolagents agent, and compares each step."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from smolagents import ActionStep, CodeAgent, FinalAnswerStep, ToolCallingAgent
from smolagents.agent_types import handle_agent_output_types

from loudly.adapters.smolagents.describe import tool_spec
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.replay.compare import (
    ends_in_value,
    plain_error,
    plain_output,
    prints_in,
    same_error,
    same_output,
    without_last_value,
)
from loudly.adapters.smolagents.replay.stubs import (
    CODE_TAGS,
    ReplayModel,
    ReplayTool,
    agent_type_of,
    recorded_reply,
)
from loudly.adapters.smolagents.steps import close_stream, error_of
from loudly.rerun.playback import CUT_NOTICE, RecordedCall, RecordedCalls, Unplayable, call_text, was_cut
from loudly.rerun.replay_report import Difference, Replay, What
from loudly.rerun.replay_script import Obstacle, Script, recorded_value
from loudly.rerun.write_tools import WriteTools
from loudly.sandbox.errors import EndStep
from loudly.trace.capture import Capture
from loudly.trace.events import AgentStart, Answer, StepError, ToolResult, ToolSpec
from loudly.trace.printing import safe_str
from loudly.trace.run import Run, Step


class _ReplayOver(Exception):
    """Unwinds the code once the replay has its verdict."""


class _CutAgain(Exception):
    """Ends a ToolCallingAgent's step at the call at which a nudge cut it short."""


@dataclass
class ReplayContext:
    """What the agents of one replay share."""

    run: Run
    scripts: dict[str, Script]
    calls: RecordedCalls
    capture: Capture
    result: Replay
    # None lets all of today's tools run.
    writes: WriteTools | None
    sandbox_options: dict[str, Any]
    cleanup: ExitStack
    lock: threading.RLock = field(default_factory=threading.RLock)
    # By agent, since a managed agent keeps its variables from one task to the next.
    sandboxes: dict[tuple[str, ...], Sandbox] = field(default_factory=dict)

    @property
    def over(self) -> bool:
        return self.result.verdict != "same"

    def block(self, why: str) -> None:
        if not self.over:
            self.result.obstacle = why

    def note(self, text: str) -> None:
        if text not in self.result.notes:
            self.result.notes.append(text)


class Player:
    def __init__(self, context: ReplayContext, script: Script, today: Any) -> None:
        self._context, self._script, self._today = context, script, today
        self._steps = script.finished
        self._agent_type = agent_type_of(script)
        self._model = ReplayModel()
        self._box: Sandbox | None = None
        self._sees_calls = "tool-calls" not in context.run.start.lacks
        self._same_executor = script.briefing.executor in ("sandbox", "unconfined")

    def play(self) -> None:
        if len(self._steps) < len(self._script.steps):
            left = self._script.steps[len(self._steps)].number
            self._context.note(f"step {left} did not finish in the recorded run, so it is not replayed")
        if not self._steps:
            return
        try:
            self._cue(0)
            stream = self._agent().run(self._script.briefing.task, stream=True)
            try:
                self._follow(stream)
            finally:
                close_stream(stream)
        except Obstacle as obstacle:
            self._context.block(str(obstacle))

    def _follow(self, stream: Iterator[Any]) -> None:
        answer = self._script.answer
        answered = answer is not None and not answer.made_up and self._steps == self._script.steps
        steps = (item for item in stream if isinstance(item, ActionStep))
        for count, replayed in enumerate(steps, 1):
            self._compare(replayed)
            is_last = count == len(self._steps)
            if replayed.is_final_answer:
                final = next(item for item in stream if isinstance(item, FinalAnswerStep))
                self._compare_answer(final.output, answer, is_last)
            elif is_last and answered and answer:
                self._differ("answer", answer.text, None)
            if self._context.over:
                return
            self._context.result.steps += 1
            if is_last or replayed.is_final_answer:
                return
            self._cue(count)

    def _cue(self, index: int) -> None:
        self._step: Step = self._steps[index]
        self._model.plan = self._script.plans.get(index, "")
        # What the step has done so far: met its cut, or given an answer that is refused.
        self._was_cut_again = (self._script.agent, self._step.number) in self._context.calls.never_ran
        self._refused: list[Any] = []
        self._model.reply = recorded_reply(self._script, self._step, runs_code=not self._was_cut_again)
        if self._box:
            self._box._next_step = self._step.number

    def _agent(self) -> Any:
        script, today = self._script, self._today
        if self._agent_type not in ("CodeAgent", "ToolCallingAgent"):
            raise Obstacle(
                "replay needs the run of a smolagents CodeAgent or ToolCallingAgent, "
                f"and this agent is {self._agent_type or 'of no known type'}"
            )
        specs = self._specs()
        answering = specs.pop("final_answer", None)
        if today is None and answering and len(answering.inputs) > 1:
            raise Obstacle("the agent had a `final_answer` tool of its own, so replay needs --agent")
        tools = [ReplayTool(spec, self._call) for spec in specs.values() if not spec.is_agent]
        shared = {
            "tools": [*tools, today.tools["final_answer"]] if today else tools,
            "model": self._model,
            "max_steps": len(self._steps),
            "planning_interval": script.planning_interval,
            "final_answer_checks": [
                *(today.final_answer_checks if today else [self._recorded_check]),
                self._recorded_refusal,
            ],
            "verbosity_level": -1,
        }
        if self._agent_type == "CodeAgent":
            self._box = self._sandbox()
            self._box._next_step = self._step.number
            agent = CodeAgent(executor=self._box, code_block_tags=CODE_TAGS, **shared)
        else:
            agent = ToolCallingAgent(**shared)
        agent.managed_agents = {n: ReplayTool(spec, self._call) for n, spec in specs.items() if spec.is_agent}
        agent.state.update(recorded_value(script.briefing.variables, "the task's variables"))
        if script.briefing.variables and script.briefing.marks:
            self._context.note(
                f"the task or its variables are not stored whole ({', '.join(script.briefing.marks)})"
            )
        return agent

    def _specs(self) -> dict[str, ToolSpec]:
        if self._today is not None:
            tools = self._today.tools | self._today.managed_agents
            return {name: self._context.capture.stored_spec(tool_spec(tool)) for name, tool in tools.items()}
        specs = {spec.name: spec for spec in self._script.briefing.tools}
        listed = set(specs)
        # An import may know a tool only from its calls.
        for step in self._steps:
            for call in self._context.calls.of_step(self._script.agent, step.number):
                if call.tool not in listed:
                    is_agent = isinstance(call.start, AgentStart)
                    spec = specs.setdefault(call.tool, ToolSpec(name=call.tool, is_agent=is_agent))
                    spec.inputs = spec.inputs | {name: {"nullable": True} for name in call.arguments}
        return specs

    def _sandbox(self) -> Sandbox:
        context, path = self._context, self._script.path
        if path not in context.sandboxes:
            options = dict(context.sandbox_options)
            allowed = getattr(self._today, "authorized_imports", self._script.briefing.imports)
            options["imports"] = [*options.get("imports", ()), *allowed]
            context.sandboxes[path] = context.cleanup.enter_context(Sandbox(**options))
        return context.sandboxes[path]

    def _recorded_check(self, *_: Any, **__: Any) -> bool:
        error = self._step.end and self._step.end.error
        return not (error and error.kind == "check")

    def _recorded_refusal(self, answer: Any, *_: Any, **__: Any) -> bool:
        if self._step.number in self._script.nudged:
            self._refused.append(handle_agent_output_types(answer))
        return not self._refused

    def _cut(self) -> BaseException:
        self._was_cut_again = True
        return EndStep() if self._box else _CutAgain()

    def _call(self, name: str, arguments: dict[str, Any], make: Callable[[Any], Any]) -> Any:
        context, place = self._context, (self._script.agent, self._step.number)
        # One call at a time, so that none starts after the one that differs.
        with context.lock:
            if context.over:
                raise _ReplayOver
            recorded = context.calls.take(*place, name, arguments)
            if (
                recorded is None
                and was_cut(self._step.end)
                and not (self._box and context.calls.unused(*place))
            ):
                raise self._cut()
            if recorded is not None and recorded.met_nudge:
                if isinstance(recorded.start, AgentStart):
                    self._hand_over(recorded.start)
                if not (self._box or was_cut(self._step.end)):
                    # A parallel call failed first, so the step has that error and shows no results.
                    return None
                raise self._cut()
            if recorded is None and self._sees_calls:
                self._unexpected(name, arguments)
                raise _ReplayOver
            live = None if self._today is None else self._today.tools.get(name)
            if live is not None and (context.writes is None or name not in context.writes):
                return self._call_live(recorded, lambda: make(live))
            if recorded is None:
                needs = "--live-writes" if live is not None else "a record that shows its calls"
                context.block(
                    f"step {place[1]} calls `{name}`, whose result is not recorded: that needs {needs}"
                )
                raise _ReplayOver
            if isinstance(recorded.start, AgentStart):
                self._hand_over(recorded.start)
            try:
                return recorded.play()
            except Unplayable as refusal:
                context.block(str(refusal))
                raise

    def _unexpected(self, name: str, arguments: dict[str, Any]) -> None:
        context, place = self._context, (self._script.agent, self._step.number)
        unused = context.calls.unused(*place)
        expected = next((call for call in unused if call.tool == name), unused[0] if unused else None)
        if expected and expected.tool == name and "opaque" in expected.start.marks:
            context.block(str(context.calls.not_recorded(*place, name, arguments)))
        made = call_text(name, context.capture.arguments(arguments).data)
        self._differ("calls", str(expected) if expected else None, made)

    def _call_live(self, recorded: RecordedCall | None, call: Callable[[], Any]) -> Any:
        value = call()
        end = recorded and recorded.end
        if isinstance(end, ToolResult) and end.result_hash not in (
            "",
            self._context.capture.value(value).hash,
        ):
            self._context.note(f"`{end.tool}` returns something else in step {end.step} than it did")
        return value

    def _hand_over(self, start: AgentStart) -> None:
        context = self._context
        today = self._today and self._today.managed_agents.get(start.name)
        if context.writes is not None and context.writes.is_declared(start.name):
            today = None
        script = context.scripts.get(start.id)
        if script is None or not script.steps:
            context.note(f"the record has no steps of `{start.name}`, so only its report is served")
            return
        # Its own calls come from other threads, and take the lock themselves.
        context.lock.release()
        try:
            Player(context, script, today).play()
        finally:
            context.lock.acquire()
        if context.over:
            raise _ReplayOver

    def _compare(self, replayed: Any) -> None:
        context, end = self._context, self._step.end
        assert end is not None
        if was_cut(end):
            self._compare_cut(replayed, end.output)
            return
        refused = self._script.nudged.get(self._step.number)
        if refused and self._refused:
            self._compare_answer(self._refused[0], refused, is_last=True)
        is_final = replayed.is_final_answer or bool(self._refused)
        error = None if self._refused else self._error_of(replayed)
        if not same_error(end.error, error, same_executor=self._same_executor):
            if end.error and end.error.kind == "policy" and not self._same_executor and not context.over:
                context.note("the recorded executor refused this code, and the sandbox does not")
            self._differ("error", plain_error(end.error), plain_error(error))
        # A call with wrong arguments is recorded, but never reaches its tool.
        unused = context.calls.unused(self._script.agent, self._step.number)
        if unused and not (error and error.kind == "tool"):
            self._differ("calls", str(unused[0]), None)
        if refused and not self._refused:
            self._differ("answer", refused.text, None)
        output = context.capture.text(safe_str(replayed.observations or ""))
        if is_final and self._agent_type != "CodeAgent":
            return
        old, new = end.output or prints_in(end.error), output.data
        # An answer is compared as such, and not as the step's last value.
        if is_final or (
            replayed.code_action and not self._same_executor and not ends_in_value(replayed.code_action)
        ):
            old, new = without_last_value(old), without_last_value(new)
        if output.hash == end.output_hash or (not end.output_hash and context.run.start.origin != "loudly"):
            return
        if not same_output(old, new, same_executor=self._same_executor or self._agent_type != "CodeAgent"):
            self._differ("output", plain_output(old), plain_output(new))

    def _compare_cut(self, replayed: Any, recorded_output: str) -> None:
        """The step must make the same calls, and print the same, up to where it was cut short."""
        context = self._context
        unused = context.calls.unused(self._script.agent, self._step.number)
        if not self._box and replayed.error is not None:
            # A call with wrong arguments is recorded, but never reaches its tool.
            refused = [call for call in unused if isinstance(call.end, ToolResult) and call.end.raised]
            unused = [call for call in unused if call not in refused]
            self._was_cut_again |= any(call.met_nudge for call in refused)
        if unused:
            self._differ("calls", str(unused[0]), None)
        elif not self._was_cut_again:
            self._differ("error", "The step was cut short.", plain_error(self._error_of(replayed)))
        elif self._box:
            old = without_last_value(recorded_output.removesuffix(CUT_NOTICE))
            new = without_last_value(context.capture.text(safe_str(replayed.observations or "")).data)
            if not same_output(old, new, same_executor=self._same_executor):
                self._differ("output", plain_output(old), plain_output(new))

    def _compare_answer(self, value: Any, answer: Answer | None, is_last: bool) -> None:
        context = self._context
        text = context.capture.text(safe_str(value))
        if answer is None and is_last and ("answer" in context.run.start.lacks or not self._sees_answers()):
            context.note("the record does not hold the answer, so that is not compared")
        elif answer is None or answer.made_up or not is_last:
            self._differ("answer", None, text.data)
        elif answer.value is not None and not answer.marks and context.run.start.origin == "loudly":
            typed = context.capture.value(value)
            if typed.hash != context.capture.value(recorded_value(answer.value, "the answer")).hash:
                self._differ("answer", answer.text, text.data if text.data != answer.text else repr(value))
        elif text.hash != answer.text_hash and (
            "redacted" in answer.marks or plain_output(text.data) != plain_output(answer.text)
        ):
            self._differ("answer", answer.text, text.data)

    def _sees_answers(self) -> bool:
        """A stop or a crash can come between the last step and its answer."""
        end = self._context.run.end
        return self._context.run.start.origin == "loudly" and end is not None and end.outcome != "stopped"

    def _error_of(self, step: Any) -> StepError | None:
        if step.error is None:
            return None
        return error_of(step, self._context.capture.text(safe_str(step.error)).data)

    def _differ(self, what: What, recorded: str | None, replayed: str | None) -> None:
        if not self._context.over:
            agent = "/".join(self._script.path)
            self._context.result.difference = Difference(self._step.number, agent, what, recorded, replayed)
