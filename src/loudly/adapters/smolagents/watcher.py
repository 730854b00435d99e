"""Watches one smolagents agent. Every private method of its loop that we wrap is in this file."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial, update_wrapper
from typing import Any

from smolagents import (
    ActionStep,
    AgentError,
    AgentMaxStepsError,
    FinalAnswerStep,
    MultiStepAgent,
    PlanningStep,
    RunResult,
)

from loudly.adapters.base import BaseWatcher
from loudly.adapters.smolagents.code_steps import WatchedExecutor, runs_tools_remotely, unwinding
from loudly.adapters.smolagents.confining import with_working_folder
from loudly.adapters.smolagents.describe import describe_agent
from loudly.adapters.smolagents.hooks import RunHooks, Stream, TaskHooks
from loudly.adapters.smolagents.model_calls import (
    ClosingModel,
    PlanModel,
    StepModel,
    answering_with,
    content_text,
)
from loudly.adapters.smolagents.proxy import Proxy, proxied
from loudly.adapters.smolagents.steering import StepSteering, answer_after_stop, deliver_nudge
from loudly.adapters.smolagents.stepping import SteppedRun
from loudly.adapters.smolagents.steps import (
    close_stream,
    end_step,
    halt_if_closed,
    is_interrupt,
    latest_task,
    note_view,
)
from loudly.adapters.smolagents.team import require_prices
from loudly.adapters.smolagents.tool_calls import WatchedTool, execute_watched
from loudly.adapters.smolagents.turns import Turn, Turns, current_turn
from loudly.recorder.delegation import InsideTool, manager_for
from loudly.recorder.live_agent import LiveAgent, begin_run
from loudly.recorder.setup import Setup
from loudly.recorder.stop import AgentHalt, Halt, StepCut
from loudly.recorder.tagging import current_tags, tagged
from loudly.rerun.playback import CallInterceptor
from loudly.trace.printing import safe_str

# Parallel calls may be the first to reach a managed agent, and it must get only one watcher.
_attaching = threading.Lock()


class Watcher(BaseWatcher):
    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        # Confines managed agents that were added since `watch`.
        self.before_run: Callable[[Any], None] | None = None
        self._run_hooks, self._task_hooks = RunHooks(), TaskHooks()
        self._interceptor: CallInterceptor | None = None
        self._agent = agent
        # The observation of the latest step, before callbacks changed it.
        self._own_observation: object = None
        self._steering = StepSteering(agent)
        self._turns = Turns()
        self._stepped: SteppedRun | None = None
        wrappers: dict[str, Callable[..., Any]] = {
            "run": self._run_to_result,
            "_validate_final_answer": self._check_answer,
            "_run_stream": self._run,
            "step": self._single_step,
            "_step_stream": self._step,
            "_generate_planning_step": self._plan,
            "provide_final_answer": self._closing_answer,
            "execute_tool_call": self._execute_tool_call,
            "write_memory_to_messages": self._messages,
        }
        # What was set on the agent itself under these names before it was watched.
        self._overrides = {name: vars(agent)[name] for name in wrappers if name in vars(agent)}
        # `copy` and `deepcopy` look this up on the instance.
        agent.__reduce_ex__ = self._reduce
        for name, wrapper in wrappers.items():
            if hasattr(agent, name):
                wrapped = partial(wrapper, _original(agent, name))
                setattr(agent, name, update_wrapper(wrapped, getattr(agent, name), updated=()))

    @staticmethod
    def of(agent: Any) -> "Watcher":
        with _attaching:
            return Watcher.find(agent) or Watcher(agent)

    def _reduce(self, _protocol: int) -> tuple[Any, ...]:
        """A copy gets a watcher of its own, since our wrappers would drive the original."""
        state = {
            name: value._real if issubclass(type(value), Proxy) else value
            for name, value in vars(self._agent).items()
            if value is not self and getattr(getattr(value, "func", value), "__self__", None) is not self
        }
        return self._blank_copy, (), state

    def _blank_copy(self) -> Any:
        made = object.__new__(type(self._agent))
        vars(made).update(self._overrides)
        watcher = Watcher(made)
        watcher.setup, watcher.before_run = self.setup, self.before_run
        return made

    @contextmanager
    def using_hooks(self, hooks: RunHooks) -> Iterator[None]:
        self._run_hooks = hooks
        try:
            yield
        finally:
            self._run_hooks, self._task_hooks = RunHooks(), TaskHooks()

    @contextmanager
    def intercepting_calls(self, interceptor: CallInterceptor) -> Iterator[None]:
        """A call that the interceptor answers itself is neither made nor recorded."""
        self._interceptor = interceptor
        try:
            yield
        finally:
            self._interceptor = None

    def in_turn(self) -> AbstractContextManager[Turn]:
        """Keeps other runs off the agent. Raises `RuntimeError` if a run from elsewhere is under way."""
        own = self._turns.own()
        if own is not None and own.open_calls and (own.live is None or own.is_hand_over):
            # It was taken for this very run, by `run`, `resume` or a manager.
            return nullcontext(own)
        caller = current_turn.get()
        if caller is not None and caller.live is not None:
            return self._turns.take(caller.live)
        return self._turns.take(manager_for(self.setup) if self.setup else None)

    def find_live(self) -> LiveAgent | None:
        turn = self._find_turn()
        return None if turn is None else turn.live

    def _find_turn(self) -> Turn | None:
        # The stock executor's thread does not inherit context variables.
        return self._turns.own() or self._turns.latest

    def call(self, tool: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
        """Every call to a tool or a managed agent comes through here."""
        try:
            if self._interceptor is not None:
                return self._interceptor(tool.name, arguments, partial(self._call, tool, arguments, call))
            return self._call(tool, arguments, call)
        except (StepCut, AgentHalt) as halt:
            raise unwinding(getattr(self._agent, "python_executor", None), halt) from None

    def _call(self, tool: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
        turn = self._find_turn()
        if turn is None or (live := turn.live) is None:
            return call()
        if live.run.closed and turn is self._turns.own():
            raise Halt("closed")
        if tool.name == "final_answer":
            live.run.gate(live.agent)
            return call()
        # Far quicker than `isinstance`, which runs Python for an abstract class.
        if MultiStepAgent in tool.__class__.__mro__:
            return turn.call(partial(_hand_over, live, tool, arguments, call))
        return live.begin_tool(tool.name, arguments).make(partial(_inside_tool, turn, live, call))

    def _run_to_result(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self.in_turn() as turn:
            result = original(*args, **kwargs)
        if isinstance(result, RunResult) and turn.live is not None and turn.live.run.answered_stop:
            # smolagents calls any run a success that ends in an answer.
            result.state = "stopped"
        return result

    def _run(self, original: Callable[..., Any], task: str, *args: Any, **kwargs: Any) -> Stream:
        with self.in_turn() as turn:
            self._task_hooks = self._run_hooks.begin_task(self._agent, managed=turn.is_hand_over)
            stream = self._task_hooks.stream(partial(original, task, *args, **kwargs))
            return self._turns.extend(turn, self._recorded(turn, task, stream))

    def _recorded(self, turn: Turn, task: str, stream: Stream) -> Stream:
        if turn.live is not None:
            return self._follow(turn, turn.live, stream)
        if self.setup is None:
            return stream
        manager = manager_for(self.setup)
        # In a tool of another smolagents agent it makes a run of its own: those have managed agents.
        if manager is not None and manager.agent in manager.run.steering.never_cut:
            return self._join_run(turn, manager, self.setup, task, stream)
        return self._record_run(turn, self.setup, task, stream, current_tags())

    def _join_run(self, turn: Turn, manager: LiveAgent, setup: Setup, task: str, stream: Stream) -> Stream:
        if self.before_run is not None:
            self.before_run(self._agent)
        briefing = describe_agent(self._agent, task, running=True)
        hand_over = manager.begin_agent(self._agent.name or "agent", briefing, options=setup.options)
        self.latest_run, item = manager.run, None
        try:
            for item in self._follow(turn, hand_over.child, stream):
                yield item
        except BaseException as error:
            hand_over.end(None, error)
            raise
        hand_over.end(getattr(item, "output", None), None)

    def _begin_run(self, setup: Setup, task: str) -> LiveAgent:
        agent, previous = self._agent, self.latest_run
        if self._stepped is not None:
            self._stepped.close()
            self._stepped = None
        # Models and managed agents may have changed since `watch`.
        require_prices(agent, setup)
        if self.before_run is not None:
            self.before_run(agent)
        continues = previous.run_id if previous and len(agent.memory.steps) > 1 else None
        live = begin_run(
            setup,
            describe_agent(agent, task, running=True),
            lacks=("tool-calls", "tool-results") if runs_tools_remotely(agent) else (),
            **self._run_hooks.links(continues),
        )
        self.latest_run = live.run
        return live

    def _record_run(
        self, turn: Turn, setup: Setup, task: str, stream: Stream, tags: Mapping[str, str]
    ) -> Stream:
        """`tags` are those in force at `run`: a stream may be read later, or on another thread."""
        with tagged(tags):
            live = self._begin_run(setup, task)
        with live.run:
            try:
                yield from self._follow(turn, live, stream)
                return
            except (Halt, Exception):
                if not live.answers_after_stop or live.run.closed:
                    raise
            final = answer_after_stop(self._agent, live)
        self._agent._finalize_step(final)
        yield final

    def _single_step(self, original: Callable[..., Any], memory_step: Any) -> Any:
        """`agent.step()`, called from the user's own loop."""
        agent = self._agent
        own = self._turns.own()
        if self.setup is None or (own is not None and own.live is not None):
            return original(memory_step)
        with self.in_turn() as turn:
            if self._stepped is None or not self._stepped.covers_next_step(agent):
                task = getattr(latest_task(agent), "task", "")
                self._stepped = SteppedRun(agent, self._begin_run(self.setup, task))
            turn.live = self._stepped.live
            self.send_watched_tools()
            return self._stepped.take_step(self._steering, memory_step, original)

    def _follow(self, turn: Turn, live: LiveAgent, stream: Stream) -> Stream:
        """Pass the loop's own stream through, and record each step as it comes out finished."""
        turn.live = live
        self.send_watched_tools()
        try:
            self._task_hooks.started(live)
            while (item := self._advance(live, stream)) is not None:
                if isinstance(item, ActionStep) and live.step is not None:
                    note_view(live, item, self._own_observation)
                    end_step(live, item, self._steering.cut)
                    if not self._steering.was_interrupted:
                        live.run.gate(live.agent)
                elif isinstance(item, PlanningStep):
                    text = content_text(item.model_output_message.content)
                    live.plan(text)
                elif isinstance(item, FinalAnswerStep):
                    self._answer(live, item.output)
                yield item
        finally:
            close_stream(stream)
            if self._turns.latest is turn:
                self._steering.has_accepted = False

    def _advance(self, live: LiveAgent, stream: Iterator[Any]) -> Any:
        try:
            return next(stream, None)
        except AgentError as error:
            if is_interrupt(self._agent, error) and not live.agent:
                live.run.interruption = "agent.interrupt() was called"
            raise

    def _answer(self, live: LiveAgent, output: Any) -> None:
        steps = self._agent.memory.steps
        made_up = bool(steps) and isinstance(getattr(steps[-1], "error", None), AgentMaxStepsError)
        if not self._steering.has_accepted:
            live.finish(content_text(output) if made_up else output, made_up=made_up)
        # The loop is over, so a model that is nudged only now cannot be told.
        live.stop_if_nudged()
        if not live.agent:
            # Now, since a reader of the stream need not ask for more after the answer.
            live.run.close()

    def send_watched_tools(self) -> None:
        agent = self._agent
        if getattr(agent, "python_executor", None) and not runs_tools_remotely(agent):
            tools = {**agent.tools, **agent.managed_agents}
            agent.python_executor.send_tools(
                {name: WatchedTool(tool, self.call) for name, tool in tools.items()}
            )

    def _step(
        self, original: Callable[..., Any], memory_step: Any, *args: Any, **kwargs: Any
    ) -> Iterator[Any]:
        live = self.find_live()
        if live is None:
            yield from original(memory_step, *args, **kwargs)
            return
        live.run.gate(live.agent)
        halt_if_closed(live)
        self._tell_model()
        self._steering.begin_step()
        is_single = self._stepped is not None and self._stepped.live is live
        with self._task_hooks.around_step(memory_step) as reply:
            live.start_step(resumed=reply is not None)
            with (
                self._watching_model(StepModel if reply is None else answering_with(reply)),
                self._watching_code(),
            ):
                try:
                    step = original(memory_step, *args, **kwargs)
                    yield from self._steering.follow(live, memory_step, step, is_single=is_single)
                finally:
                    self._own_observation = memory_step.observations

    def _check_answer(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if not self._steering.has_accepted:
            original(*args, **kwargs)

    def _messages(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return with_working_folder(self._agent, original(*args, **kwargs))

    def _tell_model(self) -> None:
        if live := self.find_live():
            deliver_nudge(self._agent, live)

    def _watching_model(self, kind: type[Proxy]) -> AbstractContextManager[None]:
        return proxied(self._agent, "model", kind, self.find_live)

    def _watching_code(self) -> AbstractContextManager[None]:
        if not getattr(self._agent, "python_executor", None):
            return nullcontext()
        return proxied(self._agent, "python_executor", WatchedExecutor, self.find_live)

    def _plan(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        if "step" in kwargs:
            kwargs["step"] = self._task_hooks.plan_step_number(kwargs["step"])
        self._tell_model()
        with self._watching_model(PlanModel):
            yield from original(*args, **kwargs)

    def _closing_answer(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._tell_model()
        with self._watching_model(ClosingModel):
            return original(*args, **kwargs)

    def _execute_tool_call(self, original: Callable[..., Any], tool_name: str, arguments: Any) -> Any:
        tool = self._agent.tools.get(tool_name) or self._agent.managed_agents.get(tool_name)
        if tool is None:
            return original(tool_name, arguments)
        return execute_watched(self.call, tool, arguments, partial(original, tool_name, arguments))


def _original(agent: Any, name: str) -> Callable[..., Any]:
    """Looks at the class on each call, so that an instrumentor that patches it later still works."""
    own: Callable[..., Any] | None = vars(agent).get(name)
    return own or (lambda *args, **kwargs: getattr(type(agent), name)(agent, *args, **kwargs))


def _inside_tool(turn: Turn, live: LiveAgent, call: Callable[[], Any]) -> Any:
    with InsideTool(live) as inside:
        return turn.call(call)
    return inside.stop_report


def _hand_over(live: LiveAgent, agent: Any, arguments: dict[str, Any], call: Callable[[], Any]) -> Any:
    watcher = Watcher.of(agent)
    with watcher._turns.take(live) as turn:
        live.run.gate(live.agent)
        resumed = watcher._run_hooks.resumes_hand_over(agent, live.hash_of(arguments))
        briefing = describe_agent(agent, safe_str(arguments.get("task", "")))
        own = watcher.setup.options if watcher.setup else None
        hand_over = live.begin_agent(agent.name, briefing, arguments, resumed=resumed, options=own)
        turn.live, turn.is_hand_over = hand_over.child, True
        return hand_over.make(call)
