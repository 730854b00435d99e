"""An agent together with all that it manages."""

from collections.abc import Iterator
from typing import Any

from smolagents import CodeAgent

from loudly.adapters.smolagents.describe import model_name
from loudly.recorder.setup import Setup


def members(lead: Any) -> Iterator[Any]:
    """Each of them once, the lead first."""
    waiting, seen = [lead], set()
    while waiting:
        agent = waiting.pop()
        if id(agent) not in seen:
            seen.add(id(agent))
            yield agent
            waiting += agent.managed_agents.values()


def tool_names(lead: Any) -> set[str]:
    return {name for member in members(lead) for name in member.tools} - {"final_answer"}


def runs_remotely(lead: Any) -> bool:
    return any(getattr(member, "executor_type", "local") != "local" for member in members(lead))


def require_prices(lead: Any, setup: Setup) -> None:
    for member in members(lead):
        setup.require_price(model_name(member.model))


def release(lead: Any) -> None:
    """Ends their executors. A remote one has started even if its agent never ran."""
    for member in members(lead):
        if isinstance(member, CodeAgent):
            member.cleanup()
