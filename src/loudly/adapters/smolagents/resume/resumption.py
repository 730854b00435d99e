"""Puts each agent back where the old run left it, and hands it to smolagents' own loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from smolagents import ChatMessage, CodeAgent, FinalAnswerStep
from smolagents.agent_types import handle_agent_output_types

from loudly.adapters.smolagents.hooks import RunHooks, Stream, TaskHooks
from loudly.adapters.smolagents.resume.memory import memory_of, message_of, requests_of
from loudly.adapters.smolagents.resume.rebuild import Rebuild
from loudly.adapters.smolagents.steering import NoticeStep
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.live_agent import LiveAgent
from loudly.render.evidence import evidence
from loudly.rerun.carry_over import carry_over
from loudly.rerun.checkpoint import RESUME_NOTE, Checkpoint, Conversation, Turn, serve_finished_calls
from loudly.rerun.notices import MOST_LISTED, describe_unfinished, history_gaps
from loudly.rerun.side_effects import WriteFilter
from loudly.rules.checker import is_budget
from loudly.rules.stored_run import check_run
from loudly.trace import events as ev
from loudly.trace.run import Run

_EVIDENCE_TOKENS = 1500


class Resumption(RunHooks):
    """What the agents of one resumed run share."""

    def __init__(self, run: Run, checkpoint: Checkpoint, tell: Callable[[str], None]) -> None:
        self.run, self.checkpoint, self.tell = run, checkpoint, tell
        # A budget stop is no fault in the work. After any other stop, the model is shown the evidence.
        faulted = any(isinstance(e, ev.Trip) and not is_budget(e.finding) for e in run.events)
        self.evidence = evidence(run, check_run(run), _EVIDENCE_TOKENS) if faulted else ""
        self._unbuilt = {name: list(conversations) for name, conversations in checkpoint.managed.items()}
        self._handed: dict[int, Conversation] = {}

    def links(self, continues: str | None) -> dict[str, Any]:
        start = self.run.start
        return {"resumes": self.run.id, "continues": start.continues, "tags": start.tags}

    def resumes_hand_over(self, agent: Any, task_hash: str) -> bool:
        conversation = self.checkpoint.cut_off(agent.name, task_hash)
        if conversation is not None:
            conversation.handed_back = True
            self._handed[id(agent)] = conversation
        return conversation is not None

    def begin_task(self, agent: Any, *, managed: bool) -> TaskHooks:
        if not managed:
            return AgentResumption(self, agent, self.checkpoint.own, [])
        # A managed agent keeps its variables from one hand-over to the next, so earlier ones are rebuilt too.
        own = self._handed.pop(id(agent), None)
        earlier = [each for each in self._unbuilt.pop(agent.name, ()) if each is not own]
        return AgentResumption(self, agent, own, earlier) if own or earlier else TaskHooks()


class AgentResumption(TaskHooks):
    """One agent's way back into its loop. Without a `conversation` only its variables come back."""

    def __init__(
        self,
        resumption: Resumption,
        agent: Any,
        conversation: Conversation | None,
        earlier: list[Conversation],
    ) -> None:
        self._resumption, self._agent = resumption, agent
        self._unfinished: Turn | None = None
        self._answer: list[Any] = []
        self._steps_done, self._plan_due, self._began = 0, True, False
        self._step_closed = False
        self._interval = agent.planning_interval
        # The notice is for the model, and the warnings are for the person.
        self._notice, self._warnings = "", list[str]()
        rebuild = Rebuild(agent, resumption.checkpoint)
        if conversation is None:
            self._rebuild_variables(rebuild, earlier)
            self._leave_notice([], rebuild, stop_evidence="")
        else:
            if conversation is not resumption.checkpoint.own:
                conversation.given = dict(agent.state)
            rebuild.run([*earlier, conversation])
            self._leave_notice(self._restore(conversation, rebuild), rebuild, resumption.evidence)

    def started(self, live: LiveAgent) -> None:
        if not live.agent:
            carry_over(self._resumption.run, live.run)
        if self._notice or self._warnings:
            live.note(
                RESUME_NOTE, {"told": self._notice, "named": self._warnings, "step_closed": self._step_closed}
            )
        for text in self._warnings:
            text = live.run.redact(text)
            self._resumption.tell(f"{self._agent.name}: {text}" if live.agent else text)

    def stream(self, start: partial[Stream]) -> Stream:
        if self._answer:
            yield FinalAnswerStep(handle_agent_output_types(self._answer[0]))
            return
        # The loop starts at step 1, where it always plans. `around_step` sets both right.
        if not self._plan_due:
            self._agent.planning_interval = None
        try:
            yield from start(max_steps=start.keywords["max_steps"] + self._steps_done)
        finally:
            self._agent.planning_interval = self._interval

    def plan_step_number(self, step: int) -> int:
        """The resumed run has a fresh budget of steps, and a plan must not count fewer than none left."""
        step = step if self._began else self._steps_done + 1
        return step if step <= self._agent.max_steps else step - self._steps_done

    @contextmanager
    def around_step(self, memory_step: Any) -> Iterator[ChatMessage | None]:
        """The step that was cut short is run again, with its recorded reply and its finished calls."""
        turn = None if self._began else self._begin_first_step(memory_step)
        if turn is None or turn.reply is None:
            yield None
            return
        serve = serve_finished_calls(turn, in_order=isinstance(self._agent, CodeAgent))
        with Watcher.of(self._agent).intercepting_calls(serve):
            yield message_of(turn.reply)

    def _begin_first_step(self, memory_step: Any) -> Turn | None:
        self._began = True
        self._agent.planning_interval = self._interval
        self._agent.step_number = memory_step.step_number = self._steps_done + 1
        return self._unfinished

    def _rebuild_variables(self, rebuild: Rebuild, earlier: list[Conversation]) -> None:
        given = dict(self._agent.state)
        rebuild.run(earlier)
        # Those of the new task win over the rebuilt ones.
        if isinstance(self._agent, CodeAgent):
            self._agent.python_executor.send_variables(given)

    def _leave_notice(self, problems: list[str], rebuild: Rebuild, stop_evidence: str) -> None:
        lines = [*problems, *rebuild.losses[:MOST_LISTED]]
        if (more := len(rebuild.losses) - MOST_LISTED) > 0:
            lines.append(f"The same holds for {more} more.")
        self._warnings = lines + rebuild.remarks
        if stop_evidence:
            lines.append(f"It was stopped for this reason. Do not do the same again.\n{stop_evidence}")
        if lines:
            self._notice = "\n".join(["This run was interrupted, and now goes on.", *lines])
            self._agent.memory.steps.append(NoticeStep(self._notice))

    def _restore(self, conversation: Conversation, rebuild: Rebuild) -> list[str]:
        """Restores the memory and the place in the loop. Returns what could not be restored."""
        agent, turn, problems = self._agent, conversation.open, []
        if turn is not None and self._can_finish(turn, rebuild.write_filter) and not rebuild.losses:
            self._unfinished = turn
        elif turn is not None:
            problems, self._step_closed = describe_unfinished(turn, self._resumption.checkpoint), True
            rebuild.run([Conversation(conversation.start, [turn])])
            conversation.close()
        tools = {**agent.tools, **agent.managed_agents}
        recorded = (
            self._resumption.run.start
            if conversation is self._resumption.checkpoint.own
            else conversation.start
        )
        problems += [
            f"The tool `{t.name}` is no longer there." for t in recorded.tools if t.name not in tools
        ]
        rebuild.remarks += history_gaps(conversation)
        agent.memory.steps[:] = memory_of(agent, conversation)
        self._steps_done = conversation.steps_of_task
        last = next((item for item in reversed(conversation.items) if not isinstance(item, str)), None)
        on_schedule = bool(self._interval) and self._steps_done % self._interval == 0
        self._plan_due = on_schedule and self._unfinished is None and not isinstance(last, ev.ModelCall)
        if (
            turn is None
            and last is conversation.items[-1]
            and isinstance(last, Turn)
            and not self._resumption.evidence
        ):
            self._answer = self._answer_of(last, rebuild)
        return problems

    def _can_finish(self, turn: Turn, write_filter: WriteFilter) -> bool:
        """Whether the step can be run from its top with no effect twice and no value guessed."""
        if (
            turn.reply is None
            or turn.reply.marks
            or turn.in_doubt
            or turn.hung
            or turn.notes
            or self._resumption.run.start.lacks
        ):
            return False
        if self._resumption.evidence and not turn.waits_for_agent:
            return False
        if turn.code is not None and (turn.changed_files or write_filter.without_writes(turn.code.code)[1]):
            return False
        return all(call.is_playable for call in turn.finished)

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
