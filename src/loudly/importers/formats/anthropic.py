"""Anthropic's messages or recorded requests.

Cannot show: tokens and times, in bare messages.

`loudly.importers.chats` says how messages become a run.
"""

from collections.abc import Iterator
from typing import Any

from loudly.importers.chats.reading import read_chats
from loudly.importers.chats.records import messages_of, request_of, response_of
from loudly.importers.json_values import as_dict, as_list, as_text
from loudly.importers.source import Source
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return any(map(_is_anthropic, source.head))


def read(source: Source) -> Iterator[Run]:
    return read_chats(source, "anthropic")


def _is_anthropic(item: Any) -> bool:
    messages = messages_of(item)
    if not messages:
        return False
    if any("input_schema" in as_dict(tool) for tool in as_list(request_of(item).get("tools"))):
        return True
    return any(_has_own_fields(as_dict(message)) for message in [*messages, response_of(item)])


def _has_own_fields(message: dict[str, Any]) -> bool:
    kinds = (as_text(as_dict(block).get("type")) for block in as_list(message.get("content")))
    return "stop_reason" in message or any(k.endswith(("tool_use", "tool_result", "thinking")) for k in kinds)
