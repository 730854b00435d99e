"""LangChain's messages and tools, and a graph's state, in loudly's terms."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.outputs import LLMResult
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.types import Command

from loudly.adapters.reading import cut_short, field, tool_spec
from loudly.recorder.calls import Reply
from loudly.recorder.frameworks import Framework
from loudly.recorder.loop_calls import as_fields
from loudly.trace.builder import UNKNOWN
from loudly.trace.events import ToolSpec
from loudly.trace.printing import safe_str
from loudly.trace.usage import read_usage


def messages_in(state: Any) -> list[BaseMessage]:
    """Empty for a graph that keeps none, or something else under that name."""
    if (held := state if isinstance(state, list) else field(state, "messages")) is not None:
        with suppress(Exception):
            return convert_to_messages(held if isinstance(held, list) else [held])
    return []


def task_in(state: Any) -> str:
    for message in reversed(messages_in(state)):
        if _is_from_user(message):
            return str(message.text)
    if isinstance(state := as_fields(state), dict) and len(state) == 1:
        [state] = state.values()
    return "" if state is None or isinstance(state, Command) else safe_str(state)


def answer_in(output: Any, given: Any) -> Any:
    """The structured response, else the last message, else what the graph added to what it was `given`."""
    if (structured := field(output, "structured_response")) is not None:
        return structured
    messages = messages_in(output) if not isinstance(output, BaseMessage) else [output]
    if messages and isinstance(messages[-1], AIMessage | ToolMessage):
        return str(messages[-1].text)
    if isinstance(output, dict) and isinstance(given, dict):
        output = {key: value for key, value in output.items() if value is not given.get(key)} or output
    if isinstance(output, dict) and len(output) == 1:
        [output] = output.values()
    return UNKNOWN if output is None else output


def latest_results(messages: Sequence[BaseMessage]) -> list[ToolMessage]:
    """Those since the last request for tools. Some models use an id again in a later request."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results.insert(0, message)
        elif isinstance(message, AIMessage) and (message.tool_calls or results):
            break
    return results


def open_requests(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """Those of the last reply that have no result."""
    reply = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    answered = {each.tool_call_id for each in latest_results(messages)}
    return [call for call in reply.tool_calls if call["id"] not in answered] if reply else []


def tools_used_for_task(messages: Sequence[BaseMessage]) -> list[str]:
    since_task = takewhile(lambda each: not _is_from_user(each), reversed(messages))
    return [
        each.name or "" for each in since_task if isinstance(each, ToolMessage) and each.status != "error"
    ]


def _is_from_user(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and message.name != "loudly"


def spec_of(tool: BaseTool | dict[str, Any]) -> ToolSpec | None:
    """From a tool, or from its schema as a model is offered it. None for a provider's own tool."""
    # MCP tools are ordinary ones, which only the module that made their function tells apart.
    maker = getattr(getattr(tool, "coroutine", None), "__module__", None) or ""
    is_mcp = maker.startswith(("langchain.mcp", "langchain_mcp_adapters"))
    with suppress(Exception):
        read = convert_to_openai_function(field(tool, "function") or tool)
        return tool_spec(read["name"], read.get("description"), read.get("parameters", {}), is_mcp=is_mcp)
    return None


def reply_in(response: LLMResult | BaseMessage) -> BaseMessage:
    if isinstance(response, BaseMessage):
        return response
    first = next((each for generations in response.generations for each in generations), None)
    return getattr(first, "message", None) or AIMessage(first.text if first else "")


def hosted_calls(reply: BaseMessage) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """The name, arguments and result of each call that the provider made itself."""
    blocks: Sequence[Any] = () if isinstance(reply.content, str) else reply.content_blocks
    results = {each.get("tool_call_id"): each for each in blocks if each["type"] == "server_tool_result"}
    for block in blocks:
        if block["type"] == "server_tool_call" and (result := results.get(block.get("id"))):
            yield block.get("name", ""), block.get("args") or {}, result.get("output", result.get("status"))


def _read_reply(response: LLMResult | BaseMessage) -> Reply:
    reply = reply_in(response)
    calls = [*getattr(reply, "tool_calls", ()), *getattr(reply, "invalid_tool_calls", ())]
    requests = [{"id": call["id"], "name": call["name"] or "", "arguments": call["args"]} for call in calls]
    about = {**(field(response, "llm_output") or {}), **reply.response_metadata}
    usage = read_usage(field(reply, "usage_metadata"), about.get("token_usage"), about.get("usage"))
    ending = cut_short(response_metadata=about, refusal=reply.additional_kwargs.get("refusal"))
    text = str(reply.text) or (None if requests else "")
    return Reply(text, requests, usage, ending, about.get("model_name") or about.get("model"))


def own_result(result: Any) -> Any:
    if isinstance(result, Command):
        results = latest_results(messages_in(result.update))
        return own_result(results[-1]) if results else {"goto": result.goto, "update": result.update}
    if not isinstance(result, ToolMessage):
        return result
    if isinstance(result.content, str) or all(field(block, "type") == "text" for block in result.content):
        return str(result.text)
    # Each block has a random id, which would hide that a result is the same as before.
    return [
        {key: value for key, value in block.items() if key != "id"} if isinstance(block, dict) else block
        for block in result.content
    ]


def _is_step_limit(error: BaseException) -> bool:
    """By name, since a graph may be used without the `langchain` package."""
    names = ("ModelCallLimitExceededError", "ToolCallLimitExceededError")
    return isinstance(error, GraphRecursionError) or type(error).__name__ in names


LANGGRAPH = Framework(
    name="LangGraph",
    read_reply=_read_reply,
    own_result=own_result,
    is_pause=lambda error: isinstance(error, GraphInterrupt),
    is_step_limit=_is_step_limit,
)
