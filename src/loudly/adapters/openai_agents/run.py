"""One call of `Runner`: its start, its hand-offs, its answer and its end."""

import inspect
from contextlib import suppress
from math import inf
from typing import Any

from agents import Agent, MaxTurnsExceeded, RunErrorHandlers, RunResult, RunResultStreaming, RunState

from loudly.adapters.loop_watcher import LoopWatcher
from loudly.adapters.openai_agents.reading import model_name
from loudly.importers.messages import task_text
from loudly.recorder.delegation import may_join
from loudly.recorder.stop import AgentHalt, Halt
from loudly.recorder.tool_loop import ToolLoop
from loudly.settings import SettingsError
from loudly.trace.builder import Briefing


class SdkRun:
    """It is recorded from its first watched agent on. `root` is that agent's loop, and answers for the run.

    An agent that is handed off to is a sub-agent of the root, until it hands off in turn.
    """

    def __init__(self, agent: Agent[Any], given: Any, options: dict[str, Any], caller: ToolLoop | None):
        """`caller` is the loop of the agent that runs this one through `as_tool`."""
        self.root: ToolLoop | None = None
        self.is_paused = False
        # By id, the tools of the latest reply's requests that have not reached them.
        self.requests: dict[str, str] = {}
        # By id, the requests that waited for approval when the run paused, and have not reached a tool since.
        waiting = given.get_interruptions() if isinstance(given, RunState) else []
        self.awaited = {item.call_id: item for item in waiting}
        # Nudges, each with its place in the model's input and the item before that place.
        self.notes: list[tuple[int, list[Any], str]] = []
        self.models: dict[tuple[int, int], Any] = {}
        self._given, self._options, self._task = given, dict(options), ""
        self._thread = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        self._watcher: LoopWatcher | None = None
        self._root_agent = self._agent = agent
        self._handed_to: ToolLoop | None = None
        self._step_limit: BaseException | None = None
        self._begin(agent, caller)

    @property
    def loop(self) -> ToolLoop | None:
        return self._handed_to or self.root

    def watches(self, agent: Agent[Any]) -> bool:
        return self.root is not None or LoopWatcher.find(agent) is not None

    def loop_of(self, agent: Agent[Any]) -> ToolLoop | None:
        """Call it for each call of a model or tool: a change of agent is a hand-off."""
        if agent is not self._agent:
            if self.root is None:
                self._begin(agent, None)
            else:
                if self._handed_to is not None:
                    self._handed_to.hand_off(agent.name)
                self.end_hand_off()
                if agent is not self._root_agent:
                    self._handed_to = self._hand_off_to(self.root, agent)
            # Last, so that a retry of the call meets a refusal again.
            self._agent = agent
        return self.loop

    def answers_after(self, halt: Halt) -> bool:
        """Whether the run is to go on to a closing answer. A hand-off's stop becomes the root's."""
        if self.root is None or not self.root.has_started:
            return False
        child = self._handed_to
        if isinstance(halt, AgentHalt) and child is not None and halt.agent == child.live.agent:
            self.root.stop_with(halt)
        return self.root.live.answers_after_stop

    def answer(self, value: Any) -> bool:
        """False if a nudge refuses it."""
        assert self.root is not None
        if self._handed_to is not None and not self._handed_to.answer(value):
            return False
        self.end_hand_off()
        self._agent = self._root_agent
        return self.root.answer(value)

    def noting_step_limit(self, handlers: RunErrorHandlers[Any] | None) -> RunErrorHandlers[Any] | None:
        """The user's handler would make a run that is out of steps look like one that answered."""
        if not handlers or (handler := handlers.get("max_turns")) is None:
            return handlers

        async def handle(given: Any) -> Any:
            self._step_limit = given.error
            return await result if inspect.isawaitable(result := handler(given)) else result

        return {**handlers, "max_turns": handle}

    def finish(self, result: RunResult | RunResultStreaming) -> None:
        if (root := self.root) is None:
            return
        if isinstance(result, RunResultStreaming) and result.current_turn > (result.max_turns or inf):
            # A stream raises this only to its reader.
            self._step_limit = MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
        if result.interruptions:
            self.is_paused = True
            root.pause()
        elif self._step_limit is None and not (root.has_answered or root.live.run.answered_stop):
            is_cut = isinstance(result, RunResultStreaming) or result.checkpoint_reason
            if is_cut and result.final_output is None:
                root.pause("it was cancelled, or paused at a checkpoint")
            elif not self.answer(result.final_output) and self._handed_to is not None:
                self._handed_to.live.stop_if_nudged()
        self._remember(result.last_response_id, *(item.call_id for item in result.interruptions))

    def end(self, error: BaseException | None) -> None:
        """Raises `Tripped` if the run was stopped, or under `as_tool` `Halt`."""
        if self.root is None:
            return
        if isinstance(error, Halt):
            self.answers_after(error)
        error = error or self._step_limit
        try:
            with suppress(Halt):
                # The limit is the run's, and not that of the agent that happens to meet it.
                self.end_hand_off(None if isinstance(error, MaxTurnsExceeded) else error)
        finally:
            try:
                self.root.end(error)
            finally:
                self._remember(self._thread)

    def _begin(self, agent: Agent[Any], caller: ToolLoop | None) -> None:
        self._root_agent, self._watcher = agent, LoopWatcher.find(agent)
        if self._watcher is None and caller is None:
            return
        state = self._given if isinstance(self._given, RunState) else None
        self._task = task_text(state._original_input if state else self._given)
        if self._watcher is not None:
            previous = self._options.get("previous_response_id")
            self.root = self._watcher.new_loop(
                self._briefing(agent),
                name=agent.name,
                conversation=next(iter(self.awaited), None) or self._thread or previous,
                has_history=bool(state or previous),
            )
            self.root.note_earlier_calls(
                item.tool_name or ""
                for item in (state._generated_items if state else ())
                if item.type == "tool_call_item" and item.call_id not in self.awaited
            )
        elif caller is not None:
            self.root = caller.sub_agent(agent.name, self._briefing(agent))

    def _hand_off_to(self, root: ToolLoop, agent: Agent[Any]) -> ToolLoop:
        run, watcher = root.live.run, LoopWatcher.find(agent)
        if watcher is not None:
            if not may_join(watcher.setup, run):
                raise SettingsError(
                    f"{agent.name!r} was handed off to, and its `redact` or `hashes_only` differs from that "
                    f"of {self._root_agent.name!r}, whose run file it would share: watch both with the same"
                )
            watcher.latest_run = run
        return root.sub_agent(agent.name, self._briefing(agent), watcher.setup if watcher else None)

    def _briefing(self, agent: Agent[Any]) -> Briefing:
        model = getattr(self._options.get("run_config"), "model", None) or agent.model
        return Briefing(task=self._task, model=model_name(model))

    def end_hand_off(self, error: BaseException | None = None) -> None:
        child, self._handed_to = self._handed_to, None
        if child is not None:
            child.end(error)

    def _remember(self, *conversations: str | None) -> None:
        if self._watcher is not None and self.root is not None:
            for conversation in conversations:
                self._watcher.remember(conversation, self.root)
