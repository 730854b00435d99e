"""A smolagents model that reads its replies from a script, so that a real agent runs with no key."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any, TypeAlias

from smolagents.models import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCallFunction,
    ChatMessageToolCallStreamDelta,
    MessageRole,
    Model,
)
from smolagents.monitoring import TokenUsage

Line: TypeAlias = str | ChatMessage | BaseException | type[BaseException]
Reply: TypeAlias = Line | Callable[[list[ChatMessage]], Line]

_CHARACTERS_PER_TOKEN = 4
_CHARACTERS_PER_DELTA = 16


def code(source: str) -> str:
    """A reply that has a CodeAgent run this source."""
    return f"<code>\n{source}\n</code>"


class ScriptedModel(Model):  # type: ignore[misc]
    """Gives `replies` in order, then the last one for ever.

    A reply is text, a `ChatMessage`, an exception to raise, or a function of the messages that returns one
    of those. Usage is a token for every four characters, unless a `ChatMessage` brings its own; with
    `usage=False` none is made up. `calls` holds the messages of each call, from the moment it starts.
    """

    def __init__(self, replies: Iterable[Reply], *, usage: bool = True) -> None:
        super().__init__(model_id="scripted")
        self.replies: list[Reply] = [replies] if isinstance(replies, str) else list(replies)
        if not self.replies:
            raise ValueError("a scripted model needs at least one reply")
        self.usage = usage
        self.calls: list[list[ChatMessage]] = []
        self._lock = threading.Lock()

    # The unused parameters are named as in `Model`, since instrumentors bind arguments by this signature.
    def generate(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, str] | None = None,
        tools_to_call_from: list[Any] | None = None,
        **kwargs: Any,
    ) -> ChatMessage:
        return self._reply_to(messages)

    def generate_stream(
        self,
        messages: list[ChatMessage],
        stop_sequences: list[str] | None = None,
        response_format: dict[str, str] | None = None,
        tools_to_call_from: list[Any] | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatMessageStreamDelta]:
        message = self._reply_to(messages)
        text = _text(message)
        for start in range(0, len(text), _CHARACTERS_PER_DELTA):
            yield ChatMessageStreamDelta(content=text[start : start + _CHARACTERS_PER_DELTA])
        for index, call in enumerate(message.tool_calls or ()):
            function = ChatMessageToolCallFunction(name=call.function.name, arguments=_arguments(call))
            delta = ChatMessageToolCallStreamDelta(index=index, id=call.id, type=call.type, function=function)
            yield ChatMessageStreamDelta(tool_calls=[delta])
        if message.token_usage:
            yield ChatMessageStreamDelta(content="", token_usage=message.token_usage)

    def _reply_to(self, messages: list[ChatMessage]) -> ChatMessage:
        with self._lock:
            reply: Any = self.replies[min(len(self.calls), len(self.replies) - 1)]
            self.calls.append(list(messages))
        if callable(reply) and not isinstance(reply, type):
            reply = reply(messages)
        if isinstance(reply, BaseException | type):
            raise reply
        # A copy, because agents edit the message that they are given and a reply may be given again.
        message = ChatMessage(MessageRole.ASSISTANT, reply) if isinstance(reply, str) else deepcopy(reply)
        if self.usage and message.token_usage is None:
            written = len(_text(message)) + sum(len(_arguments(call)) for call in message.tool_calls or ())
            read = sum(len(_text(earlier)) for earlier in messages)
            message.token_usage = TokenUsage(input_tokens=_tokens(read), output_tokens=_tokens(written))
        return message


def _text(message: ChatMessage | dict[str, Any]) -> str:
    content = message.get("content") if isinstance(message, dict) else message.content
    if isinstance(content, list):
        return "".join([part.get("text", "") for part in content])
    return content or ""


def _arguments(call: Any) -> str:
    arguments = call.function.arguments
    return arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)


def _tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)
