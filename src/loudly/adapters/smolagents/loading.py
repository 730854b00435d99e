"""Finds the user's smolagents agent or tools. smolagents is slow to import, so that waits for the call."""

import inspect
from pathlib import Path
from typing import Any

from loudly.adapters.loading import LoadError, accepts, load_module, load_object, users_code


def load_agent(spec: str, folder: Path | None = None) -> Any:
    """An agent, or what a function returns. A function is called anew each time."""
    from smolagents import MultiStepAgent

    found = load_object(spec, folder)
    if callable(found) and not isinstance(found, MultiStepAgent):
        with users_code(spec):
            found = found()
    if not isinstance(found, MultiStepAgent):
        raise LoadError(
            f"{spec} should be an agent or a function that returns one, not {type(found).__name__}"
        )
    return found


def load_tools(spec: str) -> list[Any]:
    """Every tool of a file or module. With `:NAME`: a tool, a list, an agent, or a function giving one."""
    from smolagents import MultiStepAgent, Tool

    if spec.rpartition(":")[2].isidentifier() and ":" in spec:
        candidates = [load_tool_holder(spec)]
    else:
        candidates = [value for name, value in vars(load_module(spec)).items() if not name.startswith("_")]
    tools: dict[str, Any] = {}
    for candidate in candidates:
        held = candidate.tools if isinstance(candidate, MultiStepAgent) else candidate
        held = list(held.values()) if isinstance(held, dict) else held
        for tool in held if isinstance(held, list | tuple) else [held]:
            if not isinstance(tool, Tool) or tool.name == "final_answer":
                continue
            # Agents in one file may each hold their own copy of a tool.
            if type(tools.setdefault(tool.name, tool)) is not type(tool):
                raise LoadError(f"{spec} holds two tools named `{tool.name}`: rename one, or add :NAME")
    if not tools:
        raise LoadError(f"{spec} holds no tool: mark functions with smolagents' @tool, or make a Tool")
    return list(tools.values())


def load_tool_holder(spec: str) -> Any:
    """The tool, list or agent that `FILE.py:NAME` names, or that a function of that name builds."""
    from smolagents import MultiStepAgent, Tool

    found = load_object(spec)
    if not callable(found) or isinstance(found, Tool | MultiStepAgent):
        return found
    # A tool that lacks its decorator must not be taken for a function that builds one.
    if inspect.isfunction(found) and not _may_build(found):
        raise LoadError(
            f"{spec} is a plain function: mark it with smolagents' @tool, "
            "or name one that takes no arguments and returns tools or an agent"
        )
    with users_code(spec):
        return found()


def _may_build(function: Any) -> bool:
    signature = inspect.signature(function)
    result = getattr(signature.return_annotation, "__name__", signature.return_annotation)
    return accepts(signature) and result not in ("str", "int", "float", "bool", "None", None)
