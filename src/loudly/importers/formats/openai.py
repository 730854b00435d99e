"""OpenAI's chat messages and Responses API items, bare, in records, or as recorded requests."""

from collections.abc import Iterator

from loudly.importers.chats.records import messages_of, read_chats
from loudly.importers.source import Source
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return any(map(messages_of, source.head))


def read(source: Source) -> Iterator[Run]:
    return read_chats(source, "openai")
