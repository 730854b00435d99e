"""What `loudly.watch` does to an agent of the OpenAI Agents SDK. `patches.py` says where it hooks in."""

from typing import Any

from agents import Agent

from loudly.adapters.openai_agents import patches
from loudly.adapters.openai_agents.watcher import SdkWatcher
from loudly.recorder.setup import Setup

# On import, so that it also holds for a watched agent that is unpickled in a new process.
patches.install()


def attach(agent: Any, setup: Setup, sandbox: object) -> Agent[Any]:
    if not isinstance(agent, Agent):
        raise TypeError(
            f"loudly.watch takes an Agent that Runner runs, not {type(agent).__name__}. "
            "For any other loop, use loudly.AgentTrace."
        )
    SdkWatcher(agent, setup, sandbox)
    return agent
