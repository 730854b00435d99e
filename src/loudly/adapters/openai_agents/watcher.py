"""What marks an agent as watched. Its clones, copies and pickles are watched too."""

from typing import Any

from agents import Agent, Model

from loudly.adapters.loop_watcher import LoopWatcher, refuse_closing_answer
from loudly.adapters.openai_agents.reading import OPENAI_AGENTS, model_name
from loudly.recorder.setup import Setup


class SdkWatcher(LoopWatcher):
    def __init__(self, agent: Agent[Any], setup: Setup, sandbox: object = False) -> None:
        if agent.output_type not in (None, str):
            refuse_closing_answer(setup, OPENAI_AGENTS)
        if isinstance(agent.model, Model):
            setup.require_price(model_name(agent.model))
        super().__init__(agent, OPENAI_AGENTS, setup, sandbox)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the options travel. The agent that is being unpickled takes this watcher from a blank one."""
        return SdkWatcher, (Agent("blank"), self.setup)
