"""What is recorded of a smolagents agent when it is given a task."""

from typing import Any

from smolagents import LocalPythonExecutor, MultiStepAgent

from loudly.adapters.smolagents.executor import Sandbox
from loudly.trace.capture import Capture, text_hash
from loudly.trace.events import ToolSpec


def describe_agent(agent: Any, task: str, capture: Capture, *, running: bool = False) -> dict[str, Any]:
    """The fields of an `AgentEvent`."""
    # `run` has just rendered the prompt, which takes milliseconds.
    prompt = agent.memory.system_prompt.system_prompt if running else agent.system_prompt
    stored_task = capture.text(task)
    variables = capture.arguments({str(name): value for name, value in agent.state.items()})
    model = getattr(agent.model, "model_id", None) or agent.model.__class__.__name__
    return {
        "task": stored_task.data,
        "model": capture.scrub(str(model)),
        "agent_type": agent_type(agent),
        "tools": [tool_spec(tool, capture) for tool in {**agent.tools, **agent.managed_agents}.values()],
        "prompt_hash": text_hash(prompt),
        "executor": executor_name(getattr(agent, "python_executor", None)),
        "imports": list(getattr(agent, "authorized_imports", ())),
        "variables": variables.data,
        "marks": tuple(dict.fromkeys(stored_task.marks + variables.marks)),
    }


def tool_spec(tool: Any, capture: Capture) -> ToolSpec:
    capture.know_tool(tool.name, getattr(tool, "inputs", {}))
    schema = getattr(tool, "output_schema", None)
    return ToolSpec(
        name=tool.name,
        description=capture.scrub(str(tool.description or "")),
        inputs={name: _plain(about, capture) for name, about in getattr(tool, "inputs", {}).items()},
        output_type=getattr(tool, "output_type", None),
        output_schema=_plain(schema, capture) if isinstance(schema, dict) else None,
        is_agent=isinstance(tool, MultiStepAgent),
    )


def _plain(schema: Any, capture: Capture) -> Any:
    """Redacts by text alone: an argument that is called `password` keeps its description."""
    if isinstance(schema, dict):
        return {str(key): _plain(value, capture) for key, value in schema.items()}
    if isinstance(schema, list | tuple):
        return [_plain(item, capture) for item in schema]
    return schema if schema is None or isinstance(schema, int | float) else capture.scrub(str(schema))


def agent_type(agent: Any) -> str:
    stock = (kind for kind in type(agent).__mro__ if kind.__module__.startswith("smolagents."))
    return next(stock).__name__


def executor_name(executor: Any) -> str | None:
    if executor is None:
        return None
    if isinstance(executor, Sandbox):
        return "sandbox" if executor._policy.confined else "unconfined"
    return "stock" if isinstance(executor, LocalPythonExecutor) else type(executor).__name__
