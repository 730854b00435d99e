"""Hooks one smolagents agent. Every private method of its loop that we wrap is in this file."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from smolagents import ActionStep, AgentMaxStepsError, FinalAnswerStep, MultiStepAgent, PlanningStep

from loudly.adapters.smolagents.code_steps import WatchedExecutor, runs_tools_remotely
from loudly.adapters.smolagents.describe import describe_agent
from loudly.adapters.smolagents.model_calls import ClosingModel, PlanModel, StepModel, content_text
from loudly.adapters.smolagents.stand_in import standing_in
from loudly.adapters.smolagents.steps import close_stream, end_step
from loudly.adapters.smolagents.tool_calls import WatchedTool, arguments_of
from loudly.recorder.recording import Recording, describe
from loudly.recorder.scope import Scope, ms_since
from loudly.recorder.setup import Setup
from loudly.recorder.stop import Halt
from loudly.trace.events import AgentStart
from loudly.trace.plans import plan_steps

if TYPE_CHECKING:
    from loudly.adapters.smolagents.resume.going_on import GoingOn, Team

_ATTRIBUTE = "_loudly_watcher"

# Which agent this thread works for, and in which run. It outlives the run on an abandoned thread.
_working_for: ContextVar[tuple["Watcher", Scope] | None] = ContextVar("loudly_working_for", default=None)
_handed_to: ContextVar[tuple["Watcher", Scope] | None] = ContextVar("loudly_handed_to", default=None)


class Watcher:
    def __init__(self, agent: Any) -> None:
        # None for a managed agent that is only recorded as part of its manager's run.
        self.setup: Setup | None = None
        self.last_recording: Recording | None = None
        self.before_run: Callable[[], None] | None = None
        # Only during `resume`: what is left of the old run, and this agent's own part in it.
        self.team: Team | None = None
        self.going_on: GoingOn | None = None
        # Answers a call from the record, or else makes it by its last argument.
        self.serve: Callable[[str, dict[str, Any], Callable[[], Any]], Any] | None = None
        self._agent = agent
        self._scope: Scope | None = None
        hooks: dict[str, Callable[..., Any]] = {
            "_run_stream": self._run,
            "_step_stream": self._step,
            "_generate_planning_step": self._plan,
            "provide_final_answer": self._close,
            "execute_tool_call": self._execute_tool_call,
        }
        for name, hook in hooks.items():
            if hasattr(agent, name):
                setattr(agent, name, partial(hook, _original(agent, name)))
        setattr(agent, _ATTRIBUTE, self)

    @staticmethod
    def find(agent: object) -> "Watcher | None":
        return getattr(agent, _ATTRIBUTE, None)

    @staticmethod
    def of(agent: Any) -> "Watcher":
        return Watcher.find(agent) or Watcher(agent)

    def find_scope(self) -> Scope | None:
        working = _working_for.get()
        # The stock executor's thread does not inherit context variables.
        return working[1] if working is not None and working[0] is self else self._scope

    def call(self, tool: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
        """Every call to a tool or a managed agent comes through here."""
        if self.serve is not None:
            return self.serve(tool.name, arguments, partial(self._call, tool, arguments, call))
        return self._call(tool, arguments, call)

    def _call(self, tool: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
        scope = self.find_scope()
        if scope is None:
            return call()
        if tool.name == "final_answer":
            scope.recording.gate()
            return call()
        # Far quicker than `isinstance`, which runs Python for an abstract class.
        if MultiStepAgent in tool.__class__.__mro__:
            return _hand_over(scope, tool, arguments, call)
        return scope.call_tool(tool.name, arguments, call)

    def _run(self, original: Callable[..., Any], task: str, *args: Any, **kwargs: Any) -> Iterator[Any]:
        handed = _handed_to.get()
        scope = handed[1] if handed is not None and handed[0] is self else None
        going_on = self.going_on = self.team.take_up(self._agent, scope) if self.team else None
        start = partial(original, task, *args, **kwargs)
        stream = going_on.stream(start) if going_on else start()
        if scope is not None:
            return self._follow(scope, stream, [])
        return stream if self.setup is None else self._record(self.setup, task, stream)

    def _record(self, setup: Setup, task: str, stream: Generator[Any, None, None]) -> Iterator[Any]:
        agent, previous = self._agent, self.last_recording
        if self.before_run is not None:
            self.before_run()
        self.last_recording = recording = Recording(setup)
        links = {"continues": previous.run_id if previous and len(agent.memory.steps) > 1 else None}
        recording.start(
            lacks=("tool-calls", "tool-results") if runs_tools_remotely(agent) else (),
            **(self.team.links if self.team else links),
            **describe_agent(agent, task, recording.capture, running=True),
        )
        answers: list[Any] = []
        try:
            yield from self._follow(Scope(recording), stream, answers)
        except BaseException as error:
            recording.close(error)
            if recording.trip is not None and isinstance(error, Halt | Exception):
                raise recording.tripped(answers[0] if answers else None) from None
            raise

    def _follow(self, scope: Scope, stream: Generator[Any, None, None], answers: list[Any]) -> Iterator[Any]:
        """Pass the loop's own stream through, and record each step as it comes out finished."""
        self._scope = scope
        self.send_watched_tools()
        try:
            if self.going_on is not None:
                self.going_on.announce(scope)
            while (item := self._advance(scope, stream)) is not None:
                if isinstance(item, ActionStep) and scope.step is not None:
                    end_step(scope, item)
                    scope.recording.gate()
                elif isinstance(item, PlanningStep):
                    text = content_text(item.model_output_message.content)
                    scope.plan(text, plan_steps(text))
                elif isinstance(item, FinalAnswerStep):
                    answers.append(item.output)
                    self._answer(scope, item.output)
                yield item
        finally:
            close_stream(stream)
            if self._scope is scope:
                self._scope = None

    def _advance(self, scope: Scope, stream: Iterator[Any]) -> Any:
        token = _working_for.set((self, scope))
        try:
            return next(stream, None)
        finally:
            _working_for.reset(token)

    def _answer(self, scope: Scope, output: Any) -> None:
        steps = self._agent.memory.steps
        made_up = bool(steps) and isinstance(getattr(steps[-1], "error", None), AgentMaxStepsError)
        scope.answer(content_text(output) if made_up else output, made_up=made_up)
        scope.recording.gate()
        if not scope.agent:
            # Now, since a reader of the stream need not ask for more after the answer.
            scope.recording.close()

    def send_watched_tools(self) -> None:
        agent = self._agent
        if getattr(agent, "python_executor", None) and not runs_tools_remotely(agent):
            tools = {**agent.tools, **agent.managed_agents}
            agent.python_executor.send_tools(
                {name: WatchedTool(tool, self.call) for name, tool in tools.items()}
            )

    def _step(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        scope = self.find_scope()
        with ExitStack() as stack:
            if scope is not None:
                scope.recording.gate()
                reply = self.going_on.begin_step(stack, *args, **kwargs) if self.going_on else None
                scope.start_step(resumed=reply is not None)
                model = StepModel if reply is None else reply
                stack.enter_context(standing_in(self._agent, "model", model, self.find_scope))
                if getattr(self._agent, "python_executor", None):
                    stack.enter_context(
                        standing_in(self._agent, "python_executor", WatchedExecutor, self.find_scope)
                    )
            yield from original(*args, **kwargs)

    def _plan(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        if self.going_on is not None and "step" in kwargs:
            kwargs["step"] = self.going_on.planned_step(kwargs["step"])
        with standing_in(self._agent, "model", PlanModel, self.find_scope):
            yield from original(*args, **kwargs)

    def _close(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with standing_in(self._agent, "model", ClosingModel, self.find_scope):
            return original(*args, **kwargs)

    def _execute_tool_call(self, original: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        tool = self._agent.tools.get(tool_name) or self._agent.managed_agents.get(tool_name)
        if tool is None:
            return original(tool_name, arguments)
        wrapped: list[Exception] = []

        def call() -> Any:
            try:
                return original(tool_name, arguments)
            except Exception as error:
                # Record what the tool raised, not the message that smolagents puts around it.
                wrapped.append(error)
                cause = error.__cause__ or error
            raise cause

        try:
            return self.call(tool, arguments_of(tool, (arguments,), {}), call)
        except Exception:
            if not wrapped:
                raise
        raise wrapped[0]


def _original(agent: Any, name: str) -> Callable[..., Any]:
    """Looks at the class on each call, so that an instrumentor that patches it later still works."""
    own: Callable[..., Any] | None = vars(agent).get(name)
    return own or (lambda *args, **kwargs: getattr(type(agent), name)(agent, *args, **kwargs))


def _hand_over(scope: Scope, agent: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
    scope.recording.gate()
    described = describe_agent(agent, describe(arguments.get("task", "")), scope.recording.capture)
    task_hash = scope.recording.capture.arguments(arguments).hash
    watcher = Watcher.of(agent)
    start = AgentStart(name=agent.name, task_hash=task_hash, **described)
    start.resumed = watcher.team is not None and watcher.team.hand_over(agent, task_hash)
    child = scope.start_agent(start)
    token = _handed_to.set((watcher, child))
    started = time.perf_counter()
    try:
        report = call()
    except BaseException as error:
        scope.end_agent(child, None, error, ms_since(started))
        raise
    finally:
        _handed_to.reset(token)
    scope.end_agent(child, report, None, ms_since(started))
    scope.recording.gate()
    return report
