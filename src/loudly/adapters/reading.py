"""Reads what several frameworks hold in the vendors' own shapes, with the readers of the importers."""

from collections.abc import Mapping
from typing import Any

from loudly.importers.messages import Message, add_ending, read_tools
from loudly.trace.events import CutShort, ToolSpec


def field(holder: Any, name: str) -> Any:
    """Of a dict, a dataclass or a pydantic model. None if it has none."""
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def tool_spec(name: str, description: str | None, schema: Mapping[str, Any], **fields: Any) -> ToolSpec:
    """From the JSON schema of a tool's arguments. `fields` are further fields of `ToolSpec`."""
    [spec] = read_tools([{"name": name, "description": description, "parameters": dict(schema)}])
    return ToolSpec(name=name, description=spec.description, inputs=spec.inputs, **fields)


def cut_short(**fields: Any) -> CutShort | None:
    """From any vendor's `finish_reason`, `stop_reason`, `refusal`, `response_metadata` and the like."""
    if not any(fields.values()):
        return None
    reply = Message(role="assistant")
    add_ending(reply, fields)
    return reply.cut_short
