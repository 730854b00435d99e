"""Replies for driving real smolagents agents in tests."""

from itertools import count

from smolagents.models import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction, MessageRole

from loudly.adapters.smolagents.scripted import ScriptedModel, code

__all__ = ["ScriptedModel", "code", "tool_call"]

_numbers = count(1)


def tool_call(name, /, **arguments) -> ChatMessage:
    """A reply that has a ToolCallingAgent call this tool."""
    function = ChatMessageToolCallFunction(name=name, arguments=arguments)
    call = ChatMessageToolCall(function=function, id=f"call_{next(_numbers)}", type="function")
    return ChatMessage(role=MessageRole.ASSISTANT, content="", tool_calls=[call])
