"""The run of an agent that its user drives with `agent.step()`, one step at a time."""

import weakref
from typing import Any

from smolagents import TaskStep

from loudly.recorder.live_agent import LiveAgent


class SteppedRun:
    """The steps of one task. It ends at an answer, a stop or the next task, or when the agent is gone."""

    def __init__(self, agent: Any, live: LiveAgent) -> None:
        self.live = live
        self._task = latest_task(agent)
        self.close = weakref.finalize(self, live.run.close)

    def covers_next_step(self, agent: Any) -> bool:
        """A stop holds until there is a new task, so a loop that catches it gets no further."""
        run = self.live.run
        return latest_task(agent) is self._task and (run.trip is not None or not run.closed)


def latest_task(agent: Any) -> Any:
    return next((step for step in reversed(agent.memory.steps) if isinstance(step, TaskStep)), None)
