"""The limits that a managed agent was watched with, which hold for its part of its manager's run."""

from collections.abc import Hashable
from typing import Any

from msgspec.structs import asdict, replace

from loudly.rules.base import HANDLER_NAMES, Rule
from loudly.rules.budget_burn import BudgetBurn
from loudly.rules.facts import Facts
from loudly.settings import Options
from loudly.trace.cost.bill import Bill
from loudly.trace.ended_agents import EndedAgents
from loudly.trace.events import AgentEnd, AgentStart, AgentStop, Deadline, Event, ModelCall, ToolResult
from loudly.trace.findings import Finding

_DEFAULTS = Options()


def own_limits(options: Options) -> Options | None:
    """What goes into the hand-over's event. Which rules are asked, and what a stop does, is up to the run."""
    kept = {
        name: value
        for name, value in asdict(options).items()
        if name in ("repeats", "polls", "writes", "prices") or (name.startswith("max_") and options.stop)
    }
    return limits if (limits := Options(**kept)) != _DEFAULTS else None


class ManagedLimits:
    """Before each event, it gives the rules the options of that event's agent."""

    def __init__(self, facts: Facts, rules: list[Rule]) -> None:
        self._facts, self._of_run = facts, facts.options
        self._budget = next((rule for rule in rules if isinstance(rule, BudgetBurn)), None)
        self._rules = rules
        self._options: dict[str, Options] = {}
        # By agent, its own budget and those of its managers.
        self._budgets: dict[str, list[_AgentBudget]] = {}
        self._ended = EndedAgents(self._options, self._budgets)

    def switch(self, event: Event) -> None:
        if type(event) is AgentStart:
            self._begin(event)
        self._use(self._options.get(event.id if type(event) is AgentStart else event.agent, self._of_run))

    def charge(self, event: Event) -> None:
        if type(event) in (ModelCall, ToolResult, Deadline, AgentEnd):
            for budget in self._budgets.get(event.agent, ()):
                getattr(budget, HANDLER_NAMES[type(event)])(event)
        if type(event) is AgentEnd:
            self._ended.add(event.id)
        elif type(event) is AgentStop:
            self._retire(event.agent)

    def overspender(self, finding: Finding) -> str | None:
        """The agent whose own cap on tokens or cost this is. Time is left out: its call may still hang."""
        for cause, found in self._budget.found.items() if self._budget else ():
            if found == finding and isinstance(cause, tuple) and cause[1] != "seconds":
                return str(cause[0])
        return None

    def _retire(self, stopped: str) -> None:
        """Calls that were under way as it was stopped count only for its managers."""
        for agent, budgets in self._budgets.items():
            owners = [budget.agent for budget in budgets]
            if stopped in owners:
                self._budgets[agent] = budgets[: owners.index(stopped)]

    def _begin(self, start: AgentStart) -> None:
        options = self._options.get(start.agent, self._of_run)
        budgets = self._budgets.get(start.agent, [])
        if (own := start.options) is not None:
            options = replace(
                options,
                repeats=own.repeats if self._keeps_its_repeats(own) else options.repeats,
                polls=(*options.polls, *own.polls),
                writes=options.writes if own.writes is None else (*(options.writes or ()), *own.writes),
            )
            if self._budget is not None:
                budgets = [*budgets, _AgentBudget(self._budget, start, own)]
        self._options[start.id], self._budgets[start.id] = options, budgets
        for budget in budgets:
            budget.on_agent(start)

    def _keeps_its_repeats(self, own: Options) -> bool:
        """`check --repeats` is for the whole run."""
        start = self._facts.start
        is_overridden = start is not None and start.options.repeats != self._of_run.repeats
        return own.repeats != _DEFAULTS.repeats and not is_overridden

    def _use(self, options: Options) -> None:
        if options is not self._facts.options:
            self._facts.options = self._facts.progress.options = options
            for rule in self._rules:
                rule.options = options


class _AgentBudget(BudgetBurn):
    """Counts one hand-over, and reports through the run's own rule."""

    def __init__(self, of_run: BudgetBurn, start: AgentStart, limits: Options) -> None:
        super().__init__(of_run.run)
        self.options, self._of_run, self._start = limits, of_run, start
        self.agent = start.id
        self._bill = Bill(of_run.options.prices | limits.prices, itemised=False)

    def on_deadline(self, event: Deadline) -> None:
        if event.agent == self._start.id:
            self._report_time(event, event.seconds)

    def report(self, cause: Hashable, message: str, **fields: Any) -> None:
        message = message.replace("the run", f"the managed agent `{self._start.name}`", 1)
        self._of_run.report((self._start.id, cause), message, **fields)
