"""The `repeated-error` rule."""

from collections import defaultdict
from collections.abc import Hashable

from msgspec import Struct, field

from loudly.rules.analysis.code_hints import SLEEPS, called_names, hints_of, place_of_call
from loudly.rules.analysis.endless_loops import MOST_FAILURES, StepCodes
from loudly.rules.analysis.failures import cause_key, cause_of, is_outage, quoted, remedy_for, remedy_for_tool
from loudly.rules.analysis.history import Recent, Seen
from loudly.rules.analysis.literal_calls import CallReader
from loudly.rules.analysis.missing_data import to_get_results
from loudly.rules.analysis.progress import is_empty_reply, steady_result, waits
from loudly.rules.analysis.writes import is_open_ended, is_write
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.rules.repeated_error.streaks import REMEMBERED_FAILURES, Streak, extend, item_of, missing_file
from loudly.settings import matches
from loudly.trace import events as ev
from loudly.trace.failure import command_succeeded, reports_failure
from loudly.trace.findings import NotChecked, Severity
from loudly.wording.observations import read_observation

# How many more tries than `repeats` an agent gets when it tries something else.
_ROOM = 2


class _Agent(Struct):
    # None while nothing has failed.
    calls: Recent[Streak] | None = None
    steps: Recent[Streak] | None = None
    successes: Seen = field(default_factory=Seen)
    failed_tools: set[str] = set()
    codes: StepCodes = field(default_factory=StepCodes)
    # By tool in `polls`, its failures since it last worked.
    failing_polls: dict[str, Streak] = {}
    # The causes of the warnings that a success would take back.
    slips: set[Hashable] = set()
    # Of the current step.
    action_hash: str = ""
    code: ev.Code | None = None
    last_call_failed: bool = False
    said_nothing: bool = False


