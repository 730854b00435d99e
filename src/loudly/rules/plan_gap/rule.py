"""The `plan-gap` rule."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from loudly.rules.analysis.code_outline import outline
from loudly.rules.analysis.english import listed, shortened
from loudly.rules.analysis.missing_data import RECORD, RECORD_CONTENT
from loudly.rules.facts import Facts
from loudly.rules.plan_gap.plan_fold import MAX_STEPS, READ_OF_A_STEP, PlanFold
from loudly.rules.plan_gap.planned_steps import Planned, mentions, read_step
from loudly.rules.preview import Preview
from loudly.trace.events import (
    AgentEnd,
    AgentStart,
    Answer,
    Code,
    ModelCall,
    Plan,
    RunEnd,
    RunStart,
    ToolAdded,
    Trip,
)
from loudly.trace.findings import NotChecked
from loudly.trace.patterns import lazy_pattern
from loudly.trace.roles import role_of

_LISTED = 4
_LONGEST_QUOTE = 90
_REQUEST_NAME = r"(?i)task|request|prompt|query|question|instruction"
_REQUEST = r"(?i)^\W*(?:please|find|search|look up|can you|could you)\b|\b(?:task|request)\b[^\n]{0,40}[:=]"


class _Step(NamedTuple):
    text: str
    plan: str
    planned: Planned
    # The plan that left it out.
    dropped_by: str = ""


class _Request(NamedTuple):
    event: str
    step: int | None
    line: int


class _Agenda(Struct):
    """What one agent set out to do."""

    steps: list[_Step] = []
    dropped: dict[str, _Step] = {}
    # By managed agent, where a request for it was first printed.
    printed: dict[str, _Request] = {}
    reply: str = ""
    last_step: int | None = None
    ended: bool = False


class PlanGap(PlanFold):
    """A planned step or tool never ran, or vanished from the next plan.

    ### What it finds

    A step of the plan that names a tool or managed agent which never runs, or that says to fetch, save or
    send and has no matching call. Also such a step that a new plan drops before it is done, and code that
    prints its request for a managed agent instead of calling it.

    Plans come from smolagents' planning steps and from `trace.log("plan", steps=[...])`, and are read in
    English. Where a source does not show tool calls, they are read from the code.

    ### Why it matters

    The answer reads as if the whole plan had been followed. Often the model skipped a tool that it could not
    work out how to call, and filled the hole from memory.

    ### Example

    The plan says "1. Use `get_price` for the mango. 2. Use `get_tax` for the rate." The code is:

    ```python
    final_answer(get_price("mango") * 1.2)
    ```

    ### Not this

    A step that was done before the re-plan, is conditional ("If it fails, use `get_tax`"), or only thinks or
    answers. Nor the steps that were still ahead when a run was stopped, crashed or ran out of steps.

    ### Remedy

    Show a whole call in the description of the tool or managed agent, and say what only it can tell. If the
    step must happen, do it in your own code, or refuse an answer without it in `final_answer_checks`.
    """

    name = "plan-gap"

    @staticmethod
    def may_apply(run: Preview) -> bool:
        if any((run.of(Plan), run.of(AgentStart), run.of(ToolAdded))):
            return True
        if tools := [tool for start in run.of(RunStart) for tool in start.tools]:
            return any(tool.is_agent for tool in tools)
        texts = [*(call.reply for call in run.of(ModelCall)), *(code.code for code in run.of(Code))]
        return any("_agent" in text for text in texts)

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._agendas: dict[str, _Agenda] = {}
        self._cut_short = False
        self._plan_is_hidden = False

    def on_plan(self, plan: Plan) -> None:
        super().on_plan(plan)
        self._plan_is_hidden |= "omitted" in plan.marks
        if not plan.steps:
            return
        agenda = self._agenda(plan.agent)
        left_out = {text[:READ_OF_A_STEP] for text in plan.dropped}
        for step in agenda.steps:
            if step.text in left_out and len(agenda.dropped) < MAX_STEPS:
                agenda.dropped[step.text] = step._replace(dropped_by=plan.id)
        texts = [text[:READ_OF_A_STEP] for text in plan.steps[:MAX_STEPS]]
        agenda.steps = [_Step(t, plan.id, read_step(t, self.run.tools, logged=not plan.text)) for t in texts]
        for step in agenda.steps:
            agenda.dropped.pop(step.text, None)
        agenda.ended = False
        self._judge(plan.agent)

    def on_model(self, call: ModelCall) -> None:
        agenda = self._agenda(call.agent)
        agenda.reply, agenda.last_step = call.reply, call.step or agenda.last_step

    def on_code(self, code: Code) -> None:
        super().on_code(code)
        shape, agenda = outline(code.code), self._agenda(code.agent)
        if not shape.printed or self.tools_in(code) or "answer" in map(role_of, shape.calls):
            return
        for line, variable, text in shape.printed:
            if len(text.split()) >= 4 and (
                lazy_pattern(_REQUEST_NAME).search(variable) or lazy_pattern(_REQUEST).search(text)
            ):
                for name in self._agents_in(f"{agenda.reply}\n{code.code}")[:1]:
                    agenda.printed.setdefault(name, _Request(code.id, code.step, line))
                return

    def on_answer(self, answer: Answer) -> None:
        self._cut_short |= answer.made_up and not answer.agent
        self._agenda(answer.agent).ended = not answer.made_up
        self._judge(answer.agent)

    def on_agent_end(self, end: AgentEnd) -> None:
        super().on_agent_end(end)
        self._agendas.pop(end.id, None)

    def on_trip(self, trip: Trip) -> None:
        self._cut_short = True

    def on_end(self, end: RunEnd) -> None:
        # A hand-written loop need not log an answer.
        if end.outcome == "unknown" and self._is_hand_written() and not self._cut_short:
            self._agenda("").ended = True
        self._cut_short = True
        self._judge("")

    def finish(self) -> None:
        self._judge("")

    def not_checked(self) -> NotChecked | None:
        if self._plan_is_hidden:
            return NotChecked(self.name, "the plan's text was not kept", RECORD_CONTENT)
        if self.is_blind() and any(agenda.steps for agenda in self._agendas.values()):
            return NotChecked(self.name, "the source does not show which tools ran", RECORD)
        return None

    def _agenda(self, agent: str) -> _Agenda:
        return self._agendas.get(agent) or self._agendas.setdefault(agent, _Agenda())

    def _is_hand_written(self) -> bool:
        return self.run.start is not None and self.run.start.agent_type == "AgentTrace"

    def _agents_in(self, text: str) -> list[str]:
        if self.run.tools:
            return [name for name, tool in self.run.tools.items() if tool.is_agent and mentions(text, name)]
        return [
            name for name in lazy_pattern(r"\b[a-z]\w{0,40}_agent\b").findall(text) if name != "user_agent"
        ]

    def _undone(self, agent: str, steps: Iterable[_Step]) -> list[_Step]:
        return [step for step in steps if not self.is_done(agent, step.text, step.planned)]

    def _judge(self, agent: str) -> None:
        agenda = self._agenda(agent)
        self.withdraw(agent)
        if self.is_blind():
            return
        skipped = self._undone(agent, agenda.steps) if agenda.ended else []
        still_planned = {tool for step in agenda.steps for tool in step.planned.tools}
        dropped = [
            step
            for step in self._undone(agent, agenda.dropped.values())
            if not (step.planned.tools and still_planned.issuperset(step.planned.tools))
        ]
        unsent = self.never_ran(tuple(agenda.printed)) if agenda.ended else []
        if skipped or dropped or unsent:
            self._report(agent, skipped, dropped, unsent)

    def _report(self, agent: str, skipped: list[_Step], dropped: list[_Step], unsent: list[str]) -> None:
        agenda, gaps = self._agenda(agent), skipped + dropped
        tools = unsent + [tool for step in gaps for tool in self.never_ran(step.planned.tools)]
        tool = tools[0] if tools else None
        request = agenda.printed[unsent[0]] if unsent else None
        parts = [f"the code prints a request for `{tool}` and never calls it"] if request else []
        if skipped:
            parts.append(f"planned and never run: {_quoted(skipped)}")
        if dropped:
            parts.append(f"dropped by a re-plan before it ran: {_quoted(dropped)}")
        parts.append("executed: " + (listed([f"`{name}`" for name in self.ran], _LISTED) or "no tool"))
        if request:
            habit = "prints its request in place of calling this agent"
            help = f'Show the call in the description of `{tool}`: `report = {tool}(task="...")`.'
        elif tool:
            habit = "plans to use this tool and never does"
            help = f"Show a whole call in the description of `{tool}`, and say what only it can do."
        else:
            habit = "leaves a planned step undone"
            help = "Give the agent a tool for this step, or do the step in your own code after the run."
        cited = [request.event if request else "", *(e for s in gaps for e in (s.plan, s.dropped_by))]
        self.report(
            agent,
            "; ".join(parts),
            help=help,
            events=filter(None, cited),
            step=request.step if request else agenda.last_step,
            line=request.line if request else None,
            tool=tool,
            habit=habit,
            count=max(len(gaps), len(unsent)),
        )


def _quoted(steps: list[_Step]) -> str:
    texts = (" ".join(step.text.split()) for step in steps)
    return listed([f'"{shortened(text, _LONGEST_QUOTE)}"' for text in texts], _LISTED)
