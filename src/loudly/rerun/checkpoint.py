"""A chain of runs as a checkpoint: the tasks, plans and steps of each agent, and where it was cut off."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loudly.render.text import one_line, short_id
from loudly.rerun.playback import CallInterceptor, RecordedCall, RecordedCalls, was_cut
from loudly.trace import events as ev
from loudly.trace.redaction import REDACTED
from loudly.trace.run import Run
from loudly.values import TAG, decode

# The note of a resumed run. Its data: what the model (`told`) and the person (`named`) were told, and whether
# the step that was cut short was left unfinished (`step_closed`).
RESUME_NOTE = "resumed"
_INTERRUPTS = ("Halt", "KeyboardInterrupt", "SystemExit", "GeneratorExit", "CancelledError")


@dataclass(eq=False)
class Turn:
    """One step. When it was cut short and taken up again, its calls lie in several runs."""

    label: str
    parts: list[tuple[RecordedCalls, str, int | None]] = field(default_factory=list)
    reply: ev.ModelCall | None = None
    code: ev.Code | None = None
    # None unless the step came to its own end.
    end: ev.StepEnd | None = None
    why_cut: str = "its process ended"
    abandoned: bool = False
    changed_files: bool = False
    # The notes of the nudges that came during it. The model is shown them after it.
    notes: list[str] = field(default_factory=list)

    @property
    def calls(self) -> list[RecordedCall]:
        return [call for calls, agent, step in self.parts for call in calls.of_step(agent, step)]

    @property
    def finished(self) -> list[RecordedCall]:
        return [call for call in self.calls if not is_cut_off(call)]

    @property
    def in_doubt(self) -> list[RecordedCall]:
        return [call for call in self.calls if is_cut_off(call) and isinstance(call.start, ev.ToolCall)]

    @property
    def waits_for_agent(self) -> bool:
        calls, agent, step = self.parts[-1]
        return any(is_cut_off(c) and isinstance(c.start, ev.AgentStart) for c in calls.of_step(agent, step))

    @property
    def never_ran(self) -> bool:
        """A nudge cut it short before its code began."""
        calls, agent, step = self.parts[-1]
        return (agent, step) in calls.never_ran

    @property
    def hung(self) -> bool:
        """The code itself, and no call that it made, was at work when the time ran out."""
        return self.abandoned and not self.in_doubt and not self.waits_for_agent

    def take(self, tool: str, arguments: Mapping[str, Any]) -> RecordedCall | None:
        """The next finished call like this one."""
        for calls, agent, step in self.parts:
            while call := calls.take(agent, step, tool, arguments):
                if not is_cut_off(call):
                    return call
        return None


# A task, a step, a plan, or what the model was told in a nudge or when it was resumed.
Item = ev.AgentEvent | Turn | ev.ModelCall | str


@dataclass(eq=False)
class Conversation:
    """Of the run's own agent, or of one hand-over to a managed agent."""

    start: ev.AgentEvent
    items: list[Item] = field(default_factory=list)
    # The step that is under way. After the last event, the one that was cut short.
    open: Turn | None = None
    handed_back: bool = False
    # A hand-over's `additional_args`, once the manager's rebuilt code has made them again.
    given: dict[str, Any] = field(default_factory=dict)

    def add(self, item: Item) -> None:
        self.close()
        self.items.append(item)

    def close(self) -> None:
        # Without a reply, nothing happened in a step.
        if self.open is not None and self.open.reply is not None:
            self.items.append(self.open)
            if self.open.notes:
                self.items.append("\n\n".join(self.open.notes))
        self.open = None

    @property
    def steps_of_task(self) -> int:
        count = 0
        for item in self.items:
            count = 0 if isinstance(item, ev.AgentEvent) else count + isinstance(item, Turn)
        return count


