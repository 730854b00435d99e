"""What `AgentTrace.dump` writes, or the `events` of a trace class of your own.

A file may hold several documents, or only the events.
"""

from collections.abc import Iterator
from typing import Any

from loudly.importers.formats.agent_trace.home_made import read_document
from loudly.importers.source import Source
from loudly.trace.run import Run
from loudly.trace.runfile import from_document

_HASHES = frozenset({"arguments_hash", "code_hash", "reply_hash", "text_hash"})


def recognises(source: Source) -> bool:
    return _is_event_list(source.head) or any(map(_is_document, source.head))


def read(source: Source) -> Iterator[Run]:
    for value, line in _values(source):
        if not _is_document(value):
            raise source.unreadable("a record lacks `job`, `run_id` or `events`, which the others have", line)
        events = value["events"]
        if isinstance(events, list) and events and not any(map(_is_loudly_event, events)):
            yield read_document(value, source)
        else:
            yield from_document(value, source.name)


def _values(source: Source) -> Iterator[tuple[Any, int]]:
    if not _is_event_list(source.head):
        yield from ((item.value, item.line) for item in source.items())
        return
    events: list[Any] = []
    for item in source.items():
        if events and _is_event_list([item.value]):
            yield {"job": None, "run_id": None, "events": events}, item.line
            events = []
        events.append(item.value)
    yield {"job": None, "run_id": None, "events": events}, 1


def _is_event_list(value: Any) -> bool:
    """As `jq -s` makes of a run file."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and first.get("kind") == "run" and "run_id" in first


def _is_loudly_event(value: Any) -> bool:
    """Not only the first, so that a dump that lost its `run` event is refused rather than misread."""
    if not isinstance(value, dict):
        return False
    if value.get("kind") == "run":
        return value.keys() >= {"version", "run_id"}
    return "id" in value and not _HASHES.isdisjoint(value)


def _is_document(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"job", "run_id", "events"}
