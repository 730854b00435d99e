"""What is recorded of a smolagents agent when it is given a task."""

from typing import Any

from smolagents import LocalPythonExecutor, MultiStepAgent

from loudly.adapters.smolagents.executor import Sandbox
from loudly.trace.builder import Briefing
from loudly.trace.events import ToolSpec


def describe_agent(agent: Any, task: str, *, running: bool = False) -> Briefing:
    return Briefing(
        task=task,
        model=model_name(agent.model),
        agent_type=agent_type(agent),
        tools=[tool_spec(tool) for tool in {**agent.tools, **agent.managed_agents}.values()],
        # `run` has just rendered the prompt, which takes milliseconds.
        prompt=agent.memory.system_prompt.system_prompt if running else agent.system_prompt,
        executor=executor_name(getattr(agent, "python_executor", None)),
        imports=getattr(agent, "authorized_imports", ()),
        variables=agent.state,
    )


def tool_spec(tool: Any) -> ToolSpec:
    schema = getattr(tool, "output_schema", None)
    return ToolSpec(
        name=tool.name,
        description=str(tool.description or ""),
        inputs=getattr(tool, "inputs", {}),
        output_type=getattr(tool, "output_type", None),
        output_schema=schema if isinstance(schema, dict) else None,
        is_agent=isinstance(tool, MultiStepAgent),
        # The class is made inside a function of mcpadapt, so it cannot be imported.
        is_mcp=type(tool).__name__ == "MCPAdaptTool",
    )


def model_name(model: Any) -> str:
    return str(getattr(model, "model_id", None) or model.__class__.__name__)


def agent_type(agent: Any) -> str:
    stock = (kind for kind in type(agent).__mro__ if kind.__module__.startswith("smolagents."))
    return next(stock).__name__


def executor_name(executor: Any) -> str | None:
    if executor is None:
        return None
    if isinstance(executor, Sandbox):
        return "sandbox" if executor._policy.confined else "unconfined"
    return "stock" if isinstance(executor, LocalPythonExecutor) else type(executor).__name__
