"""The tools of a replay: stand-ins that the agent calls, and which of today's tools may really run."""

from collections.abc import Callable, Sequence
from typing import Any

from smolagents import Tool

from loudly import settings
from loudly.adapters.smolagents.team import members, tool_names
from loudly.adapters.smolagents.tool_calls import arguments_of
from loudly.adapters.smolagents.watcher import Watcher
from loudly.rules.analysis.writes import is_open_ended, looks_like_write
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run

# Given the tool's name, the arguments by name, and a function that makes the same call on a real tool.
OnCall = Callable[[str, dict[str, Any], Callable[[Any], Any]], Any]


class ReplayTool(Tool):  # type: ignore[misc]
    def __init__(self, spec: ToolSpec, on_call: OnCall) -> None:
        self.name, self.description, self.output_type = spec.name, spec.description, spec.output_type or "any"
        self.inputs = {
            name: {"type": "any", "description": ""} | about for name, about in spec.inputs.items()
        }
        self._on_call = on_call

    def validate_arguments(self) -> None:
        """The recorded tool passed this check, and an import may know too little of it to pass again."""

    def __call__(self, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        extra = {"sanitize_inputs_outputs": True} if sanitize_inputs_outputs else {}
        named = arguments_of(self, args, kwargs)
        return self._on_call(self.name, named, lambda tool: tool(*args, **kwargs, **extra))


class WriteTools:
    """Whatever the caller, the run, today's agent or the settings declare. Failing all four, a guess."""

    def __init__(self, run: Run, agent: Any, given: Sequence[str] | None) -> None:
        watcher = Watcher.find(agent)
        lists = [
            settings.load({"writes": given}).options.writes,
            watcher.setup.options.writes if watcher and watcher.setup else None,
        ]
        recorded = [run.start.options.writes]
        self._patterns = tuple(pattern for each in lists + recorded for pattern in each or ())
        self._marked = {call.start.tool for call in run.calls if call.start.writes}
        declared_today = any(each is not None for each in lists)
        self.declared = declared_today or recorded[0] is not None
        # A run file can claim that nothing writes, so its word alone never frees a tool from the guess.
        self._guesses = not declared_today

    def is_declared(self, tool: str) -> bool:
        return tool in self._marked or settings.matches(tool, self._patterns)

    def __contains__(self, tool: str) -> bool:
        if self.is_declared(tool):
            return True
        return self._guesses and (looks_like_write(tool) or is_open_ended(tool))

    def among(self, agent: Any) -> list[str]:
        tools = {name for name in tool_names(agent) if name in self}
        agents = {
            name for member in members(agent) for name in member.managed_agents if self.is_declared(name)
        }
        return sorted(tools | agents)
