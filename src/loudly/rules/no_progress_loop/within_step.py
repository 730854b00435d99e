"""Calls that repeat within one step. The model has seen none of them yet, so they are the code's intent."""

from collections.abc import Hashable

from loudly.rules.analysis.code_hints import place_of_call
from loudly.rules.analysis.endless_loops import MOST_ENDLESS_CALLS, MOST_FAILURES
from loudly.rules.base import MAX_CITED_EVENTS, Rule
from loudly.rules.no_progress_loop.messages import FinishedCall, about_repeats, is_cacheable
from loudly.rules.no_progress_loop.state import AgentState, Blame, Repeats, StepState
from loudly.settings import covers
from loudly.trace import events as ev

# Repeated reads that take less than this, all together, are not worth a cache.
_COSTLY_MS = 1000.0


class WithinStep:
    """Made anew for each use. Kept on the rule, its reference cycle would keep the run in memory."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._run = rule.run

    def see_repeat(
        self, agent: AgentState, call: FinishedCall, exchange: Hashable, repeats: Repeats, ms: float | None
    ) -> None:
        """A call that this step has made before, with the same result."""
        if repeats.news != agent.news_count:
            repeats.restart(agent.news_count)
        elif ms:
            repeats.ms += ms
        repeats.times += 1
        if repeats.times <= MAX_CITED_EVENTS:
            repeats.ids.append(call.start.id)
        arguments_hash = call.start.arguments_hash if type(call.start) is ev.ToolCall else ""
        if not call.ok:
            agent.step.failing[call.tool, arguments_hash] = repeats
        if repeats.times >= self._run.options.repeats_of(call.tool):
            self._judge(agent, call, Blame(call.tool, arguments_hash, exchange), repeats)

    def see_success(self, step: StepState, call: tuple[str, str], exchange: Hashable) -> None:
        """A call that comes good, or gives another result, was worth repeating."""
        if failures := step.failing.pop(call, None):
            failures.restart(failures.news)
        if step.blamed and step.blamed[:2] == call and step.blamed.exchange != exchange:
            self._rule.withdraw(step.blamed.tool)
            step.blamed = None

    def _judge(self, agent: AgentState, call: FinishedCall, blame: Blame, repeats: Repeats) -> None:
        rule, step, tool, times = self._rule, agent.step, call.tool, repeats.times
        known = rule.found.get(step.blamed.tool if step.blamed else tool)
        if known and known.severity == "error" and not self._run.ignores(known):
            self._run.looping.add(tool)
            return
        sleeps = step.sleeps or agent.calls.slept_at > step.calls_before
        if call.ok:
            is_over = times >= MOST_ENDLESS_CALLS and agent.may_never_end(tool)
        else:
            is_over = times >= MOST_FAILURES
        stops = is_over and not sleeps
        is_about_another = step.blamed is not None and step.blamed.tool != tool
        if stops or (rule.options.stop_on and covers(rule.options.stop_on, rule.name, tool)):
            if step.blamed and is_about_another:
                rule.withdraw(step.blamed.tool)
        elif is_about_another or not (is_over or (not sleeps and self._is_costly(agent, call, repeats))):
            return
        step.blamed, agent.cause = blame, tool
        line, columns = repeats.place = repeats.place or place_of_call(call.code, tool, call.arguments)
        message, help = about_repeats(call, times, repeats.ms, sleeps, is_over)
        rule.report(
            tool,
            message,
            help=help,
            events=repeats.ids,
            severity="error" if stops else "warning",
            step=call.start.step,
            line=line,
            columns=columns,
            tool=tool,
        )

    def _is_costly(self, agent: AgentState, call: FinishedCall, repeats: Repeats) -> bool:
        if not call.ok:
            return True
        if call.tool in self._run.progress.varying:
            return False
        if call.writes or type(call.start) is ev.AgentStart:
            return True
        # A `while` round a slow tool is a wait, and a slow action is no waste.
        return repeats.ms >= _COSTLY_MS and is_cacheable(call.tool) and not agent.may_never_end(call.tool)
