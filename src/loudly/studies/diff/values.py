"""What can be compared in a run and in a step, each as text to show and a key to compare."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from loudly.render.content import call_text, result_text, sections
from loudly.render.placement import placed_events
from loudly.trace import events as ev
from loudly.trace.report import Report
from loudly.trace.run import Call, Run, Step


class Value(NamedTuple):
    # None: not stored.
    text: str | None
    # None: unknown. Empty: known to be absent.
    key: str | None
    marks: tuple[str, ...] = ()


UNKNOWN = Value(None, None)
ABSENT = Value("", "")

# The fields of a step that hold the user's messages.
USER_FIELDS = ("user", "user, after")

_SIDE_EVENTS = (ev.AgentStart, ev.AgentEnd, ev.Message, ev.FileChange, ev.Note)


def run_values(run: Run, report: Report) -> dict[str, Value]:
    start, answer = run.start, run.answer
    tools = {tool.name: tool for tool in start.tools}
    tools |= {e.spec.name: e.spec for e in run.events if isinstance(e, ev.ToolAdded)}
    plans = [_plain(e.text or "\n".join(e.steps), e) for e in run.events if isinstance(e, ev.Plan)]
    no_answer = UNKNOWN if {"answer", "content"} & set(start.lacks) else ABSENT
    if answer and not answer.text and no_answer is UNKNOWN:
        answer = None
    outside = [call for call in run.calls if call.start.step not in run.steps]
    models = dict.fromkeys(filter(None, (call.model or start.model for call in run.models if not call.agent)))
    return {
        "task": _plain(start.task, start),
        "model": _plain(", ".join(models) if len(models) > 1 else start.model),
        "prompt": Value(None, start.prompt_hash),
        "tools": _plain(", ".join(sorted(tools))),
        **{f"tool {name}": _tool(tools[name]) for name in sorted(tools)},
        "plan": _joined(plans) if plans or "content" not in start.lacks else UNKNOWN,
        "calls outside steps": _calls(run, outside) if outside else ABSENT,
        "results outside steps": _results(run, outside) if outside else ABSENT,
        "events outside steps": _joined(
            _event(e) for place, e in placed_events(run) if place is None and isinstance(e, _SIDE_EVENTS)
        ),
        "outcome": UNKNOWN if report.outcome == "unknown" else _plain(report.outcome),
        "answer": _stored(answer.text, answer.text_hash, answer) if answer else no_answer,
    }


def step_values(run: Run) -> list[dict[str, Value]]:
    events: dict[tuple[int | None, str], list[Value]] = defaultdict(list)
    started = set()
    for place, event in placed_events(run):
        if isinstance(event, ev.StepStart):
            started.add(place)
        elif isinstance(event, ev.Message):
            name = "user, after" if place in started else "user"
            events[place, name].append(_stored(event.text, event.text_hash, event))
        elif isinstance(event, _SIDE_EVENTS):
            events[place, "events"].append(_event(event))
    return [_step(run, step, events) for step in run.steps.values()]


def _step(run: Run, step: Step, events: dict[tuple[int | None, str], list[Value]]) -> dict[str, Value]:
    code, end = step.code, step.end
    blind = "content" in run.start.lacks
    missing = UNKNOWN if blind else ABSENT
    output = error = UNKNOWN
    if end:
        output = _stored(end.output, end.output_hash, end) if end.output or end.marks else missing
        error = _stored(end.error.message, end.error.hash, end) if end.error else ABSENT
    # smolagents adds the closing tag after it has printed the reply, so a log and a dump differ by it.
    replies = [_stored(m.reply.removesuffix("</code>"), m.reply_hash, m) for m in step.models]
    return {
        "user": _joined(events[step.number, "user"]),
        "reply": _joined(replies) if replies else UNKNOWN,
        "code": _stored(code.code, code.code_hash, code) if code else missing,
        "calls": _calls(run, step.calls),
        "results": _results(run, step.calls),
        "events": _joined(events[step.number, "events"]),
        "output": output,
        "error": error,
        "user, after": _joined(events[step.number, "user, after"]),
    }


def _calls(run: Run, calls: list[Call]) -> Value:
    if not calls and "tool-calls" in run.start.lacks:
        return UNKNOWN
    return _joined(
        Value(
            f"{start.tool}(...)" if "omitted" in start.marks else call_text(start),
            f"{start.tool} {start.arguments_hash}"
            if start.arguments_hash and (start.arguments or "content" not in run.start.lacks)
            else None,
            start.marks,
        )
        for start in (call.start for call in calls)
    )


def _results(run: Run, calls: list[Call]) -> Value:
    if not calls and "tool-calls" in run.start.lacks:
        return UNKNOWN
    return _joined(
        _stored(
            f"{result.tool}{'' if result.ok else ' failed'}: {result_text(result)}",
            result.result_hash and f"{result.ok} {result.result_hash}",
            result,
        )
        if result
        else UNKNOWN
        for result in (call.result for call in calls)
    )


def _event(event: ev.Event) -> Value:
    text = "\n".join(f"{label}: {text}" for label, text in sections(event))
    match event:
        case ev.AgentStart():
            key = event.task_hash and f"{event.name} {event.task_hash}"
        case ev.AgentEnd():
            key = event.error or event.report_hash
        case ev.Message():
            key = event.text_hash
        case ev.Note():
            key = f"{event.name} {event.data_hash} {event.error}"
        case _:
            key = f"{text} {getattr(event, 'content_hash', '')}"
    return Value(text, key or None, event.marks)


def _tool(tool: ev.ToolSpec) -> Value:
    """A source that gives only the name says nothing of the rest."""
    if not tool.description:
        return UNKNOWN
    lines = [tool.description]
    lines += [f"{name}: {json.dumps(spec, sort_keys=True)}" for name, spec in tool.inputs.items()]
    if tool.output_type:
        lines.append(f"returns {tool.output_type}")
    if tool.output_schema:
        lines.append(json.dumps(tool.output_schema, sort_keys=True))
    return _plain("\n".join(lines))


def _plain(text: str | None, event: ev.Event | None = None) -> Value:
    """Text that has no hash of its own."""
    return Value(text, text, event.marks if event else ()) if text else UNKNOWN


def _stored(text: str, digest: str, event: ev.Event) -> Value:
    return Value(None if "omitted" in event.marks or not digest else text, digest or None, event.marks)


def _joined(values: Iterable[Value]) -> Value:
    parts = list(values)
    texts = [part.text for part in parts if part.text is not None]
    keys = [part.key for part in parts if part.key is not None]
    return Value(
        "\n".join(texts) if len(texts) == len(parts) else None,
        "\n".join(keys) if len(keys) == len(parts) else None,
        tuple(sorted({mark for part in parts for mark in part.marks})),
    )
