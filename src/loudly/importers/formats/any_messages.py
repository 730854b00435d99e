"""Histories of LangChain, LangGraph, pydantic-ai and OpenAI Agents; ShareGPT; messages in any JSON.

Cannot show: times, except in pydantic-ai's and tau2's; a sub-agent's steps.

A hand-off is a call to its `transfer_to_…` tool. A structured output is the answer, unless it was sent back
for a retry. Snapshots of one history, such as a graph's checkpoints, are one run.

Messages are found up to 12 levels deep, also as JSON inside a string, or one to a log line. Each list is a
run, and a copy or a part of it in the same object counts once. Where an object has `messages` or `history`,
its other conversations are left out, with a note. Keys such as `few_shot`, `expected` and `initial_state`
are passed over. A simulated user's tokens and tool calls are not the agent's. A `termination_reason` that
names a limit, such as `max_steps`, means that the run gave up, and one that ends in `error` that it
crashed.
"""

from collections.abc import Iterator

from loudly.importers.chats.histories.any_json import conversations_in, is_exchange
from loudly.importers.chats.reading import read_chats
from loudly.importers.source import Source
from loudly.trace.run import Run


def recognises(source: Source) -> bool:
    return any(map(is_exchange, conversations_in(source.head)))


def read(source: Source) -> Iterator[Run]:
    return read_chats(source, "messages")
