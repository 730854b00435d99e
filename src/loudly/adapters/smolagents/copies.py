"""Copies of an agent for an experiment: one that remembers nothing, and its ToolCallingAgent twin."""

from copy import copy
from typing import Any

from smolagents import AgentMemory, CodeAgent, LogLevel, Monitor, MultiStepAgent, ToolCallingAgent
from smolagents.memory import CallbackRegistry

from loudly.adapters.smolagents.confining import confine_team
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.watcher import Watcher


def is_agent(value: object) -> bool:
    return isinstance(value, MultiStepAgent)


def is_code_agent(value: object) -> bool:
    return isinstance(value, CodeAgent)


def fresh_copy(agent: Any) -> Any:
    """Shares the model and the tools, but no memory, variables or sandbox. Managed agents are copied too."""
    made = copy(agent)
    made.tools, made.state, made.step_number = dict(agent.tools), dict(agent.state), 0
    made.managed_agents = {name: fresh_copy(each) for name, each in agent.managed_agents.items()}
    made.memory, made.monitor = AgentMemory(made.system_prompt), Monitor(made.model, made.logger)
    made.return_full_result = False
    if isinstance(own := getattr(agent, "python_executor", None), Sandbox):
        made.python_executor = own._clone()
        made.python_executor._functions = dict(own._functions)
    _copy_callbacks_and_options(agent, made)
    return made


def tool_calling_twin(agent: Any) -> Any:
    """The same model, tools, instructions, limits and managed agents. It takes over the managed agents."""
    twin = ToolCallingAgent(
        list(agent.tools.values()),
        agent.model,
        instructions=agent.instructions,
        max_steps=agent.max_steps,
        managed_agents=list(agent.managed_agents.values()),
        planning_interval=agent.planning_interval,
        name=agent.name,
        description=agent.description,
        final_answer_checks=list(agent.final_answer_checks),
        stream_outputs=agent.stream_outputs,
        verbosity_level=LogLevel.OFF,
    )
    # Only the system prompt speaks of code.
    twin.prompt_templates = agent.prompt_templates | {"system_prompt": twin.prompt_templates["system_prompt"]}
    twin.state = dict(agent.state)
    if isinstance(agent.python_executor, Sandbox):
        confine_team(twin, agent.python_executor, None)
    _copy_callbacks_and_options(agent, twin)
    agent.cleanup()
    return twin


def _copy_callbacks_and_options(agent: Any, made: Any) -> None:
    made.step_callbacks = CallbackRegistry()
    for kind, callbacks in agent.step_callbacks._callbacks.items():
        for callback in callbacks:
            is_monitor = callback == agent.monitor.update_metrics
            made.step_callbacks.register(kind, made.monitor.update_metrics if is_monitor else callback)
    if (watcher := Watcher.find(agent)) and watcher.setup:
        Watcher.of(made).setup = watcher.setup
