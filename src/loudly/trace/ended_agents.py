"""When to forget a managed agent, so that a live run's memory does not grow with its hand-overs."""

from collections import deque
from typing import Any

_REMEMBERED = 1000


class EndedAgents:
    """An agent is not forgotten at its end, since a call that was under way may still come in."""

    def __init__(self, *by_agent: dict[str, Any]) -> None:
        self._tables = by_agent
        self._ended: deque[str] = deque()

    def add(self, agent: str) -> None:
        if agent:
            self._ended.append(agent)
        if len(self._ended) > _REMEMBERED:
            oldest = self._ended.popleft()
            for table in self._tables:
                table.pop(oldest, None)