class Checkpoint:
    def __init__(self, runs: Sequence[Run]) -> None:
        """`runs` starts with the oldest, and each resumes or continues the one before it."""
        self.own = Conversation(runs[0].start)
        # By the managed agent's name, in order.
        self.managed: dict[str, list[Conversation]] = {}
        # By the `id()` of an `AgentStart`: the ids of events are unique only within a run.
        self.by_start: dict[int, Conversation] = {}
        for run in runs:
            self._read(run, "" if len(runs) == 1 else f" of run {short_id(run.id)}")
        for conversation in self:
            if conversation.open is not None and conversation.open.reply is None:
                conversation.open = None

    def __iter__(self) -> Iterator[Conversation]:
        yield self.own
        for conversations in self.managed.values():
            yield from conversations

    def cut_off(self, name: str, task_hash: str) -> Conversation | None:
        for conversation in reversed(self.managed.get(name, ())):
            start = conversation.start
            if (
                not conversation.handed_back
                and isinstance(start, ev.AgentStart)
                and start.task_hash == task_hash
            ):
                return conversation
        return None

    def _read(self, run: Run, place: str) -> None:
        calls, speaking = RecordedCalls(run), {"": self.own}
        why = run.trip.message if run.trip else None
        why = why or (run.end.reason if run.end else "its process ended")
        for event in run.events:
            conversation = speaking.get(event.agent)
            if conversation is None:
                continue
            match event:
                case ev.RunStart() if not event.resumes:
                    conversation.add(event)
                case ev.AgentStart():
                    speaking[event.id] = self.by_start[id(event)] = self._hand_over(event)
                case ev.AgentEnd() if event.id in speaking:
                    speaking[event.id].handed_back = not _was_interrupted(event)
                case ev.ModelCall(purpose="plan", error=None):
                    conversation.add(event)
                case ev.Note() if event.name == RESUME_NOTE:
                    if event.data.get("step_closed"):
                        conversation.close()
                    if told := event.data.get("told"):
                        conversation.items.append(str(told))
                case ev.Nudge():
                    (conversation.open.notes if conversation.open else conversation.items).append(event.text)
                case ev.StepStart():
                    if not event.resumed:
                        conversation.close()
                    turn = conversation.open = conversation.open or Turn(f"step {event.step}{place}")
                    turn.parts.append((calls, event.agent, event.step))
                    turn.why_cut, turn.abandoned = why, False
                case _ if conversation.open is not None and event.step is not None:
                    _add_to_turn(conversation, conversation.open, event)

    def _hand_over(self, start: ev.AgentStart) -> Conversation:
        if start.resumed and (earlier := self.cut_off(start.name, start.task_hash)):
            return earlier
        conversation = Conversation(start, [start])
        self.managed.setdefault(start.name, []).append(conversation)
        return conversation


def is_cut_off(call: RecordedCall) -> bool:
    return call.end is None or _was_interrupted(call.end)


def _was_interrupted(end: ev.ToolResult | ev.AgentEnd) -> bool:
    raised = end.raised if isinstance(end, ev.ToolResult) else end.error
    return (raised or "").partition(":")[0] in _INTERRUPTS


def _add_to_turn(conversation: Conversation, turn: Turn, event: ev.Event) -> None:
    match event:
        case ev.ModelCall(purpose="step", error=None):
            turn.reply = event
        case ev.Code():
            turn.code = event
        case ev.FileChange():
            turn.changed_files = True
        case ev.Abandoned(what="code"):
            turn.abandoned = True
        # A step that an exception cut short has an end with neither an output nor an error.
        case ev.StepEnd() if was_cut(event) or (
            event.error.kind != "stopped" if event.error else event.output_hash
        ):
            turn.end = event
            conversation.close()


class NotRepeated(Exception):
    """What generated code gets for a call that is neither served nor made."""


def variables_of(start: ev.AgentEvent) -> tuple[dict[str, Any], list[str]]:
    """Those that were stored whole, and the names of the others."""
    whole, lost = {}, []
    for name, data in start.variables.items():
        text = json.dumps(data)
        signs = (REDACTED, f'"{TAG}": "opaque"') if start.marks else ()
        try:
            if "cut" in start.marks or any(sign in text for sign in signs):
                lost.append(name)
            else:
                whole[name] = decode(data)
        except ValueError:
            lost.append(name)
    return whole, lost


def serve_finished_calls(turn: Turn, *, in_order: bool) -> CallInterceptor:
    """Serves the finished calls of a step that was cut short, and makes the rest.

    With `in_order`, code that asks for something new before it has caught up has changed its ways, and may be
    about to repeat an effect under other arguments. It gets no further call.
    """
    left, refused = set(turn.finished), list[str]()

    def serve(tool: str, arguments: dict[str, Any], make: Callable[[], Any]) -> Any:
        if not refused and (call := turn.take(tool, arguments)):
            left.discard(call)
            return call.play()
        if in_order and left:
            refused.append(tool)
            done = one_line("; ".join(map(str, turn.finished)), 2000)
            raise NotRepeated(
                f"`{refused[0]}` was not called: this step was interrupted, and its code now makes other "
                f"calls than it did then. These had finished, and must not be repeated: {done}"
            )
        return make()

    return serve
