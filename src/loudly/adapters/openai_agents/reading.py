"""The SDK's models, tools and responses in loudly's terms."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from agents import FunctionTool, MaxTurnsExceeded, ModelResponse, Tool

from loudly.adapters.reading import cut_short, tool_spec
from loudly.importers.json_values import decoded
from loudly.importers.messages import Message, read_reply
from loudly.recorder.calls import Reply
from loudly.recorder.frameworks import Framework
from loudly.recorder.loop_calls import as_arguments
from loudly.trace.events import ToolSpec
from loudly.trace.usage import read_usage


class AwaitsApproval(Exception):
    """Leaves a call open in the record: it waits for a person, and has no result yet."""


class UnfinishedReply(NamedTuple):
    response: ModelResponse
    reason: str | None


def model_name(model: Any) -> str | None:
    """Of a model, or of the name that selects one. `Model` requires none, but the SDK's own have it."""
    name = getattr(model, "model", model)
    return name if isinstance(name, str) else None


def spec_of(tool: Tool) -> ToolSpec:
    if isinstance(tool, FunctionTool):
        is_mcp = tool._mcp_tool_binding is not None
        return tool_spec(tool.qualified_name, tool.description, tool.params_json_schema, is_mcp=is_mcp)
    return tool_spec(tool.name, getattr(tool, "description", None), {})


def name_of(tool: Tool) -> str:
    return tool.qualified_name if isinstance(tool, FunctionTool) else tool.name


def tool_asked(call: Any) -> str:
    """The name that a `function_call` item asks for, as `name_of` gives it."""
    return str(call.name) if call.namespace in (None, call.name) else f"{call.namespace}.{call.name}"


def arguments_of(given: Any) -> dict[str, Any]:
    return as_arguments(decoded(given) if isinstance(given, str) else given)


def read_items(items: Iterable[Any]) -> Message:
    """Items of the Responses API, which is the SDK's form for every provider."""
    dumps = [
        item if isinstance(item, dict) else item.model_dump(mode="json", exclude_none=True, warnings=False)
        for item in items
    ]
    return read_reply({"object": "response", "output": dumps})


def _read_response(response: ModelResponse | UnfinishedReply) -> Reply:
    texts, requests, ending = [], [], None
    if isinstance(response, UnfinishedReply):
        ending = cut_short(finish_reason=response.reason)
        response = response.response
    for item in response.output:
        if item.type == "function_call":
            arguments = arguments_of(item.arguments)
            requests.append({"id": item.call_id, "name": tool_asked(item), "arguments": arguments})
        elif item.type != "reasoning":
            said = read_items([item])
            texts += [said.text] if item.type == "message" else []
            requests += [
                {"id": ask.id, "name": ask.name, "arguments": ask.arguments} for ask in said.requests
            ]
            ending = ending or said.cut_short
    return Reply("\n".join(texts) if texts else None, requests, read_usage(response.usage), ending)


OPENAI_AGENTS = Framework(
    name="OpenAI Agents",
    read_reply=_read_response,
    is_pause=lambda error: isinstance(error, AwaitsApproval),
    is_step_limit=lambda error: isinstance(error, MaxTurnsExceeded),
)
