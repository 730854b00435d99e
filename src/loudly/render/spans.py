"""A run as spans: a fold over its events, so that a live run can be sent piece by piece.

A span depends only on the events up to the one that ends it. So folding the same run file again, after a
crash or an outage, makes the same spans. `importers.spans.own_spans` describes the `loudly.*` attributes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import msgspec

from loudly.importers.spans import own_spans
from loudly.importers.spans.tags import tag_attributes
from loudly.render import span_attributes as shown
from loudly.render.span_attributes import Attributes
from loudly.settings.options import Prices
from loudly.trace import events as ev
from loudly.trace.cost.bill import Bill, prices_of
from loudly.trace.report import Report
from loudly.trace.run import Run

# A shorter value takes less room than a reference to it.
_WORTH_BORROWING = 80
# Nanoseconds between events that have the same time or none, since back ends order spans by time alone.
_TICK = 1000
# OTLP's times are 64 bits of nanoseconds.
_LATEST_SECONDS = 9e9


class SpanEvent(NamedTuple):
    name: str
    time: int
    attributes: Attributes


@dataclass
class ExportedSpan:
    """Ids are in hex, and times in nanoseconds since the epoch."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: Attributes = field(default_factory=dict)
    events: list[SpanEvent] = field(default_factory=list)
    status: Literal["unset", "ok", "error"] = "unset"
    message: str = ""


@dataclass
class _Open:
    span: ExportedSpan
    # The model of the agent that it belongs to.
    model: str | None
    events: list[tuple[int, ev.Event]] = field(default_factory=list)


def spans_of(run: Run, report: Report) -> Iterator[ExportedSpan]:
    """Children before their parents. Of a run that is under way, only those that have ended."""
    maker = SpanMaker(run.start, run.bill.prices)
    for event in run.events[1:]:
        if span := maker.add(event):
            yield span
    if not run.alive:
        yield from maker.close(report)


def trace_id(run_id: str) -> str:
    return run_id if _is_id(run_id, 32) else _digest(run_id, 32)


class SpanMaker:
    def __init__(self, start: ev.RunStart, prices: Prices | None = None) -> None:
        self._bill = Bill(prices_of(start) if prices is None else prices)
        self._trace_id = trace_id(start.run_id)
        self._header = shown.to_json(msgspec.to_builtins(_without_content(start)))
        self._tags = start.tags
        self._number = self._calls = self._now = 0
        self._ids: set[str] = set()
        self._open: dict[tuple[str, object], _Open] = {}
        self._tick(start)
        self._root = self._begin(start, None)
        self._note(self._root, start)

    def add(self, event: ev.Event) -> ExportedSpan | None:
        """Takes each event after the first, in order, and gives the span that it ends."""
        self._number += 1
        self._calls += isinstance(event, ev.ToolCall)
        self._tick(event)
        around = self._around(event)
        key = _key(event)
        if isinstance(event, ev.ModelCall):
            call = self._begin(event, around)
            # It is recorded as it ends, and cannot have begun before what came last in its parent.
            call.span.start = min(
                max(self._now - _nanoseconds(event.ms, 1e3), around.span.end + 1), self._now
            )
            around.span.end = self._now
            return self._end(call, event)
        around.span.end = self._now
        if key and isinstance(event, ev.StepStart | ev.AgentStart | ev.ToolCall):
            if key in self._open:
                # Its id is in use again, so nothing can end it any more.
                self._open["superseded", self._number] = self._open.pop(key)
            around = self._open[key] = self._begin(event, around)
        elif key in self._open:
            return self._end(self._open.pop(key), event)
        self._note(around, event)
        return None

    def close(self, report: Report) -> list[ExportedSpan]:
        """Once the run is over, however it ended: the spans that it left open, and last the root."""
        left = [*reversed(self._open.values())]
        for each in left:
            each.span.attributes["loudly.unfinished"] = True
        root = self._root.span
        root.attributes |= {
            own_spans.EVENT_COUNT: self._number + 1,
            own_spans.TOOL_CALLS: self._calls,
            "loudly.outcome": report.outcome,
        }
        root.events += [SpanEvent("finding", self._now, shown.finding_attributes(f)) for f in report.findings]
        # A nudge's own span may have been sent before anything came of it.
        root.events += [
            SpanEvent("nudge_outcome", self._now, shown.nudge_attributes(n)) for n in report.nudges
        ]
        if report.outcome in ("stopped", "crashed"):
            root.status, root.message = "error", shown.gist(report.reason)
        elif report.outcome == "success":
            root.status = "ok"
        return [self._sealed(each) for each in (*left, self._root)]

    def _tick(self, event: ev.Event) -> None:
        self._now = max(self._now + _TICK, _nanoseconds(event.time, 1))

    def _around(self, event: ev.Event) -> _Open:
        """The innermost span that is still open, so that a late event changes none that has gone."""
        agent = self._open.get(("agent", event.agent), self._root)
        if isinstance(event, ev.StepStart | ev.Answer | ev.RunEnd):
            return agent
        return self._open.get(("step", event.step), agent)

    def _begin(self, event: ev.Event, parent: _Open | None) -> _Open:
        span_id = event.id
        while not _is_id(span_id, 16) or span_id in self._ids:
            span_id = _digest(f"{self._trace_id} {self._number} {span_id}", 16)
        self._ids.add(span_id)
        model = event.model if isinstance(event, ev.AgentEvent) else parent.model if parent else None
        name = shown.gist(shown.span_name(event, model))
        parent_id = parent.span.span_id if parent else ""
        return _Open(ExportedSpan(self._trace_id, span_id, parent_id, name, self._now, self._now), model)

    def _note(self, owner: _Open, event: ev.Event) -> None:
        owner.events.append((self._number, event))
        self._bill.see(event)
        if type(event) is ev.ModelCall and (cost := self._bill.by_call.pop(event.id, None)) is not None:
            owner.span.attributes["llm.cost.total"] = cost
        if _describes(event, owner.events[0][1]):
            owner.span.attributes |= shown.attributes_of(event, owner.model)
        if found := shown.span_event_of(event):
            name, attributes = found
            owner.span.events.append(SpanEvent(name, self._now, attributes))

    def _end(self, owner: _Open, event: ev.Event) -> ExportedSpan:
        self._note(owner, event)
        failure = shown.failure_of(event)
        owner.span.status, owner.span.message = (
            ("ok", "") if failure is None else ("error", shown.gist(failure))
        )
        return self._sealed(owner)

    def _sealed(self, owner: _Open) -> ExportedSpan:
        span = owner.span
        long = {v: k for k, v in span.attributes.items() if isinstance(v, str) and len(v) > _WORTH_BORROWING}
        carried = [_carried(number, event, long) for number, event in owner.events]
        span.attributes |= shown.known(tag_attributes(self._tags, root=owner is self._root))
        span.attributes[own_spans.RUN] = self._header
        span.attributes[own_spans.EVENTS] = shown.to_json(msgspec.to_builtins(carried))
        span.end = self._now
        return span


