"""What the adapters of tool-calling frameworks share: a watcher that makes a `ToolLoop` for each run."""

import copy
import threading
from typing import Any, Self

from loudly.adapters.base import BaseWatcher
from loudly.recorder.delegation import manager_for
from loudly.recorder.frameworks import Framework, refuse_options, why_unavailable
from loudly.recorder.live_run import LiveRun
from loudly.recorder.setup import Setup
from loudly.recorder.tool_loop import ToolLoop
from loudly.settings import SettingsError
from loudly.trace.builder import Briefing

_REMEMBERED_CONVERSATIONS = 4096


class LoopWatcher(BaseWatcher):
    """It holds nothing of a run under way, so one agent can make many at once.

    To watch an agent again, make a new one: it takes the place of the old.
    """

    setup: Setup

    def __init__(self, agent: object, framework: Framework, setup: Setup, sandbox: object = False) -> None:
        if sandbox:
            raise SettingsError(why_unavailable("sandbox", framework.name))
        earlier = BaseWatcher.find(agent)
        super().__init__(agent)
        self.framework, self.setup, self.agent_type = framework, setup, framework.name
        self.latest_run = earlier.latest_run if earlier else None
        self._latest_runs: dict[str, str] = {}
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy of an agent is watched too, and has its own latest run."""
        twin = copy.copy(self)
        twin._latest_runs, twin._lock = {}, threading.Lock()
        return twin

    def new_loop(
        self,
        briefing: Briefing,
        *,
        name: str | None = None,
        conversation: str | None = None,
        has_history: bool = False,
    ) -> ToolLoop:
        """Call it in the caller's thread or task. A run `continues` the latest of its `conversation`.

        `has_history`: it starts from earlier messages, on which its answer may rest.
        """

        def started(run: LiveRun) -> None:
            self.latest_run = run

        manager = manager_for(self.setup)
        loop = ToolLoop(
            self.framework, self.setup, briefing, name=name or "agent", manager=manager, on_start=started
        )
        loop.fields["continues"] = self._latest_runs.get(conversation or "")
        if has_history:
            loop.note_history()
        return loop

    def remember(self, conversation: str | None, loop: ToolLoop) -> None:
        """Call it at a run's end, by when the framework has named its conversation."""
        if not conversation or loop.manager is not None or not loop.has_started:
            return
        with self._lock:
            self._latest_runs.pop(conversation, None)
            self._latest_runs[conversation] = loop.live.run.run_id
            if len(self._latest_runs) > _REMEMBERED_CONVERSATIONS:
                del self._latest_runs[next(iter(self._latest_runs))]


def refuse_closing_answer(setup: Setup, framework: Framework) -> None:
    """For an agent whose answer must be structured."""
    reason = "a stopped run's answer is text, and `output_type` allows none"
    refuse_options(setup, framework, {"on_stop": reason})
