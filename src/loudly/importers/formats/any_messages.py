"""Messages of any shape, anywhere in JSON: frameworks' histories, and envelopes of people's own."""

from collections.abc import Iterator

from loudly.importers.chats.records import read_chats
from loudly.importers.histories.envelopes import conversations_in, is_exchange
from loudly.importers.source import Source
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return any(map(is_exchange, conversations_in(source.head)))


def read(source: Source) -> Iterator[Run]:
    return read_chats(source, "messages")
