"""The spans that loudly exports, read back into the very run that they were made from.

Beside what any back end shows, they hold these attributes:

- `loudly.run`, on every span: the `run` event without its content, so any one span names its run and options.
- `loudly.events`, on every span: a JSON list of `Carried`. Each event of the run is on exactly one span.
- `loudly.event_count` and `loudly.tool_calls`, on the root, which is sent last: how much there is to find.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import msgspec

from loudly.importers.source import Source
from loudly.trace import events as ev
from loudly.trace.run import Run

RUN = "loudly.run"
EVENTS = "loudly.events"
EVENT_COUNT = "loudly.event_count"
TOOL_CALLS = "loudly.tool_calls"

_Attributes = Mapping[str, Any]
_MALFORMED = (ValueError, TypeError, LookupError, RecursionError, msgspec.ValidationError)


class Borrowed(msgspec.Struct, array_like=True):
    """A long value that is left empty in the event, because an attribute of the same span has it."""

    path: list[str | int]
    attribute: str
    is_json: bool
    # Of the attribute, in characters, since collectors cut long ones.
    length: int


class Carried(msgspec.Struct, omit_defaults=True):
    # The event's place in the run, from 0.
    number: int
    event: dict[str, Any]
    borrowed: list[Borrowed] = []


class _Span(Protocol):
    @property
    def attributes(self) -> _Attributes: ...


def run_from_own_spans(source: Source, spans: Iterable[_Span]) -> Run | None:
    """From the spans of one trace, in any order and however often each comes. None if they are not ours."""
    every = [span.attributes for span in spans]
    stated = [header for span in every if isinstance(header := span.get(RUN), str)]
    if not stated:
        return None
    headers = Counter(stated)
    header = min(headers, key=lambda text: (-headers[text], text))
    if (start := _start(header)) is None:
        remark = "the `loudly.*` attributes are damaged or from a newer loudly, and were passed over"
        source.remark(remark)
        return None
    ours = [span for span in every if span.get(RUN) == header]
    found, notes = _events(ours, start)
    if len(ours) < len(every):
        notes.append(f"left out {len(every) - len(ours):,} span(s) of the trace that are not of this run")
    total = _count(ours, EVENT_COUNT)
    has_all = total == len(found) == max(found, default=0) + 1
    events = [found.pop(0, start), *(found[number] for number in sorted(found))]
    if not has_all:
        notes.append(_admit_gaps(events, total, _count(ours, TOOL_CALLS)))
    # Only now, since every trace is asked and few are ours.
    from loudly.importers.privacy_filter import PrivacyFilter
    from loudly.trace.upgrading import upgrade

    upgrade(events)
    return Run(PrivacyFilter(source.privacy).run(events), source.name, notes=notes)


def _start(header: str) -> ev.RunStart | None:
    try:
        start = msgspec.convert(_parse(header), ev.RunStart)
    except _MALFORMED:
        return None
    return start if start.run_id and start.version <= ev.FORMAT_VERSION else None


def _events(spans: list[_Attributes], start: ev.RunStart) -> tuple[dict[int, ev.Event], list[str]]:
    found: dict[int, ev.Event] = {}
    altered: set[int] = set()
    notes = set()
    for span in spans:
        for entry in _entries(span):
            try:
                carried = msgspec.convert(entry, Carried)
                is_whole = all([_fill(carried.event, each, span) for each in carried.borrowed])  # noqa: C419
                event: ev.Event = msgspec.convert(carried.event, ev.AnyEvent)
            except _MALFORMED:
                continue
            number = carried.number
            if not _belongs(number, event, start):
                continue
            if not is_whole:
                event.marks = tuple(dict.fromkeys((*event.marks, "cut")))
            if number not in found or (is_whole and number in altered):
                found[number] = event
                (altered.discard if is_whole else altered.add)(number)
            elif is_whole and found[number] != event:
                notes.add("copies of a span differ, and only one of them was read")
                # By content, so that the order of arrival decides nothing.
                found[number] = min(found[number], event, key=ascii)
    if altered:
        notes.add(f"the content of {len(altered):,} event(s) was cut or changed after it was exported")
    return found, sorted(notes)


def _entries(span: _Attributes) -> list[Any]:
    try:
        entries = _parse(span[EVENTS])
    except _MALFORMED:
        return []
    return entries if isinstance(entries, list) else []


def _belongs(number: int, event: ev.Event, start: ev.RunStart) -> bool:
    if isinstance(event, ev.RunStart):
        return number == 0 and (event.run_id, event.version) == (start.run_id, start.version)
    return number > 0


def _fill(record: dict[str, Any], borrowed: Borrowed, span: _Attributes) -> bool:
    """Puts a value back. False if the attribute is no longer as it was sent."""
    holder: Any = record
    for key in borrowed.path[:-1]:
        holder = holder[key]
    text = span.get(borrowed.attribute)
    if not isinstance(text, str):
        return False
    try:
        holder[borrowed.path[-1]] = _parse(text) if borrowed.is_json else text
    except ValueError:
        return False
    return len(text) == borrowed.length


def _count(spans: list[_Attributes], key: str) -> int | None:
    """Some back ends hand integers back as floats or as text."""
    texts = (str(span[key]).removesuffix(".0") for span in spans if key in span)
    return max((int(text) for text in texts if text.isdecimal() and len(text) < 19), default=None)


def _admit_gaps(events: list[ev.Event], total: int | None, calls: int | None) -> str:
    """Says so in the events too, which outlast a note when the run is stored."""
    start = events[0]
    assert isinstance(start, ev.RunStart)
    if total is None:
        note = "the run's root span is missing: it may still be under way, or was not sent in full"
    else:
        note = f"spans are missing or damaged: read {len(events):,} of the run's {total:,} events"
    if calls is not None and sum(isinstance(event, ev.ToolCall) for event in events) < calls:
        # Else a lost write would make an honest answer look like a false claim.
        start.lacks = tuple(dict.fromkeys((*start.lacks, "tool-calls")))
    # Without the root nothing is known to be lost. Nor is the run known to go on: a killed one sends none.
    events.insert(1, ev.Note(id="root-missing" if total is None else "events-lost", name="events-lost"))
    if not any(isinstance(event, ev.RunEnd | ev.Trip) for event in events):
        events.append(ev.RunEnd(id=start.id, outcome="unknown", reason="its spans do not show how it ended"))
    return note


def _parse(text: str) -> Any:
    return json.loads(text, parse_constant=lambda _: None)
