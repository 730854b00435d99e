"""What each framework's adapter gives to `watch` and `last_run`."""

from typing import Any, Protocol, Self

from loudly.recorder.live_run import LiveRun
from loudly.recorder.setup import Setup

_ATTRIBUTE = "_loudly_watcher"


class Adapter(Protocol):
    """A module that `watching.py` names."""

    def attach(self, agent: Any, setup: Setup, sandbox: Any) -> Any:
        """Returns the agent to use, which has a `BaseWatcher`. Raises for an option that it cannot honour."""


class BaseWatcher:
    """Kept on a watched agent, where `last_run` finds it."""

    # The framework's name, for one that is not smolagents.
    agent_type: str | None = None

    def __init__(self, agent: object) -> None:
        # None for a managed agent that is only recorded as part of its manager's run.
        self.setup: Setup | None = None
        self.latest_run: LiveRun | None = None
        setattr(agent, _ATTRIBUTE, self)

    @classmethod
    def find(cls, agent: object) -> Self | None:
        watcher = getattr(agent, _ATTRIBUTE, None)
        return watcher if isinstance(watcher, cls) else None
