"""OpenHands' trajectories, an evaluation's `output.jsonl`, or a folder of events.

Cannot show: tokens, in the SDK's events.

Up to version 0.x an event has an `action` or an `observation`. The SDK's events have a `kind`. Chat
messages and completion logs are left to the importer of chats.

`finish` gives the answer, and edit tools count as writes. A delegate is a managed agent. Where the history
leaves a delegate's events out, the tool calls are unknown.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.coding_tools import with_coding_tools
from loudly.importers.chats.conversation import add_total, briefing, play
from loudly.importers.formats.openhands.events import Conversation, is_event
from loudly.importers.json_values import as_dict, as_list, as_text, decoded
from loudly.importers.messages import Message
from loudly.importers.source import Source
from loudly.trace.run import Run
from loudly.trace.usage import read_usage

_NAME = "openhands"
_KEYS = ("history", "trajectory", "events", "items")
# In a folder `events`, each event is a file with its number.
_EVENT_FILE = re.compile(r"(?:event-)?(\d{1,9})(?:-[\w-]+)?\.json")
_LIMIT = re.compile(
    r"reached maximum|maximum (?:iteration|budget)|MaxIterations|stuck in a loop", re.IGNORECASE
)


def recognises(source: Source) -> bool:
    if any(map(is_event, source.head)):
        # The first file of a folder of events stands for them all.
        return not (source.path and _event_number(source.path))
    return any(map(_events_of, source.head))


def read(source: Source) -> Iterator[Run]:
    if source.path and _event_number(source.path) == 0:
        yield _run(source, _folder_events(source, source.path.parent), {})
        return
    if any(map(is_event, source.head)):
        yield _run(source, [item.value for item in source.items()], {})
        return
    for item in source.items():
        record = as_dict(item.value)
        events = _events_of(item.value)
        # An instance that failed before its first event has only an error.
        if events or record.get("error"):
            yield _run(source, events, record)
        else:
            source.remark("records that hold no events were left out")


def _event_number(path: Path) -> int | None:
    named = _EVENT_FILE.fullmatch(path.name) if path.absolute().parent.name == "events" else None
    return int(named[1]) if named else None


def _folder_events(source: Source, folder: Path) -> list[Any]:
    numbered = sorted((n, path) for path in folder.iterdir() if (n := _event_number(path)) is not None)
    events = []
    for _, path in numbered:
        # A link may lead out of the folder, and counts as an event that was not read.
        is_plain = path.is_file() and not path.is_symlink()
        head = Source(str(path), path.read_bytes(), path, source.privacy).head if is_plain else []
        events.append(head[0] if head else None)
    return events


def _events_of(record: Any) -> list[Any]:
    for held in (record, *(decoded(as_dict(record).get(key)) for key in _KEYS)):
        # Early versions list pairs of an action and its observation.
        events = [event for entry in as_list(held) for event in (as_list(entry) or [entry])]
        if any(map(is_event, events[:8])):
            return events
    return []


def _run(source: Source, events: list[Any], record: dict[str, Any]) -> Run:
    conversation = Conversation(events)
    turns = with_coding_tools(conversation.turns)
    configured = as_dict(as_dict(record.get("metadata")).get("llm_config")).get("model")
    known = briefing(turns, as_text(configured))
    builder = RunBuilder(source, _NAME, job=_NAME, agent_type=_NAME, tools=conversation.tools, **known)
    if instance := as_text(record.get("instance_id")):
        builder.note("record", {"instance_id": instance})
    replies = [turn for turn in turns if turn.role == "assistant"]
    metrics = as_dict(record.get("metrics"))
    builder.total_cost(metrics.get("accumulated_cost") or conversation.cost)
    # Not every reply's usage is among the events.
    if total := read_usage(metrics.get("accumulated_token_usage"), conversation.total):
        add_total(list(_with_delegates(replies)), total)
    elif len({bool(reply.usage) for reply in replies}) > 1:
        builder.unread("the tokens of replies that called no tool", "tokens")
    error = as_text(record.get("error")) or conversation.error
    finished = bool(replies) and any(request.is_answer for request in replies[-1].requests)
    play(builder, turns, answers=finished or not error)
    if error and not finished:
        (builder.give_up if _LIMIT.search(error) else builder.crash)(error)
    return builder.finish()


def _with_delegates(turns: list[Message]) -> Iterator[Message]:
    """Each reply, after those of the delegates that it started."""
    for turn in turns:
        for request in turn.requests:
            yield from _with_delegates(request.sub_agent.turns if request.sub_agent else [])
        if turn.role == "assistant":
            yield turn
