"""The dump of a home-made trace class: what its `log(kind, **data)` and `span(name, **meta)` appended.

Events are read as `AgentTrace` reads `log` and `span`, and those of other kinds are kept as notes. A kind
that sounds like a call, such as `tool_use`, makes the tool calls unknown. A span is one event, of the kind
`span` with a `name` or of the span's own name, or a pair such as `span_start` and `span_end` or
`span_error`.
"""

import re
from collections import defaultdict, deque
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.agent_trace.home_made_entries import Entry, parse_entry
from loudly.importers.json_values import first
from loudly.importers.source import Source
from loudly.trace.builder import UNKNOWN
from loudly.trace.events import ToolCall
from loudly.trace.log_entries import (
    ARGUMENT_KEYS,
    RESULT_KEYS,
    TOOL_SPANS,
    take_answer,
    take_arguments,
    take_model_call,
    take_plan,
)
from loudly.trace.run import Run

_NOT_ARGUMENTS = (*RESULT_KEYS, "ok", "status", "tool", "name")
# Kinds of event that are kept as notes, though their names say that they are calls.
_CALL_LIKE = re.compile(r"tool|function|action|invo[kc]|^call$", re.I)
_MODEL_LIKE = re.compile(r"llm|completion|generation|^model.", re.I)


def read_document(document: dict[str, Any], source: Source) -> Run:
    entries = []
    for number, raw in enumerate(document["events"], 1):
        if (entry := parse_entry(raw)) is None:
            raise source.unreadable(f"event {number} has no `kind`, and is no span with a `name`")
        entries.append(entry)
    job, run_id, task = (_text(document.get(key)) for key in ("job", "run_id", "task"))
    run = RunBuilder(source, "own-trace", job=job, run_id=run_id, task=task, agent_type="AgentTrace")
    loop = _Loop(run)
    for entry in _with_calls_joined(_with_spans_joined(entries)):
        loop.add(entry)
    return loop.finish()


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _tool(entry: Entry) -> str:
    """The tool that the entry tells of, if it names one."""
    is_of_tool = entry.name in ("tool", "tool_call", "tool_result")
    return _text(entry.data.get("tool", entry.data.get("name"))) if is_of_tool else ""


def _with_spans_joined(entries: list[Entry]) -> list[Entry]:
    """A span that is no tool's stands once, where it ended, with what its start said."""
    kept = dict(enumerate(entries))
    started: defaultdict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if entry.shape == "start" and entry.name not in TOOL_SPANS:
            started[entry.name].append(index)
        elif entry.shape == "end" and started[entry.name]:
            entry.data = kept.pop(started[entry.name].pop()).data | entry.data
    return list(kept.values())


def _with_calls_joined(entries: list[Entry]) -> list[Entry]:
    """One entry a tool call. Its result may be logged inside its span or after it."""
    joined: list[Entry] = []
    open_spans: defaultdict[str, deque[Entry]] = defaultdict(deque)
    # By tool: the last call, while no result is logged for it, and a result that came ahead of its span.
    unanswered: dict[str, Entry] = {}
    early: dict[str, Entry] = {}
    last_tool = ""
    for entry in entries:
        is_result = entry.name == "tool_result"
        is_end = entry.shape == "end" and entry.name in TOOL_SPANS
        tool = _tool(entry) or (last_tool if is_result or is_end else "")
        if not tool:
            early.clear()
            joined.append(entry)
            continue
        last_tool = entry.data["tool"] = tool
        call = unanswered.get(tool)
        if is_end and open_spans[tool]:
            _join(open_spans[tool].popleft(), entry)
        elif is_result and call and not (_raised(call) and entry.ok):
            _join(unanswered.pop(tool), entry)
        elif is_result:
            early[tool] = entry
            joined.append(entry)
        elif entry.shape != "start" and (result := early.pop(tool, None)):
            result.data = {"input": _arguments(entry.data)} | result.data
            _join(result, entry)
        else:
            unanswered[tool] = entry
            joined.append(entry)
            if entry.shape == "start":
                open_spans[tool].append(entry)
    return joined


