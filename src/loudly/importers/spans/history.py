"""A reply that its own span lost, read from the history that the next model call was given.

At the SDK's default limit of 128 attributes, a smolagent's model spans lose their output from step 14 on.
`input.value` is set early, so it survives.
"""

import re
from typing import Any

from loudly.importers.formats.smolagents.prompts import text_of
from loudly.importers.json_values import literal
from loudly.importers.spans import attributes as read
from loudly.importers.spans.model import Span

_PRINTED = re.compile(r"ChatMessage\(role=[^']*'([\w-]+)'>?, content=")
# A reply, its call and its result, and then maybe a new plan with the word to go on.
_TAIL = 5


def reply_before(span: Span) -> read.Message | None:
    history = read.mapping(read.input_of(span)).get("messages")
    acted = False
    for message in reversed(history[-_TAIL:]) if isinstance(history, list) else ():
        role, content = _role_and_content(message)
        if role == "assistant" and acted:
            reply = text_of(literal(content) if isinstance(message, str) else content)
            return read.Message("assistant", [reply], []) if reply else None
        acted = role in ("tool-call", "tool-response")
    return None


def _role_and_content(message: Any) -> tuple[Any, Any]:
    if isinstance(message, dict):
        return message.get("role"), message.get("content")
    if isinstance(message, str) and (printed := _PRINTED.match(message)):
        return printed[1], message[printed.end() :].rpartition(", tool_calls=")[0]
    return None, None
