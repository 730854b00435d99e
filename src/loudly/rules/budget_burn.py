"""The `budget-burn` rule."""

from loudly.rules.analysis.missing_data import RECORD, to_get_tokens
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.trace.cost.bill import Bill, dollars
from loudly.trace.events import AgentEnd, AgentStart, Deadline, Event, ModelCall, RunEnd, RunStart, ToolResult
from loudly.trace.findings import NotChecked

# Below this many characters, a result is too small to blame for a run's tokens.
_LARGE_RESULT = 2000


class BudgetBurn(Rule):
    """Tokens, cost or wall-clock time pass the cap.

    ### What it finds

    A run that passes `max_tokens`, `max_cost` or `max_seconds`. None has a default. Tokens and cost count
    planning, managed agents and the closing call at `max_steps`; where a model reports no usage, they are
    estimated. At `max_seconds` a live run stops even while a call hangs, though that call may still have
    its effect.

    ### Why it matters

    Each step sends the whole history again, so a run that wanders costs more with every step.

    ### Example

    With `max_tokens=20_000`, the fourth model call brings the total to 23,400. Its code never runs.

    ### Not this

    A run that ends at exactly 20,000 tokens.

    ### Remedy

    Look in `loudly show` for the step after which tokens jump, and have that tool return less. Give a tool
    that hangs a timeout of its own. Raise the cap only if each step was needed.
    """

    name = "budget-burn"
    severity = "error"
    is_budget = True

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._tokens = 0
        self._estimated = False
        self._unknown_calls = 0
        self._largest: ToolResult | None = None
        self._largest_size = _LARGE_RESULT
        self._reads_clock = False
        self._bill = Bill(self.options.prices, itemised=False)
        self._last_call: ModelCall | None = None

    def on_run(self, event: RunStart) -> None:
        self._bill.see(event)
        self._reads_clock = self.options.max_seconds is not None and not self._was_timed_live()

    def on_agent(self, event: AgentStart) -> None:
        self._bill.see(event)

    def on_agent_end(self, event: AgentEnd) -> None:
        self._bill.see(event)

    def on_model(self, event: ModelCall) -> None:
        self._tokens += event.tokens or 0
        self._estimated |= event.estimated
        self._unknown_calls += event.tokens is None and event.error is None
        cap = self.options.max_tokens
        if cap is not None and self._tokens > cap:
            self._report_tokens(event, cap)
        # Without a cap nothing is priced, so that no step waits for the price list.
        if self.options.max_cost is not None:
            self._last_call = event
            self._bill.see(event)
            if self._bill.at_least > self.options.max_cost:
                self._check_cost(event, self.options.max_cost)
        self._read_clock(event)

    def on_tool_result(self, event: ToolResult) -> None:
        if event.size and event.size > self._largest_size:
            self._largest, self._largest_size = event, event.size
        if self._reads_clock:
            self._read_clock(event)

    def on_step_end(self, event: Event) -> None:
        self._read_clock(event)

    on_answer = on_step_end

    def on_deadline(self, event: Deadline) -> None:
        if event.agent:
            # A managed agent's own: see managed_limits.py.
            return
        if self._was_timed_live():
            self._report_time(event, event.seconds)
        else:
            self._read_clock(event, event.seconds)

    def on_end(self, event: RunEnd) -> None:
        self._read_clock(event, None if event.ms is None else event.ms / 1000)

    def finish(self) -> None:
        # A source may state only what the whole run cost.
        if self.options.max_cost is not None and (last := self._last_call or self.run.start):
            self._check_cost(last, self.options.max_cost)

    def not_checked(self) -> NotChecked | None:
        if self.found:
            return None
        if self.options.max_tokens and (self._unknown_calls or not self._tokens or self.run.lacks("tokens")):
            reason = (
                "some model calls have no token counts" if self._tokens else "the run has no token counts"
            )
            return NotChecked(self.name, reason, to_get_tokens(self.run))
        if self.options.max_cost and self._bill.total is None:
            return NotChecked(self.name, *self._bill.why_unknown())
        if self.options.max_seconds and self.run.lacks("times"):
            return NotChecked(self.name, "the run has no times", RECORD)
        return None

    def _was_timed_live(self) -> bool:
        start = self.run.start
        return start is not None and start.options.max_seconds == self.options.max_seconds

    def _read_clock(self, event: Event, seconds: float | None = None) -> None:
        """Only for a cap that the recorder did not hold: its own clock cannot jump, and events' times can."""
        cap, start = self.options.max_seconds, self.run.start
        if cap is None or start is None or not self._reads_clock:
            return
        if seconds is None and event.time is not None and start.time is not None:
            seconds = event.time - start.time
        if seconds is not None and seconds > cap:
            self._report_time(event, seconds)

    def _report_tokens(self, event: ModelCall, cap: int) -> None:
        largest = self._largest
        if largest is not None:
            help = (
                f"`{largest.tool}` returned {largest.size:,} characters, which every later step pays for "
                "once they are printed. Have it return less, or raise `max_tokens`."
            )
        else:
            help = "Each step sends the whole history again. Split the task, or raise `max_tokens`."
        about = "an estimated " if self._estimated else ""
        self.report(
            "tokens",
            f"the run used {about}{self._tokens:,} tokens, and its cap is {cap:,}",
            help=help,
            events=[largest.id, event.id] if largest else [event.id],
            step=event.step,
            tool=largest.tool if largest else None,
        )

    def _check_cost(self, event: Event, cap: float) -> None:
        bill = self._bill
        spent = bill.at_least if bill.reported is None else bill.reported
        if spent <= cap or "cost" in self.found:
            return
        about = "at least " if bill.total is None else "an estimated " if bill.estimated else ""
        self.report(
            "cost",
            f"the run cost {about}{dollars(spent)}, and its cap is {dollars(cap)}",
            help="Look in `loudly show` for the costly steps. Have their tools return less, use a cheaper "
            "model, or raise `max_cost`.",
            events=[event.id],
            step=event.step,
        )

    def _report_time(self, event: Event, seconds: float) -> None:
        call = self.run.call if isinstance(event, ToolResult) else self.run.latest_unanswered_call()
        message = f"the run passed its cap of {self.options.max_seconds:g} s"
        if call is not None:
            message += f" during a call to `{call.tool}`"
            help = f"Give `{call.tool}` a timeout of its own, or raise `max_seconds`."
        else:
            help = "Look in `loudly show` for the slow steps. Raise `max_seconds` only if each was needed."
        self.report(
            "seconds",
            f"{message} ({seconds:.1f} s)",
            help=help,
            events=[call.id, event.id] if call else [event.id],
            step=event.step,
            tool=call.tool if call else None,
        )