def _key(event: ev.Event) -> tuple[str, object] | None:
    """What the events that begin and end a span have in common."""
    if isinstance(event, ev.StepStart | ev.StepEnd):
        return None if event.step is None else ("step", event.step)
    if isinstance(event, ev.AgentStart | ev.AgentEnd):
        return "agent", event.id
    return ("tool", event.id) if isinstance(event, ev.ToolCall | ev.ToolResult) else None


def _describes(event: ev.Event, first: ev.Event) -> bool:
    """Whether the event is about the span that `first` began, and not only carried by it."""
    if isinstance(event, ev.Code):
        return isinstance(first, ev.StepStart)
    if isinstance(event, ev.Answer):
        return event.agent == (first.id if isinstance(first, ev.AgentStart) else "")
    return event is first or (_key(event) is not None and _key(event) == _key(first))


def _carried(number: int, event: ev.Event, long: dict[str, str]) -> own_spans.Carried:
    """`long` has the names of the span's long attributes, by their values."""
    record = msgspec.to_builtins(event)
    carried = own_spans.Carried(number, record)
    places: list[tuple[dict[str, Any], str, list[str | int]]] = [(record, name, []) for name in record]
    places += [(each, "arguments", ["requests", at]) for at, each in enumerate(record.get("requests", ()))]
    for holder, name, path in places if long else ():
        value = holder.get(name)
        if isinstance(value, str | dict | list):
            is_json = not isinstance(value, str)
            text = value if isinstance(value, str) else shown.to_json(value)
            if text in long:
                holder[name] = type(value)()
                carried.borrowed.append(own_spans.Borrowed([*path, name], long[text], is_json, len(text)))
    return carried


def _without_content(start: ev.RunStart) -> ev.RunStart:
    kept = ("id", "time", "version", "run_id", "job", "tags", "options", "origin", "lacks", "agent_type")
    return ev.RunStart(**{name: getattr(start, name) for name in (*kept, "alerts", "alert_on")})


def _nanoseconds(amount: float | None, per_second: float) -> int:
    seconds = (amount or 0) / per_second
    return round(seconds * 1e6) * 1000 if 0 < seconds < _LATEST_SECONDS else 0


def _is_id(text: str, digits: int) -> bool:
    """OTLP takes an id of all zeros for none."""
    return len(text) == digits and re.fullmatch("0*[1-9a-f][0-9a-f]*", text) is not None


def _digest(text: str, digits: int) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=digits // 2).hexdigest()
