"""The runs that a script is drafted from: those with the most common calls, once retries are folded."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from loudly.rerun.playback import RecordedCall, RecordedCalls, Unplayable
from loudly.trace.events import AgentEnd, Event, ToolResult
from loudly.trace.run import Run
from loudly.values import decode

# Stands for a value that a run does not have, or does not show.
MISSING: Any = object()


@dataclass
class Example:
    run: Run
    calls: list[RecordedCall] = field(default_factory=list)
    # Every call of the run's own agent, with the place in `calls` that holds its result, if one does.
    places: dict[RecordedCall, int | None] = field(default_factory=dict)
    # The tools that were asked again at once, with the same arguments, until their result changed.
    polled: list[str] = field(default_factory=list)

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(call.tool for call in self.calls)

    @property
    def answer(self) -> Any:
        answer = self.run.answer
        if answer is None or answer.marks or "answer" in self.run.start.lacks:
            return MISSING
        return answer.text if answer.value is None else value_or_missing(answer.value)

    def result(self, place: int) -> Any:
        try:
            value, error = self.calls[place].outcome()
        except Unplayable:
            return MISSING
        return MISSING if error else value


def value_or_missing(data: Any) -> Any:
    try:
        return data if data is MISSING else decode(data)
    except ValueError:
        return MISSING


def common_examples(runs: list[Run]) -> tuple[list[Example], list[dict[str, str]]]:
    """The runs that share the most common sequence, and the others with why they are left out."""
    folded = [_fold(run) for run in runs]
    faults = [_fault(example) for example in folded]
    counts = _sequences(folded, faults)
    # A call that every run repeats equally often is a part of the job, and no poll.
    waited = [_fold_polls(example) for example in folded]
    waited_counts = _sequences(waited, faults)
    if max(waited_counts.values(), default=0) > max(counts.values(), default=0):
        folded, counts = waited, waited_counts
    common = counts.most_common(1)[0][0] if counts else ()
    kept, left_out = [], []
    for example, fault in zip(folded, faults, strict=True):
        if not fault and example.tools == common:
            kept.append(example)
        else:
            calls = ", ".join(example.tools[:8]) + (", ..." if len(example.tools) > 8 else "")
            left_out.append({"run": example.run.id, "reason": fault or f"its calls differ: {calls}"})
    return kept, left_out


def _sequences(examples: list[Example], faults: list[str]) -> Counter[tuple[str, ...]]:
    return Counter(example.tools for example, fault in zip(examples, faults, strict=True) if not fault)


def _fold_polls(example: Example) -> Example:
    """Keeps the last call of each poll, whose result is the one that the agent acts on."""
    folded = Example(example.run)
    moved: list[int] = []
    for _, group in groupby(example.calls, lambda call: (call.tool, call.hash)):
        calls = list(group)
        is_poll = len({getattr(call.end, "result_hash", "") for call in calls}) > 1
        if is_poll:
            folded.polled.append(calls[0].tool)
        moved += [len(folded.calls) + (0 if is_poll else index) for index in range(len(calls))]
        folded.calls += calls[-1:] if is_poll else calls
    folded.places = {call: None if old is None else moved[old] for call, old in example.places.items()}
    return folded


def _fault(example: Example) -> str:
    run = example.run
    if "tool-calls" in run.start.lacks:
        return "its source does not show tool calls"
    if run.end and run.end.outcome in ("stopped", "crashed", "interrupted", "gave-up"):
        return f"its outcome is {run.end.outcome}"
    if run.answer and run.answer.made_up:
        return "it ran out of steps"
    if not example.calls:
        return "it called no tool"
    if any({"omitted", "cut", "opaque"} & set(call.start.marks) for call in example.calls):
        return "its arguments are not stored whole"
    if any(_failed(call.end) for call in example.calls):
        return "a call failed and was not made good"
    return ""


def _failed(end: Event | None) -> bool:
    return (isinstance(end, ToolResult) and not end.ok) or (isinstance(end, AgentEnd) and bool(end.error))


def _fold(run: Run) -> Example:
    example = Example(run)
    calls = [call for call in RecordedCalls(run).calls if not call.start.agent]
    last = {call.tool: call for call in calls}
    # After a failure, agents often start over: a call made again with the same result is no new call.
    made: dict[tuple[str, str, str], int] = {}
    redoable: dict[tuple[str, str, str], int] = {}
    for call in calls:
        step = run.steps.get(call.start.step or 0)
        key = (call.tool, call.hash, getattr(call.end, "result_hash", ""))
        if _failed(call.end) and last[call.tool] is not call:
            example.places[call] = None
        elif key in redoable:
            example.places[call] = made[key] = redoable.pop(key)
        else:
            example.places[call] = made[key] = len(example.calls)
            example.calls.append(call)
        ends_step = step and step.calls and step.calls[-1].start is call.start
        if _failed(call.end) or (ends_step and step and step.end and step.end.error):
            redoable |= made
            made = {}
    return example