def _raised(call: Entry) -> bool:
    return call.ok is False and bool(call.data.get("error"))


def _join(call: Entry, later: Entry) -> None:
    call.data = {"input": _arguments(call.data)} | call.data if _arguments(call.data) else call.data
    call.data = later.data | {key: value for key, value in call.data.items() if value is not None}
    call.ms = later.ms if call.ms is None else call.ms
    # A span is `ok` whenever nothing was raised, so only a logged result can vouch for the call.
    if later.ok is False or (later.name == "tool_result" and call.ok is not False):
        call.ok = later.ok
        call.name = later.name
    call.shape = "span"


def _arguments(data: dict[str, Any]) -> dict[str, Any]:
    return take_arguments({key: value for key, value in data.items() if key not in _NOT_ARGUMENTS})


class _Loop:
    """As in `AgentTrace`: a model call starts a step, and where there is none, each tool call does."""

    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        self._step_has_model = False
        self._in_doubt: ToolCall | None = None
        self._saw_call = False
        self._saw_note = False
        self._answered = False

    def add(self, entry: Entry) -> None:
        run, data = self._run, entry.data
        if entry.time is not None:
            run.at(entry.time)
        if tool := _tool(entry):
            self._call(tool, entry)
            return
        if entry.name == "model" and entry.shape != "start":
            self._model(entry)
        elif entry.name == "plan" and entry.shape == "log":
            text, steps = take_plan(data)
            run.plan(text, steps=steps)
            self._step_has_model = False
        elif entry.name == "answer" and entry.shape == "log":
            run.answer(take_answer(data))
            self._step_has_model, self._in_doubt, self._answered = False, None, True
        else:
            self._note(entry)
            return
        if entry.ok is False or data.keys() - {"ok", "status"}:
            run.note(entry.name, data)

    def finish(self) -> Run:
        if self._in_doubt is None:
            self._run.end_step()
        # A trace that is understood throughout and ends in an answer shows that no tool ran.
        if not self._saw_call and (self._saw_note or not self._answered):
            self._run.lack("tool-calls")
            self._run.remark('no tool call was found: loudly looks for `span("tool", tool=NAME)`')
        return self._run.finish()

    def _note(self, entry: Entry) -> None:
        self._saw_note = True
        self._run.note(entry.name, entry.data, ms=entry.ms)
        if _CALL_LIKE.search(entry.name) or "tool" in entry.data:
            self._run.unread(f"`{entry.name[:40]}` events as tool calls", "tool-calls", "tool-results")
        elif _MODEL_LIKE.search(entry.name):
            self._run.unread(f"`{entry.name[:40]}` events as model calls", "tokens")

    def _call(self, tool: str, entry: Entry) -> None:
        run = self._run
        if not self._step_has_model:
            run.start_step()
        arguments = _arguments(entry.data)
        is_logged = arguments or not entry.data.keys().isdisjoint(ARGUMENT_KEYS)
        call = run.tool_call(tool, arguments if is_logged else UNKNOWN)
        self._saw_call, self._in_doubt = True, call if entry.shape == "start" else None
        if self._in_doubt:
            return
        result = first(entry.data, *RESULT_KEYS)
        if result is None and entry.ok is not False:
            run.tool_result_unknown(call)
        else:
            vouched = entry.ok is False or entry.name == "tool_result"
            run.tool_result(call, result, ok=entry.ok if vouched else None, ms=entry.ms)

    def _model(self, entry: Entry) -> None:
        reply, usage, model = take_model_call(entry.data)
        if entry.shape != "log" and not (usage or usage.cost or reply):
            # Only a timer around the call, which is logged on its own.
            return
        self._run.start_step()
        self._step_has_model = True
        self._run.model(reply, usage=usage, model=model, ms=entry.ms)
