"""Puts each agent back where the old run left it, and hands it to smolagents' own loop."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from functools import partial
from typing import Any

from smolagents import CodeAgent, FinalAnswerStep
from smolagents.agent_types import handle_agent_output_types

from loudly.adapters.smolagents.model_calls import answering_with
from loudly.adapters.smolagents.resume.files import Writers
from loudly.adapters.smolagents.resume.memory import NoticeStep, memory_of, message_of, requests_of
from loudly.adapters.smolagents.resume.record import NOTE, Conversation, Record, Turn
from loudly.adapters.smolagents.resume.state import Rebuild, finishing
from loudly.adapters.smolagents.stand_in import StandIn
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.carry_over import carry_over
from loudly.recorder.scope import Scope
from loudly.render.evidence import evidence
from loudly.render.text import one_line
from loudly.rerun.playback import RecordedCall, Unplayable
from loudly.rules.checker import check_run
from loudly.trace import events as ev
from loudly.trace.run import Run
from loudly.values import to_text

_EVIDENCE_TOKENS = 1500
_MOST_LISTED = 20

Stream = Generator[Any, None, None]


class Team:
    """What the agents of one resumed run share."""

    def __init__(self, run: Run, record: Record, tell: Callable[[str], None]) -> None:
        self.run, self.record, self.tell = run, record, tell
        self.links = {"resumes": run.id, "continues": run.start.continues}
        # A budget says nothing of the work. Any other stop does, and the model must hear of it.
        faulted = any(isinstance(e, ev.Trip) and e.finding.rule != "budget-burn" for e in run.events)
        self.evidence = evidence(run, check_run(run), _EVIDENCE_TOKENS) if faulted else ""
        self._unbuilt = {name: list(conversations) for name, conversations in record.managed.items()}
        self._handed: dict[int, Conversation] = {}

    def hand_over(self, agent: Any, task_hash: str) -> bool:
        """Whether this hand-over takes up one that was cut off."""
        conversation = self.record.cut_off(agent.name, task_hash)
        if conversation is not None:
            conversation.handed_back = True
            self._handed[id(agent)] = conversation
        return conversation is not None

    def take_up(self, agent: Any, scope: Scope | None) -> "GoingOn | None":
        """`scope` is that of a managed agent, which keeps its variables from one hand-over to the next."""
        if scope is None:
            return GoingOn(self, agent, self.record.own, [])
        own = self._handed.pop(id(agent), None)
        earlier = [each for each in self._unbuilt.pop(agent.name, ()) if each is not own]
        return GoingOn(self, agent, own, earlier) if own or earlier else None


class GoingOn:
    """One agent's way back into its loop. Without a `conversation` only its variables come back."""

    def __init__(
        self, team: Team, agent: Any, conversation: Conversation | None, earlier: list[Conversation]
    ) -> None:
        self._team, self._agent = team, agent
        self._turn: Turn | None = None
        self._answer: list[Any] = []
        self._steps_done, self._plan_due, self._began = 0, True, False
        self._closed = False
        self._interval = agent.planning_interval
        given = dict(agent.state)
        rebuild = Rebuild(agent, team.record)
        if conversation is not None and conversation is not team.record.own:
            conversation.given = given
        rebuild.run([*earlier, *([conversation] if conversation else [])])
        said = []
        if conversation is not None:
            said = self._take_up(conversation, rebuild)
        elif isinstance(agent, CodeAgent):
            agent.python_executor.send_variables(given)
        said += rebuild.losses[:_MOST_LISTED]
        if (more := len(rebuild.losses) - _MOST_LISTED) > 0:
            said.append(f"The same holds for {more} more.")
        self._named = said + rebuild.remarks
        if conversation is not None and team.evidence:
            said = [*said, f"It was stopped for this reason. Do not do the same again.\n{team.evidence}"]
        self._told = "\n".join(["This run was interrupted, and now goes on.", *said]) if said else ""
        if self._told:
            agent.memory.steps.append(NoticeStep(self._told))

    def announce(self, scope: Scope) -> None:
        if not scope.agent:
            carry_over(self._team.run, scope.recording)
        if self._told or self._named:
            scope.note(NOTE, {"told": self._told, "named": self._named, "step_closed": self._closed})
        for text in self._named:
            text = scope.recording.capture.scrub(text)
            self._team.tell(f"{self._agent.name}: {text}" if scope.agent else text)

    def stream(self, start: partial[Stream]) -> Stream:
        if self._answer:
            yield FinalAnswerStep(handle_agent_output_types(self._answer[0]))
            return
        # The loop starts at step 1, where it always plans. `begin_step` sets both right.
        if not self._plan_due:
            self._agent.planning_interval = None
        try:
            yield from start(max_steps=start.keywords["max_steps"] + self._steps_done)
        finally:
            self._agent.planning_interval = self._interval

    def planned_step(self, step: int) -> int:
        """The step from which a plan counts those that remain, of a budget that is fresh."""
        step = step if self._began else self._steps_done + 1
        return step if step <= self._agent.max_steps else step - self._steps_done

    def begin_step(self, stack: ExitStack, memory_step: Any) -> type[StandIn] | None:
        """For the step that was cut short, the model that gives its recorded reply."""
        if self._began:
            return None
        agent, turn, self._began = self._agent, self._turn, True
        agent.planning_interval = self._interval
        agent.step_number = memory_step.step_number = self._steps_done + 1
        if turn is None or turn.reply is None:
            return None
        watcher = Watcher.of(agent)
        watcher.serve = finishing(turn, in_order=isinstance(agent, CodeAgent))
        stack.callback(setattr, watcher, "serve", None)
        return answering_with(message_of(turn.reply))

    def _take_up(self, conversation: Conversation, rebuild: Rebuild) -> list[str]:
        agent, turn, said = self._agent, conversation.open, []
        if turn is not None and self._can_finish(turn, rebuild.writers) and not rebuild.losses:
            self._turn = turn
        elif turn is not None:
            said, self._closed = _about(turn, self._team.record), True
            rebuild.run([Conversation(conversation.start, [turn])])
            conversation.close()
        tools = {**agent.tools, **agent.managed_agents}
        recorded = self._team.run.start if conversation is self._team.record.own else conversation.start
        said += [f"The tool `{t.name}` is no longer there." for t in recorded.tools if t.name not in tools]
        rebuild.remarks += _gaps(conversation)
        agent.memory.steps[:] = memory_of(agent, conversation)
        self._steps_done = conversation.steps_of_task
        last = next((item for item in reversed(conversation.items) if not isinstance(item, str)), None)
        on_schedule = bool(self._interval) and self._steps_done % self._interval == 0
        self._plan_due = on_schedule and self._turn is None and not isinstance(last, ev.ModelCall)
        if (
            turn is None
            and last is conversation.items[-1]
            and isinstance(last, Turn)
            and not self._team.evidence
        ):
            self._answer = self._answer_of(last, rebuild)
        return said

    def _can_finish(self, turn: Turn, writers: Writers) -> bool:
        """Whether the step can be run from its top with no effect twice and no value guessed."""
        if turn.reply is None or turn.reply.marks or turn.in_doubt or turn.hung or self._team.run.start.lacks:
            return False
        if self._team.evidence and not turn.waits_for_agent:
            return False
        if turn.code is not None and (turn.changed_files or writers.without_writes(turn.code.code)[1]):
            return False
        return all(map(_is_playable, turn.finished))

    def _answer_of(self, turn: Turn, rebuild: Rebuild) -> list[Any]:
        """The answer of a run that ended between its last step and handing that answer back."""
        if turn in rebuild.answers:
            return [rebuild.answers[turn]]
        if turn.code or not turn.reply or turn.reply.marks or not turn.end or turn.end.error:
            return []
        given = [
            call.arguments for call in requests_of(self._agent, turn.reply) if call.name == "final_answer"
        ]
        return [each.get("answer", each) if isinstance(each, dict) else each for each in given]


