"""Tells whose messages a list holds, and reads it."""

from typing import Any

from loudly.importers.chats import turns
from loudly.importers.chats.histories import langchain, pydantic_ai, training_sets
from loudly.importers.json_values import as_dict, as_text
from loudly.importers.messages import Message, unwrapped

# A shorter id, such as "1", may well be that of another run's message too.
UNIQUE_ID = 16


def is_any_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_words = "content" in value or "parts" in value
    return (
        (has_words and value.get("role") in ("user", "human", "assistant", "ai", "model"))
        or turns.is_message(value)
        or pydantic_ai.is_message(value)
        or langchain.is_message(value)
        or training_sets.is_message(value)
    )


def framework_of(messages: list[Any]) -> str | None:
    if any(map(pydantic_ai.is_message, messages[:8])):
        return "pydantic-ai"
    if any(langchain.is_message(message) and "role" not in message for message in messages[:8]):
        return "langchain"
    return None


def read_any(messages: list[Any]) -> list[Message]:
    framework = framework_of(messages)
    if framework == "pydantic-ai":
        return pydantic_ai.read_history(messages)
    if any(map(training_sets.is_message, messages[:8])):
        messages = training_sets.as_chat(messages)
    return turns.read_turns(langchain.as_chat(messages) if framework else messages)


def thread_of(messages: list[Any]) -> str:
    """What the snapshots of one framework's history share, and no other run has. May be empty."""
    framework = framework_of(messages)
    if framework == "pydantic-ai":
        return next((as_text(m.get("timestamp")) for m in map(as_dict, messages) if m.get("usage")), "")
    ids = (as_text(unwrapped(message).get("id")) for message in messages) if framework else ()
    return next((id for id in ids if len(id) >= UNIQUE_ID), "")
