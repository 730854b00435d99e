"""When each step and call of a run took place, as bars in lanes. Places are in percent of the width."""

from collections import Counter
from collections.abc import Iterator
from math import isfinite
from typing import NamedTuple

from loudly.render.text import duration, one_line, plural
from loudly.trace.events import Abandoned, AgentEnd, AgentStart, Event
from loudly.trace.run import Run

_MAX_BARS = 60
_THINNEST = 0.5
# The least troubling first.
_STATES = ("", "unfinished", "in doubt", "failed")


class _Span(NamedTuple):
    start: float | None
    end: float | None
    name: str
    step: int | None
    state: str


class Bar(NamedTuple):
    x: float
    width: float
    title: str
    step: int | None
    state: str


class Lane(NamedTuple):
    name: str
    bars: list[Bar]


class Timeline(NamedTuple):
    seconds: float
    lanes: list[Lane]
    # Such as "2 tool calls failed", with the first one's step and its state.
    troubles: list[tuple[str, int | None, str]]
    merged: bool
    untimed: int


def timeline_of(run: Run) -> Timeline | None:
    """None when the run shows no times."""
    times = [event.time for event in run.events if event.time is not None and isfinite(event.time)]
    if "times" in run.start.lacks or not times:
        return None
    first, last = min(times), max(times)
    if not 0 < last - first < float("inf"):
        return None
    lanes, troubles, merged, untimed = [], [], False, 0
    for name, noun, found in (
        ("Steps", "step", _steps(run, last)),
        ("Model", "model call", _models(run)),
        ("Tools", "tool call", _tools(run, last)),
        ("Agents", "managed agent", _agents(run, last)),
    ):
        spans = list(found)
        for state, count in Counter(span.state for span in spans if span.state).items():
            step = next(span.step for span in spans if span.state == state)
            troubles.append((f"{plural(count, noun)} {state}", step, state))
        groups: dict[int, list[tuple[float, float, _Span]]] = {}
        crowded = len(spans) > _MAX_BARS
        for index, span in enumerate(spans):
            if span.start is None or not isfinite(span.start):
                untimed += 1
                continue
            start = min(max(span.start, first), last)
            end = min(span.end, last) if span.end is not None and span.end > start else start
            slot = int((start - first) / (last - first) * _MAX_BARS) if crowded else index
            groups.setdefault(slot, []).append((start, end, span))
        if groups:
            merged |= any(len(group) > 1 for group in groups.values())
            bars = [_bar(group, noun, first, last - first) for group in groups.values()]
            # Later bars cover earlier ones, and trouble must stay in sight.
            lanes.append(Lane(name, sorted(bars, key=lambda bar: _STATES.index(bar.state))))
    return Timeline(last - first, lanes, troubles, merged, untimed) if lanes else None


def _bar(group: list[tuple[float, float, _Span]], noun: str, first: float, whole: float) -> Bar:
    starts, ends, spans = zip(*group, strict=True)
    start, end = min(starts), max(ends)
    worst = max(spans, key=lambda span: _STATES.index(span.state))
    if len(spans) == 1:
        took = "time unknown" if worst.end is None else duration(end - start)
        title = ", ".join(filter(None, (one_line(worst.name[:200], 80), took, worst.state)))
    else:
        states = Counter(span.state for span in spans if span.state)
        title = f"{plural(len(spans), noun)} in {duration(end - start)}"
        title += "".join(f", {count:,} {state}" for state, count in states.items())
    width = max((end - start) / whole * 100, _THINNEST)
    x = min((start - first) / whole * 100, 100 - width)
    return Bar(round(x, 2), round(width, 2), title, worst.step, worst.state)


def _ended(start: Event, end: Event, ms: float | None) -> float | None:
    return start.time + ms / 1000 if start.time is not None and ms is not None else end.time


def _steps(run: Run, last: float) -> Iterator[_Span]:
    for step in run.steps.values():
        end = _ended(step.start, step.end, step.end.ms) if step.end else last
        state = "failed" if step.status == "error" else "" if step.end else "unfinished"
        yield _Span(step.start.time, end, f"step {step.number}", step.number, state)


def _models(run: Run) -> Iterator[_Span]:
    names = {"step": "model call", "plan": "planning call", "closing": "closing call", "aside": "side call"}
    for call in run.models:
        # It is written when its reply is in.
        name, state = names[call.purpose], "failed" if call.error else ""
        if call.time is None or call.ms is None:
            yield _Span(call.time, None, name, call.step, state)
        else:
            yield _Span(call.time - call.ms / 1000, call.time, name, call.step, state)
    for event in run.events:
        if isinstance(event, Abandoned) and event.what == "model":
            yield _Span(event.time, None, "model call", event.step, "in doubt")


def _tools(run: Run, last: float) -> Iterator[_Span]:
    for call in run.calls:
        start, result = call.start, call.result
        if result:
            end, state = _ended(start, result, result.ms), "" if result.ok else "failed"
        elif "tool-results" in run.start.lacks:
            end, state = None, ""
        else:
            end, state = last, "unfinished" if run.alive else "in doubt"
        yield _Span(start.time, end, start.tool, start.step, state)


def _agents(run: Run, last: float) -> Iterator[_Span]:
    ends = {event.id: event for event in run.events if isinstance(event, AgentEnd)}
    for start in run.events:
        if isinstance(start, AgentStart):
            if end := ends.get(start.id):
                state = "failed" if end.error else ""
                yield _Span(start.time, _ended(start, end, end.ms), start.name, start.step, state)
            else:
                yield _Span(start.time, last, start.name, start.step, "unfinished")
