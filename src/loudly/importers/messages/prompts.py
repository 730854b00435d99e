"""What was given to a model or an agent: its messages, task, system prompt, tools and earlier results."""

from collections.abc import Iterator
from typing import Any

from loudly.importers.json_values import as_dict, as_list, first
from loudly.importers.messages.blocks import unwrapped
from loudly.importers.messages.message import Message, Result
from loudly.importers.messages.reader import read_message, read_reply
from loudly.importers.messages.tools import read_tools
from loudly.trace.events import ToolSpec

_TASK_KEYS = ("task", "input", "prompt", "question", "query", "message", "new_message", "args")


def read_prompt(given: Any) -> Iterator[Message]:
    """The messages in an input: a list, or an object that holds one. Lazily, as it has the whole history."""
    return map(read_message, _entries(given))


def user_text(given: Any) -> str:
    """The user's last turn, since the earlier ones belong to earlier traces."""
    latest_first = map(read_message, reversed(list(_entries(given))))
    return next((message.text for message in latest_first if message.role == "user" and message.text), "")


def task_text(given: Any) -> str:
    if isinstance(given, str):
        return given
    return user_text(given) or read_reply(first(as_dict(given), *_TASK_KEYS)).text


def system_prompt(given: Any) -> str:
    said = [message.text for message in read_prompt(given) if message.role == "system"]
    return "\n".join(said) or read_reply(first(as_dict(given), "system", "instructions")).text


def results_by_id(given: Any) -> dict[str, Result]:
    """The tool results that a model was shown."""
    return {result.id: result for message in read_prompt(given) for result in message.results if result.id}


def offered_tools(given: Any) -> list[ToolSpec]:
    if listed := as_list(as_dict(given).get("tools")):
        return read_tools(listed)
    # Langfuse's LangChain handler lists the tools among the messages.
    contents = (unwrapped(entry).get("content") for entry in _entries(given))
    return read_tools([content for content in contents if "function" in as_dict(content)])


def _entries(given: Any) -> Iterator[Any]:
    if isinstance(given, dict):
        given = first(given, "messages", "contents", "input")
    for entry in as_list(given):
        if not isinstance(entry, list):
            yield entry
        elif len(entry) == 2 and isinstance(entry[0], str):
            yield {"role": entry[0], "content": entry[1]}
        else:
            yield from _entries(entry)
