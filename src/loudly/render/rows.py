"""A run as rows: one for each step, and one for each thing that happened outside the steps."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from loudly.render.content import call_text, output_gist, result_text, sections
from loudly.render.placement import message_steps
from loudly.render.text import code_lines, one_line, plural
from loudly.trace import events as ev
from loudly.trace.run import Call, Run, Step

_LONGEST_CYCLE = 4
_GLIMPSE = 400
_TOLD_BY_THEIR_STEP = frozenset({ev.ModelCall, ev.Code, ev.ToolCall, ev.ToolResult, ev.StepEnd})


@dataclass(frozen=True, kw_only=True)
class Row:
    action: str
    effect: str = ""
    status: str = ""
    # The numbers of the steps that it stands for.
    steps: tuple[int, ...] = ()
    tokens: int | None = None
    estimated: bool = False
    # The ids of its model calls that belong to no step.
    model_calls: tuple[str, ...] = ()
    # The step under which a user's message is shown.
    shown_in: int | None = None
    # How many managed agents deep.
    depth: int = 0
    # Equal for rows that repeat each other. None where that is not known.
    sameness: Hashable = None


class StepRow:
    """Enough of a step's row to fold it. Its words cost far more, and few of a long run's are shown."""

    __slots__ = ("_answer", "_step", "sameness", "steps")

    def __init__(self, step: Step, answer: ev.Answer | None) -> None:
        self._step, self._answer = step, answer
        self.steps = (step.number,)
        self.sameness = _step_key(step)


def worded(row: Row | StepRow) -> Row:
    return row if isinstance(row, Row) else _step_row(row._step, row._answer, row.sameness)


def rows_of(run: Run) -> Iterator[Row]:
    return map(worded, unworded_rows(run))


def unworded_rows(run: Run) -> Iterator[Row | StepRow]:
    depths, steps = {"": 0}, run.steps
    calls = {id(call.start): call for call in run.calls}
    answers = {event.step: event for event in run.events if type(event) is ev.Answer and not event.after_stop}
    messages = message_steps(run)
    for event in run.events:
        step = steps.get(event.step or 0)
        if step and type(event) in _TOLD_BY_THEIR_STEP:
            continue
        depth = depths.get(event.agent, 0)
        match event:
            case ev.StepStart() if step:
                yield StepRow(step, answers.get(step.number))
            case ev.AgentStart():
                depths[event.id] = depth + 1
                yield Row(action=f"[{event.name}] {event.task[:_GLIMPSE]}", depth=depth + 1)
            case ev.ModelCall() if not step:
                action = {"plan": "(planning)", "closing": "(closing call)"}.get(event.purpose, "(model)")
                yield Row(
                    action=action,
                    effect=event.error or "",
                    status="error" if event.error else "",
                    tokens=event.tokens,
                    estimated=event.estimated,
                    model_calls=(event.id,),
                    depth=depth,
                )
            case ev.ToolCall() if not step:
                call = calls[id(event)]
                status = "" if call.result is None else "ok" if call.result.ok else "error"
                action, effect = _call_summary([call])
                yield Row(action=action, effect=effect, status=status, depth=depth, sameness=_call_key(call))
            case ev.Plan():
                yield Row(action=_plan_summary(event), depth=depth)
            case ev.Nudge() | ev.AgentStop():
                for label, _ in sections(event):
                    yield Row(action=f"({label})", depth=depth)
            case ev.Note() | ev.FileChange() | ev.Message() | ev.Deadline() | ev.Abandoned():
                for label, text in sections(event):
                    yield Row(
                        action=f"{label}: {text[:_GLIMPSE]}",
                        shown_in=messages.get(id(event)),
                        depth=depth,
                        sameness=(label, text),
                    )


def folded(rows: list[Row]) -> Iterator[Row]:
    """The rows, with each stretch that repeats what came just before it (A A A, A B A B) as one row."""
    for start, end, period in stretches(rows):
        yield fold(rows[start:end], period) if period else rows[start]


def stretches(rows: Sequence[Row | StepRow]) -> Iterator[tuple[int, int, int]]:
    """The start and end of each folded row, and the length of its cycle: 0 for a row that stands alone."""
    keys = [row.sameness for row in rows]
    start = 0
    while start < len(keys):
        may_repeat = keys[start] in keys[max(start - _LONGEST_CYCLE, 0) : start]
        period, count = _repeat_at(keys, start) if may_repeat else (0, 1)
        yield start, start + count, period
        start += count


def fold(rows: list[Row], period: int) -> Row:
    times = plural(len(rows) // period, "more time")
    action = f"(the same, {times})" if period == 1 else f"(the same {period} lines, {times})"
    return replace(merged(rows, action), depth=rows[0].depth)


def merged(rows: list[Row], action: str) -> Row:
    tokens = [row.tokens for row in rows if row.tokens is not None]
    statuses = {row.status for row in rows}
    return Row(
        action=action,
        status=next((status for status in ("error", "retry", "ok") if status in statuses), ""),
        steps=tuple(number for row in rows for number in row.steps),
        tokens=sum(tokens) if tokens else None,
        estimated=any(row.estimated for row in rows),
        model_calls=tuple(call for row in rows for call in row.model_calls),
    )


def _repeat_at(keys: list[Hashable], start: int) -> tuple[int, int]:
    """The length of the cycle that repeats from `start`, and how many rows its whole repeats cover."""
    for period in range(1, min(_LONGEST_CYCLE, start) + 1):
        end = start
        while end < len(keys) and keys[end] and keys[end] == keys[end - period]:
            end += 1
        if end - start >= period:
            return period, (end - start) // period * period
    return 0, 1


def _step_row(step: Step, answer: ev.Answer | None, sameness: Hashable) -> Row:
    action, effect = _call_summary(step.calls) if step.calls else (_intent(step), "")
    if step.end and step.end.error and not (effect and step.end.error.kind == "stopped"):
        effect = _error_gist(step.end.error)
    elif not effect and answer and not answer.made_up:
        effect = answer.text
    elif not effect and step.end:
        effect = output_gist(step.end.output)
    return Row(
        action=action[:_GLIMPSE],
        effect=effect[:_GLIMPSE],
        status=step.status if step.end or step.status == "error" else "open",
        steps=(step.number,),
        tokens=step.tokens,
        estimated=step.tokens_estimated,
        depth=len(step.agents),
        sameness=sameness,
    )


def _call_summary(calls: list[Call]) -> tuple[str, str]:
    last = calls[-1]
    action = call_text(last.start)
    if len(calls) > 1:
        counts = Counter(call.start.tool for call in calls)
        action = ", ".join(tool if count == 1 else f"{tool} x{count}" for tool, count in counts.items())
    if failed := sum(1 for call in calls[:-1] if call.result and not call.result.ok):
        action += f" ({failed + (last.result is not None and not last.result.ok)} failed)"
    return action[:_GLIMPSE], result_text(last.result)[:_GLIMPSE] if last.result else "(no result)"


def _intent(step: Step) -> str:
    if step.code and step.code.code:
        lines = [line.strip() for line in code_lines(step.code.code[: 10 * _GLIMPSE]) if line.strip()]
        lines = [line for line in lines if not line.startswith("#")] or lines
        return " ".join(line if line[-1] in ":,([{" else f"{line};" for line in lines).removesuffix(";")
    asked = [str(request.get("name")) for model in step.models for request in model.requests]
    reply = step.models[-1].reply if step.models else ""
    return ", ".join(asked) or reply or ("(model call)" if step.models else "(nothing recorded)")


def _error_gist(error: ev.StepError) -> str:
    if error.kind == "parsing":
        return "no action was found in the reply"
    # A row has room only for why the step failed, and shows its code or call beside that.
    return error.cause or error.message


def _plan_summary(plan: ev.Plan) -> str:
    change = f" ({len(plan.added)} added, {len(plan.dropped)} dropped)" if plan.added or plan.dropped else ""
    return f"plan{change}: {one_line('; '.join(plan.steps) or plan.text, _GLIMPSE)}"


def _call_key(call: Call) -> Hashable:
    if not (call.start.arguments_hash and call.result and call.result.result_hash):
        return None
    return call.start.tool, call.start.arguments_hash, call.result.result_hash


def _step_key(step: Step) -> Hashable:
    calls = tuple(map(_call_key, step.calls))
    said = step.code.code_hash if step.code else calls or tuple(model.reply_hash for model in step.models)
    if not step.end or not any(said) or None in calls:
        return None
    error = step.end.error
    if calls:
        # The row shows the calls, so the step that a trip cut short still folds with those that it repeats.
        last = step.calls[-1].result
        own_fault = error if error and error.kind != "stopped" and last and last.ok else None
        return step.start.agent, said, calls, own_fault.hash if own_fault else None
    return step.start.agent, said, step.end.output_hash, error.hash if error else None
