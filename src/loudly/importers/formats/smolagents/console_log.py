"""What smolagents prints, piped or pasted.

Cannot show: a CodeAgent's tool calls; dates; planning tokens; an answer made up after the last step.

A step is a `Step N` banner. Colours and line prefixes are removed, and wrapped code is joined again, which
is ambiguous inside triple-quoted strings. Agents that print at the same time get mixed up, with a note.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents.calls import ANSWER_TOOL, Remarks, add_call
from loudly.importers.formats.smolagents.console.blocks import blocks, clean_rows
from loudly.importers.formats.smolagents.console.step_outcome import Outcome, outcome_of
from loudly.importers.formats.smolagents.console.steps import Agent, Call, Step, runs_in
from loudly.importers.formats.smolagents.step_errors import (
    BEFORE_ACTING,
    MODEL_FAILED,
    NO_CALL,
    NO_CODE,
)
from loudly.importers.formats.smolagents.tool_use import may_call_tools
from loudly.importers.source import Source
from loudly.trace.hashing import text_hash
from loudly.trace.run import Run
from loudly.trace.usage import Usage

_BANNER = re.compile(r"[─-] New run |━ Step \d|Executing (?:parsed|this) code:|\[Step \d+: Duration ")
_LONGEST_BANNER = 10_000
_REMARKS = Remarks(
    managed_agent="a managed agent printed nothing, so its steps are missing",
    parallel_results="the results of calls made in parallel cannot be told apart in a log",
)


def recognises(source: Source) -> bool:
    """A piece at a time, and to the end, since a job may print much before its agent starts."""
    row = ""
    for text in source.texts(notes=[]):
        rows, _, row = (row + text).rpartition("\n")
        if is_log(rows):
            return True
        row = row[:_LONGEST_BANNER]
    return is_log(row)


def read(source: Source) -> Iterator[Run]:
    return read_log(source, source.text, "smolagents-log")


def is_log(text: str) -> bool:
    # The words alone are sought first, since most large text is no log.
    if not any(word in text for word in ("Step", "New", "code:")):
        return False
    return any(_BANNER.search(row) for row in clean_rows(text))


def read_log(source: Source, text: str, origin: str) -> Iterator[Run]:
    rows = clean_rows(text)
    # A terminal may pad the rows that are copied from it, and then no trailing space means anything.
    if any(row.endswith(" ") for row in rows if row.startswith(("━", "[Step "))):
        rows = [row.rstrip() for row in rows]
    # Rich pads code to the terminal's width, so that shows whether an editor took the spaces off.
    margins = [row for row in rows if row.startswith(" ─")]
    keeps_spaces = any(row.endswith(" ") for row in margins or rows)
    printed = list(blocks(rows))
    agents = as_first_read = runs_in(printed, keeps_spaces=keeps_spaces)
    if any(agent.is_corrected for agent in agents):
        as_first_read = runs_in(printed, keeps_spaces=keeps_spaces, for_id=True)
    if not agents:
        raise source.unreadable("no smolagents run or step is printed in it")
    seen: Counter[str] = Counter()
    last: Step | None = None
    last_id = None
    for agent, first_read in zip_longest(agents, as_first_read[: len(agents)]):
        steps = agent.steps
        # With `reset=False`, the count of steps and the sums of tokens go on from the run before.
        count = agent.first_count
        before = last if last and count > 1 and last.count == count - 1 else None
        continues = last_id if before else None
        run = identified = _run(source, origin, agent, before, continues)
        if first_read and agent.is_corrected:
            identified = _run(source, origin, first_read, before, continues)
        # A log has no dates, so only their durations and their order tell like runs apart.
        likeness = f"{identified.id} {[step.ms for step in steps]}"
        seen[likeness] += 1
        run.start.run_id = text_hash(f"{likeness} {seen[likeness]}")[:16]
        last, last_id = steps[-1] if steps else None, run.start.run_id
        yield run


def _run(source: Source, origin: str, agent: Agent, before: Step | None, continues: str | None) -> Run:
    builder = _LogBuilder(source, origin, job=agent.name, continues=continues, **_briefing(agent))
    builder.add_run(agent, before)
    return builder.finish()


def _briefing(agent: Agent) -> dict[str, Any]:
    steps = agent.steps
    kind = None
    if any(step.code is not None or NO_CODE in "".join(step.printed) for step in steps):
        kind = "CodeAgent"
    elif any(step.actions or NO_CALL in "".join(step.printed) for step in steps):
        kind = "ToolCallingAgent"
    return {"task": agent.task, "model": agent.model, "agent_type": kind}


def _hides_calls(agent: Agent) -> bool:
    """Whether code may have called a tool, which prints nothing."""
    ran = [s for s in agent.steps if not (s.is_closing or BEFORE_ACTING.match("".join(s.printed).lstrip()))]
    codes = [step.code for step in ran]
    return bool(agent.remarks) or not agent.steps or None in codes or may_call_tools(filter(None, codes))


class _LogBuilder(RunBuilder):
    def add_run(self, agent: Agent, before: Step | None) -> None:
        for remark in agent.remarks:
            self.remark(remark)
        if not agent.has_banner:
            self.remark("the log starts in the middle of this run: its task and earlier steps are missing")
            self.lack("tool-calls", "tool-results")
        outcome = self._turns(agent, before)
        if agent.steps and agent.steps[-1].is_closing:
            self.answer(agent.made_up or "", made_up=True)
            if agent.made_up is None:
                self.lack("answer")
                self.remark("the log leaves out the answer that was made up after the last step")
        elif outcome.answer is not None:
            self.answer(outcome.answer)
        elif outcome.error and outcome.error.startswith(MODEL_FAILED):
            self.crash(outcome.error)

    def _turns(self, agent: Agent, before: Step | None = None) -> Outcome:
        """Adds an agent's plans and steps, and returns how the last step ended."""
        if _briefing(agent)["agent_type"] != "ToolCallingAgent" and (before or _hides_calls(agent)):
            self.lack("tool-calls", "tool-results")
        steps = agent.steps
        first = agent.first_count
        from_start = first <= 1 and (agent.has_banner or first == 0 or steps[0].code is not None)
        sums = before.sums if before else (0, 0) if from_start else None
        outcome = Outcome()
        for turn in agent.turns:
            if isinstance(turn, str):
                self.model(turn, purpose="plan")
                self.plan(turn)
                self.remark("the log's token counts leave out planning")
                continue
            usage = Usage()
            if sums and turn.sums and turn.sums[0] >= sums[0] and turn.sums[1] >= sums[1]:
                usage = Usage(input=turn.sums[0] - sums[0], output=turn.sums[1] - sums[1])
            sums = turn.sums or sums
            if turn.is_closing:
                self.model(agent.made_up, purpose="closing", ms=turn.ms, usage=usage)
            else:
                outcome = self._step(turn, usage)
        return outcome

    def _step(self, step: Step, usage: Usage) -> Outcome:
        ended = step.ms is not None
        text = "\n".join(step.printed)
        outcome = outcome_of(text if ended else text.rstrip("\n"), ran_code=ended and step.code is not None)
        calls = [action for action in step.actions if isinstance(action, Call)]
        failure = outcome.error if outcome.error and outcome.error.startswith(MODEL_FAILED) else None
        requests = [{"name": call.name, "arguments": call.arguments} for call in calls]
        self.start_step()
        self.model(step.reply, requests=requests, error=failure, usage=usage)
        if step.code is not None:
            self.code(step.code)
        team = {action.name for action in step.actions if isinstance(action, Agent)}
        for action in step.actions:
            if isinstance(action, Agent):
                self._managed(action, next((c.result for c in calls if c.name == action.name), None), ended)
            elif action.name == ANSWER_TOOL:
                given = action.arguments
                # The arguments keep the answer's line breaks, which wrapping blurs.
                exact = given.get("answer") if isinstance(given, dict) else None
                if outcome.answer and isinstance(exact, str) and exact.split() == outcome.answer.split():
                    outcome.answer = exact
            elif action.name not in team:
                unanswered = action.result is None and outcome.error is not None
                blamed = unanswered and (len(step.waiting) == 1 or _names(outcome.error or "", action, calls))
                error = outcome.error if blamed else None
                add_call(
                    self,
                    _REMARKS,
                    action.name,
                    action.arguments,
                    result=action.result,
                    error=error,
                    ended=ended,
                )
        if ended or outcome != Outcome():
            shown = "\n".join(step.observations) if calls else outcome.observation
            self.end_step(shown, error=outcome.error, ms=step.ms)
        return outcome

    def _managed(self, agent: Agent, report: str | None, ended: bool) -> None:
        self.start_agent(agent.name or "agent", **_briefing(agent))
        outcome = self._turns(agent)
        if ended or agent.open is None:
            failed = outcome.error and outcome.error.startswith(MODEL_FAILED)
            self.end_agent(report or outcome.answer or agent.made_up, error=outcome.error if failed else None)


def _names(error: str, call: Call, calls: list[Call]) -> bool:
    alone = sum(other.name == call.name for other in calls) == 1
    return f"'{call.name}'" in error[:200] and (alone or str(call.arguments) in error)