class RepeatedError(Rule):
    """The agent tries one thing after another, and meets the same failure each time.

    ### What it finds

    The same failure N + 2 times with no success between, while the arguments or the code vary. A failure is
    a tool that raises or returns something like "Error: …", or a step that ends in an error. From the
    second failure on it is a warning, which is withdrawn if the agent recovers within N tries.

    N is the option `repeats`, by default 3. A warning about a service that is down, or out of credit, is
    never withdrawn. Failures count as the same even if they differ in line numbers, quoted code or an echo
    of the call's arguments ("Error: a.txt denied", "Error: b.txt denied").

    All failures of one step count as one try, since the model has not seen them yet. So a `for` over
    different items gets a warning at most, while a `while` that keeps meeting one failure stops at the
    tenth. Failures that echo their arguments or say "not found" add up only if they are about the same
    item: `head -n 1 may.csv` and `cat may.csv` are two tries at `may.csv`, and `cat june.csv` is not a
    third.

    A changed file counts as a success. The count also starts again after a message from the user, and after
    a call to a tool like `think`, which writes nothing and returns an empty text. Such a call is not a
    success, so it withdraws no warning.

    A tool named in `polls` never stops the run, but gets a warning while it has failed N + 2 times in a
    row. If the calls do not vary, `no-progress-loop` is reported instead.

    ### Why it matters

    The agent is changing something that is not the cause, because the error does not tell it what is.

    ### Example

    Five steps, each of which gets "Error: invalid date":

    ```python
    book_room("3 May")
    book_room("May 3")
    book_room("03/05")
    book_room("5/3")
    book_room("May 3rd")
    ```

    ### Not this

    The agent finds its way within its tries, and gets at most a warning:

    ```python
    book_room("3 May")  # "Error: invalid date, write it as YYYY-MM-DD"
    book_room("2026-05-03")
    ```

    ### Remedy

    Mend the cause, if it lies outside the call. If the error is vague, make it say what is wrong and what a
    right call looks like. If it is clear, say in the tool's description what to do about it.
    """

    name = "repeated-error"
    severity = "error"
    advice = (
        "Each try has failed the same way, so another variation will too. Read the error and mend its "
        "cause, use another tool, or give a final answer that says what failed."
    )
    needs = ("tool-calls", "tool-arguments", "tool-results")

    @staticmethod
    def may_apply(run: Preview) -> bool:
        results = run.of(ev.ToolResult)
        went_well = bool(results) and all(result.ok and result.result_hash for result in results)
        return not went_well or any(end.error for end in run.of(ev.StepEnd))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._agents: defaultdict[str, _Agent] = defaultdict(_Agent)
        # By cause, how often the reported failure came. A shorter streak does not take its place.
        self._worst: dict[Hashable, int] = {}
        self._compared = False

    def on_step(self, event: ev.StepStart) -> None:
        agent = self._agents[event.agent]
        agent.action_hash, agent.code, agent.last_call_failed = "", None, False

    def on_model(self, event: ev.ModelCall) -> None:
        agent = self._agents[event.agent]
        agent.action_hash, agent.said_nothing = event.reply_hash, is_empty_reply(event)

    def on_code(self, event: ev.Code) -> None:
        agent = self._agents[event.agent]
        agent.action_hash, agent.code = event.code_hash, event
        agent.codes.add(event)
        agent.said_nothing = False

    def on_tool_result(self, event: ev.ToolResult) -> None:
        agent = self._agents[event.agent]
        agent.said_nothing = False
        if event.result_hash:
            self._compared = True
        if not event.ok and not _only_says_no(event):
            self._see_failed_call(agent, event)
            return
        agent.last_call_failed = False
        if event.tool in agent.failing_polls:
            del agent.failing_polls[event.tool]
            self.withdraw(event.tool)
        if agent.calls is not None:
            if self._is_a_pause(event, agent):
                for streak in agent.calls.values():
                    streak.tries = 0
            else:
                agent.calls = None
                self._forgive(agent, of_calls=True)
        # Code that fetches the same thing again, only to fail on it again, has had no success.
        if not event.result_hash or agent.successes.is_new(self.run.exchange):
            agent.steps = None

    def _see_failed_call(self, agent: _Agent, event: ev.ToolResult) -> None:
        call, tool = self.run.call, event.tool
        arguments_hash = call.arguments_hash if call else ""
        agent.last_call_failed = True
        agent.failed_tools.add(tool)
        if matches(tool, self.options.polls):
            self._see_failed_poll(agent, event)
            return
        if not event.result_hash:
            return
        agent.calls = agent.calls or Recent(REMEMBERED_FAILURES)
        # What was cut or redacted may have differed, so then only the hash can tell.
        item = item_of(event.result, call.arguments, [tool]) if call and not event.marks else None
        if call and not event.marks and (path := missing_file(tool, event.result)):
            streak = extend(agent.calls, tool, ("missing", path), None, event, arguments_hash)
            is_fan_out = False
        else:
            kind = (tool, event.raised)
            streak = extend(agent.calls, kind, steady_result(event), item, event, arguments_hash)
            is_fan_out = item is not None
        severity = self._severity(agent, tool, streak, event.result)
        if not is_fan_out and self._fails_without_end(agent, tool, streak):
            severity = "error"
        if severity:
            line, columns = place_of_call(agent.code, tool, call.arguments if call else {})
            self.report(
                tool,
                f"`{tool}` failed the same way {streak.times} times{_how(streak)}{quoted(event.result)}",
                help=remedy_for_tool(tool, event.result),
                events=streak.events,
                # Without its arguments, each call may have been about another item.
                severity=severity if call and arguments_hash and not waits(call) else "warning",
                step=event.step,
                line=line,
                columns=columns,
                tool=tool,
            )

    def _fails_without_end(self, agent: _Agent, tool: str, streak: Streak) -> bool:
        """Whether a `while` in this step keeps meeting the failure, with other arguments each time."""
        if streak.in_step < max(MOST_FAILURES, self.options.repeats_of(tool)) or len(streak.variants) < 2:
            return False
        code = agent.code
        return code is not None and SLEEPS not in hints_of(code) and agent.codes.may_never_end(tool)

    def _see_failed_poll(self, agent: _Agent, event: ev.ToolResult) -> None:
        tool = event.tool
        streak = agent.failing_polls.setdefault(tool, Streak())
        streak.add(event, "")
        if streak.times >= self.options.repeats_of(tool) + _ROOM:
            self.report(
                tool,
                f"`{tool}` is polled, and has failed {streak.times} times in a row{quoted(event.result)}",
                help=f"Check that what `{tool}` asks is up, and set `max_seconds`: `polls` lets this go on.",
                events=streak.events,
                severity="warning",
                step=event.step,
                tool=tool,
            )

    def _forgive(self, agent: _Agent, *, of_calls: bool) -> None:
        """The agent has found its way. A call's cause is its tool's name, and a step's is a tuple."""
        for cause in [cause for cause in agent.slips if isinstance(cause, str) == of_calls]:
            agent.slips.remove(cause)
            self._worst.pop(cause, None)
            self.withdraw(cause)

    def on_agent_end(self, event: ev.AgentEnd) -> None:
        self._agents.pop(event.id, None)
        if not event.error:
            manager = self._agents[event.agent]
            manager.calls = None
            if not event.report_hash or manager.successes.is_new(event.report_hash):
                manager.steps = None

    def on_file(self, event: ev.FileChange) -> None:
        if not self.run.progress.file_is_new:
            return
        for agent in self._agents.values():
            agent.calls = agent.steps = None

    def on_message(self, event: ev.Message) -> None:
        if not self.run.progress.message_is_new:
            return
        for agent in self._agents.values():
            for streaks in filter(None, (agent.calls, agent.steps)):
                for streak in streaks.values():
                    streak.tries = 0

    def on_step_end(self, event: ev.StepEnd) -> None:
        agent = self._agents[event.agent]
        if self.run.progress.view_is_new and agent.calls:
            for streak in agent.calls.values():
                streak.tries = 0
        error = event.error or self._returned_failure(agent, event)
        if error is None and agent.said_nothing:
            return
        if error is None:
            agent.steps = None
            if agent.slips:
                self._forgive(agent, of_calls=False)
            return
        self._compared = True
        # A step that fails after its last call did is that call's failure over again.
        if error.kind == "stopped" or agent.last_call_failed or self._may_be_a_poll(agent, error):
            return
        cause = cause_key(error)
        if not cause:
            return
        agent.steps = agent.steps or Recent(REMEMBERED_FAILURES)
        item = None
        if agent.code and self.run.lacks("tool-calls") and not event.marks:
            calls = CallReader().read(agent.code.code, self.run.tools)
            item = item_of(cause_of(error), [call.arguments for call in calls], [name for name, *_ in calls])
        streak = extend(agent.steps, error.kind, hash(cause), item, event, agent.action_hash)
        if severity := self._severity(agent, (error.kind, error.type), streak, cause_of(error)):
            self.report(
                (error.kind, error.type),
                f"{streak.times} steps failed the same way{quoted(cause_of(error))}",
                help=remedy_for(error),
                events=streak.events,
                severity=severity,
                step=event.step,
                line=error.line,
            )

    def rearm(self, agent: str) -> None:
        self._agents[agent].calls = self._agents[agent].steps = None

    def not_checked(self) -> NotChecked | None:
        if self._compared or not self.run.has_calls:
            return None
        return NotChecked(
            self.name,
            "the run does not show what its calls returned",
            to_get_results(self.run),
        )

    def _is_a_pause(self, event: ev.ToolResult, agent: _Agent) -> bool:
        """A call such as `think`, which neither tells nor changes anything, is no success."""
        tool, call = event.tool, self.run.call
        if event.result != "" or event.marks or tool in agent.failed_tools or (call and call.writes):
            return False
        return not (is_write(tool, self.options) or is_open_ended(tool))

    def _returned_failure(self, agent: _Agent, end: ev.StepEnd) -> ev.StepError | None:
        """Where calls are not recorded, a tool's "Error: …" shows only as what the code gave."""
        if not agent.code or not self.run.lacks("tool-calls"):
            return None
        observation = read_observation(end.output)
        shown = observation.shown_value.strip() or observation.printed.strip()
        return ev.StepError(message=shown, hash=end.output_hash) if reports_failure(shown) else None

    def _may_be_a_poll(self, agent: _Agent, error: ev.StepError) -> bool:
        polls = self.options.polls
        if not (polls and agent.code and error.kind == "runtime" and self.run.lacks("tool-calls")):
            return False
        return any(matches(name, polls) for name in called_names(agent.code.code))

    def _severity(self, agent: _Agent, cause: Hashable, streak: Streak, failure: object) -> Severity | None:
        """None when there is nothing to add to what has been reported."""
        repeats = self.options.repeats_of(cause if isinstance(cause, str) else None)
        if streak.varied and streak.tries >= repeats + _ROOM:
            return "error"
        if streak.times < self._worst.get(cause, 2):
            return None
        self._worst[cause] = streak.times
        if streak.times >= repeats or is_outage(failure):
            agent.slips.discard(cause)
        elif cause not in self.found:
            agent.slips.add(cause)
        return "warning"


def _only_says_no(result: ev.ToolResult) -> bool:
    """Some harnesses flag every exit code but 0 as an error, even that of a `grep` with no match."""
    if result.exit_code != 1 or result.marks or not result.result_hash:
        return False
    return command_succeeded(1, str(result.result or "").strip().lower().removeprefix("exit code 1"))


def _how(streak: Streak) -> str:
    if len(streak.variants) < 2:
        return ""
    one_step = streak.step is not None and streak.step == streak.first_step
    return " for different items of one step" if one_step else " with different arguments"
