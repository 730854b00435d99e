"""Messages or recorded requests of OpenAI (Chat and Responses), Gemini and Bedrock.

Cannot show: tokens and times, in bare messages.

The OpenAI Agents SDK's `to_input_list()` and session items are read here too. `loudly.importers.chats` says
how messages become a run.
"""

from collections.abc import Iterator

from loudly.importers.chats.reading import read_chats
from loudly.importers.chats.records import messages_of
from loudly.importers.source import Source
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return any(map(messages_of, source.head))


def read(source: Source) -> Iterator[Run]:
    return read_chats(source, "openai")
