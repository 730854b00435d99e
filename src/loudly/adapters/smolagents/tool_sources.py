"""Finds tools for `loudly tools FILE.py:NAME`, and reads their source. No tool is ever called."""

import ast
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from smolagents import MultiStepAgent, Tool

from loudly.adapters.loading import LoadError, load_module, users_code
from loudly.adapters.smolagents.describe import tool_spec
from loudly.adapters.smolagents.loading import load_tool_holder
from loudly.settings import Privacy
from loudly.trace.capture import Capture
from loudly.trace.events import ToolSpec


@dataclass(frozen=True)
class ToolSource:
    file: str
    # Its line numbers are the file's.
    function: ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class FoundTool:
    spec: ToolSpec
    source: ToolSource | None
    # The user's own function or class, whose source could not be had.
    unread: bool


@dataclass
class Toolsets:
    """A list for each agent, since a model can only confuse tools that it sees together."""

    held: list[list[FoundTool]] = field(default_factory=list)
    loose: list[FoundTool] = field(default_factory=list)


def find_toolsets(place: str) -> Toolsets:
    """Of a file, or of the tool, list, agent or function that `:NAME` names. Raises `LoadError`."""
    found = list(_tools_and_agents(_named(place), set()))
    agents = [each for each in found if isinstance(each, MultiStepAgent)]
    held = [[*agent.tools.values(), *agent.managed_agents.values()] for agent in agents]
    owned = {id(tool) for tools in held for tool in tools}
    loose = [each for each in found if isinstance(each, Tool) and id(each) not in owned]
    with users_code(place):
        toolsets = Toolsets([_described(tools) for tools in held], _described(loose))
    if not agents and not toolsets.loose:
        raise LoadError(
            f"{place} holds no tool or agent: mark functions with smolagents' @tool, make an instance of "
            "your Tool, or name a function that returns an agent, as in FILE.py:build"
        )
    return toolsets


def _named(place: str) -> Any:
    if ":" not in place or place.endswith(".py"):
        return [value for name, value in vars(load_module(place)).items() if not name.startswith("__")]
    return load_tool_holder(place)


def _tools_and_agents(value: Any, seen: set[int], depth: int = 0) -> Iterator[Any]:
    if id(value) in seen:
        return
    if isinstance(value, Tool | MultiStepAgent):
        seen.add(id(value))
        yield value
        for managed in value.managed_agents.values() if isinstance(value, MultiStepAgent) else ():
            yield from _tools_and_agents(managed, seen)
    elif isinstance(value, list | tuple | dict) and depth < 3:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tools_and_agents(item, seen, depth + 1)


def _described(tools: list[Any]) -> list[FoundTool]:
    capture = Capture(Privacy())
    described = []
    for tool in tools:
        if tool.name == "final_answer":
            continue
        function: Any = inspect.unwrap(tool.forward) if isinstance(tool, Tool) else None
        # The source of smolagents' own tools is not the user's to change.
        own = function is not None and not str(getattr(function, "__module__", "")).startswith("smolagents.")
        source = _source(function) if own else None
        described.append(FoundTool(capture.stored_spec(tool_spec(tool)), source, own and source is None))
    return described


def _source(function: Any) -> ToolSource | None:
    try:
        lines, first = inspect.getsourcelines(function)
        # Dedenting fails where a string has lines that start further left than the `def`.
        indented = lines[0][:1].isspace()
        tree = ast.parse("if 1:\n" * indented + "".join(lines))
        file = inspect.getfile(function)
    except (OSError, TypeError, SyntaxError):
        return None
    ast.increment_lineno(tree, first - 1 - indented)
    found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return next((ToolSource(file, node) for node in found), None)
