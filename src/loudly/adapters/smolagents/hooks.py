"""Where other code, such as resume, may step into a watched agent's loop. The defaults change nothing."""

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from smolagents import ChatMessage

from loudly.recorder.live_agent import LiveAgent

Stream = Generator[Any, None, None]


class TaskHooks:
    """For one agent's work on one task."""

    def stream(self, start: partial[Stream]) -> Stream:
        """The loop's steps. `start` begins smolagents' own loop."""
        return start()

    def started(self, live: LiveAgent) -> None:
        """The task's start is recorded, and no step has begun."""

    def plan_step_number(self, step: int) -> int:
        """The step from which a plan counts those that remain."""
        return step

    def around_step(self, memory_step: Any) -> AbstractContextManager[ChatMessage | None]:
        """Open during a step. If it gives a reply, the step uses that and asks no model."""
        return nullcontext()


class RunHooks:
    """For one run, shared by its agents."""

    def links(self, continues: str | None) -> dict[str, Any]:
        """The fields of `RunStart` that name earlier runs. `continues` is the run still in memory."""
        return {"continues": continues}

    def resumes_hand_over(self, agent: Any, task_hash: str) -> bool:
        """Called as a managed agent is handed a task. True if that takes up one that was cut off."""
        return False

    def begin_task(self, agent: Any, *, managed: bool) -> TaskHooks:
        return TaskHooks()
