"""Each plan of a run beside what ran, judged as the rule `plan-gap` judges it."""

from typing import NamedTuple

from loudly.rules.facts import Facts
from loudly.rules.plan_gap.plan_fold import READ_OF_A_STEP, PlanFold
from loudly.rules.plan_gap.planned_steps import read_step
from loudly.trace.events import AgentStart, Code, FileChange, Note, Plan, StepStart, ToolAdded, ToolCall
from loudly.trace.run import Run

_MAX_PLANS = 8
_MAX_ROWS = 25
_MAX_TOOLS = 12


class Row(NamedTuple):
    text: str
    # Against the same agent's last plan: "added", "dropped" or "".
    change: str
    # "ran", "likely ran", "not run", or "" where no call could tell.
    verdict: str
    # The tools that it names, each with the step of its first use.
    tools: list[tuple[str, int | None]]


class Version(NamedTuple):
    number: int
    agent: str
    # The first step under this plan.
    step: int | None
    rows: list[Row]
    left_out: int
    # Only where no steps could be read from it.
    text: str


class Plans(NamedTuple):
    made: int
    versions: list[Version]
    executed: list[tuple[str, int | None]]
    more_executed: int
    # The source does not show what ran.
    blind: bool


class _Judge(PlanFold):
    """Gives a verdict for each planned step, where the rule gives one finding for them all."""

    def __init__(self, run: Run) -> None:
        facts = Facts(run.start.options)
        facts.start = run.start
        facts.tools.update((tool.name, tool) for tool in run.start.tools)
        super().__init__(facts)
        self.first_use: dict[str, int | None] = {}
        for event in run.events:
            if isinstance(event, ToolCall):
                self.on_tool_call(event)
            elif isinstance(event, Code):
                self.on_code(event)
            elif isinstance(event, AgentStart):
                facts.tools.update((tool.name, tool) for tool in event.tools)
                self.on_agent(event)
            elif isinstance(event, ToolAdded):
                facts.tools[event.spec.name] = event.spec
            elif isinstance(event, Plan):
                self.on_plan(event)
            elif isinstance(event, Note):
                self.on_note(event)
            elif isinstance(event, FileChange):
                self.on_file(event)
            if len(self.first_use) < len(self.ran):
                names = reversed(self.ran)
                new = [next(names) for _ in range(len(self.ran) - len(self.first_use))]
                self.first_use |= dict.fromkeys(reversed(new), event.step)

    def row(self, plan: Plan, text: str, change: str) -> Row:
        text = text[:READ_OF_A_STEP]
        planned = read_step(text, self.run.tools, logged=not plan.text)
        used = [(name, self.first_use[name]) for name in planned.tools if name in self.first_use]
        if planned.needs == "nothing" or self.is_blind():
            verdict = ""
        elif not self.is_done(plan.agent, text, planned):
            verdict = "not run"
        else:
            verdict = "ran" if used and not self.run.lacks("tool-calls") else "likely ran"
        return Row(text, change, verdict, used[:_MAX_TOOLS])


def plans_of(run: Run) -> Plans | None:
    """The first plan and the latest ones. None when the run made none."""
    if Plan not in map(type, run.events):
        return None
    plans: list[Plan] = []
    names: dict[str, str] = {}
    began: dict[int, int | None] = {}
    waiting: dict[str, int] = {}
    firsts: dict[str, int] = {}
    for event in run.events:
        if isinstance(event, Plan):
            waiting[event.agent] = len(plans)
            firsts.setdefault(event.agent, len(plans))
            plans.append(event)
        elif isinstance(event, AgentStart):
            names[event.id] = event.name
        elif isinstance(event, StepStart) and event.agent in waiting:
            began[waiting.pop(event.agent)] = event.step
    judge, versions = _Judge(run), []
    for index in (0, *range(max(len(plans) - _MAX_PLANS + 1, 1), len(plans))):
        plan = plans[index]
        added = set() if firsts[plan.agent] == index else set(plan.added)
        lines = [(text, "added" if text in added else "") for text in plan.steps]
        lines += [(text, "dropped") for text in plan.dropped]
        rows = [judge.row(plan, text, change) for text, change in lines[:_MAX_ROWS]]
        text = "" if plan.steps else plan.text
        agent = names.get(plan.agent, "")
        versions.append(Version(index + 1, agent, began.get(index), rows, len(lines) - len(rows), text))
    executed = list(judge.first_use.items())
    more = max(len(executed) - _MAX_TOOLS, 0)
    return Plans(len(plans), versions, executed[:_MAX_TOOLS], more, judge.is_blind())
