"""A chat's messages as turns. Here a malformed message is an error, and all content becomes text."""

from collections.abc import Iterable
from typing import Any

from loudly.importers.json_values import as_dict, as_text
from loudly.importers.messages import Message, read_messages, read_response, text_of

# Only these tell that a file is a chat. Once it is one, the reader knows more roles.
API_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_PARTS = ("content", "tool_calls", "function_call", "refusal", "parts")
# Items that may be all that a request adds to a conversation which the server keeps.
_CLIENT_ITEMS = ("local_shell_call_output", "tool_search_output", "mcp_approval_response")


class BadChat(ValueError):
    """What is wrong with one conversation."""


def is_message(value: Any) -> bool:
    message = as_dict(value)
    if message.get("role") in API_ROLES:
        return any(key in message for key in _PARTS)
    if message.get("role") == "model":
        return isinstance(message.get("parts"), list)
    kind = as_text(message.get("type"))
    return kind in _CLIENT_ITEMS or (kind.endswith(("_call", "_call_output")) and "call_id" in message)


def read_turns(messages: Iterable[Any], start: int = 1) -> list[Message]:
    """`start` is the number by which an error calls the first message."""
    return [_as_turn(message) for message in read_messages(messages, start)]


def response_turn(body: dict[str, Any]) -> Message | None:
    reply = read_response(body)
    return reply and _as_turn(reply)


def _as_turn(message: Message) -> Message:
    if message.faults:
        raise BadChat(message.faults[0])
    return with_text_content(message)


def with_text_content(message: Message) -> Message:
    if message.parts:
        message.parts = [text_of(message.parts)]
    for result in message.results:
        if result.content is not None:
            result.content = text_of(result.content)
    return message
