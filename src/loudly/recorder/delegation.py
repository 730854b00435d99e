"""Which agent's tool is at work in this thread or task, so that an agent that it runs can join that run."""

from contextvars import ContextVar
from types import TracebackType
from typing import Self

from loudly.recorder import notes
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.live_run import LiveRun
from loudly.recorder.setup import Setup
from loudly.recorder.stop import AgentHalt
from loudly.settings import Privacy

_current: ContextVar["InsideTool | None"] = ContextVar("loudly_inside_tool", default=None)


class InsideTool:
    """Entered around a tool's own work. It swallows the halt of a sub-agent that is stopped alone."""

    __slots__ = ("_token", "agent", "stop_report")

    def __init__(self, agent: LiveAgent) -> None:
        self.agent: LiveAgent | None = agent
        # To be the tool's result, after such a halt.
        self.stop_report: str | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:  # noqa: SIM105 (`suppress` is slow for every call)
            _current.reset(self._token)
        except ValueError:
            # Of a pair of hooks, the second may run in another context.
            pass
        if isinstance(error, AgentHalt) and self.agent is not None:
            steering = self.agent.run.steering
            if steering.managers.get(error.agent) == self.agent.agent:
                self.stop_report = notes.stopped_agent_report(steering.stopped[error.agent])
        # A task that the tool left behind is on its own. A cancelled tool's thread is still at work.
        if error is None or isinstance(error, Exception):
            self.agent = None
        return self.stop_report is not None


def manager_for(setup: Setup) -> LiveAgent | None:
    """The agent whose run is to be joined by one that starts here, and was watched with `setup`."""
    inside = _current.get()
    agent = inside.agent if inside else None
    if agent is None or (agent.run.closed and agent.run.trip is None):
        return None
    return agent if may_join(setup, agent.run) else None


def may_join(setup: Setup, run: LiveRun) -> bool:
    """False if in that run's file, an agent's content would be less private than was asked."""
    return setup.privacy in (Privacy(), run.setup.privacy)