def _is_playable(call: RecordedCall) -> bool:
    try:
        call.outcome()
    except Unplayable:
        return False
    return True


def _about(turn: Turn, record: Record) -> list[str]:
    said = [f"The reply of {turn.label} was not carried out to its end."]
    said += [
        f"The call `{call}` is in doubt: it was under way, and may or may not have had its effect. "
        "It was not made again. Find out before you repeat it."
        for call in turn.in_doubt
    ]
    finished = turn.finished
    if len(finished) > _MOST_LISTED:
        said.append(f"{len(finished)} of its calls had finished. These were the last:")
    for call in finished[-_MOST_LISTED:]:
        end = call.end
        result = end.result if isinstance(end, ev.ToolResult) else end and (end.error or end.report)
        said.append(f"The call `{call}` had finished, with: {one_line(to_text(result), 300)}")
    for call in turn.calls:
        handed = record.by_start.get(id(call.start))
        if handed is not None and not handed.handed_back:
            said.append(f"`{call}` was cut off. Make exactly that call again, and it goes on where it was.")
            said += _about(handed.open, record) if handed.open else []
    return list(dict.fromkeys(said))


def _gaps(conversation: Conversation) -> list[str]:
    """Where the history is not what the model saw."""
    gaps = []
    for item in conversation.items:
        if isinstance(item, Turn):
            what, events = item.label, list[ev.Event | None]([item.reply, item.end])
        elif isinstance(item, ev.Event):
            what, events = "a plan" if isinstance(item, ev.ModelCall) else "the task or its variables", [item]
        else:
            continue
        if marks := sorted({mark for event in events if event for mark in event.marks} - {"opaque"}):
            gaps.append(f"The history shows {what} as stored: {' and '.join(marks)}.")
    return gaps[:_MOST_LISTED]
