"""What `loudly.watch` does to an agent of the OpenAI Agents SDK. `patches.py` says where it hooks in."""

from typing import Any

from agents import Agent, Model

from loudly.adapters.loop_watcher import LoopWatcher
from loudly.adapters.openai_agents import patches
from loudly.adapters.openai_agents.reading import OPENAI_AGENTS, model_name
from loudly.recorder.frameworks import refuse_options
from loudly.recorder.setup import Setup


def attach(agent: Any, setup: Setup, sandbox: object) -> Agent[Any]:
    if not isinstance(agent, Agent):
        raise TypeError(
            f"loudly.watch takes an Agent that Runner runs, not {type(agent).__name__}. "
            "For any other loop, use loudly.AgentTrace."
        )
    if agent.output_type not in (None, str):
        reason = "a stopped run's answer is text, and `output_type` allows none"
        refuse_options(setup, OPENAI_AGENTS, {"on_stop": reason})
    if isinstance(agent.model, Model):
        setup.require_price(model_name(agent.model))
    patches.install()
    LoopWatcher(agent, OPENAI_AGENTS, setup, sandbox)
    return agent
