"""Whether a planned step was done, for `plan-gap` and for the viewer's table of plans."""

from collections import defaultdict

from loudly.rules.analysis.code_outline import outline
from loudly.rules.analysis.tool_use import ActivityFold
from loudly.rules.facts import Facts
from loudly.rules.plan_gap.planned_steps import Planned, stems
from loudly.trace.events import (
    AgentEnd,
    Code,
    FileChange,
    Note,
    Plan,
)

MAX_STEPS = 200
READ_OF_A_STEP = 1000


class PlanFold(ActivityFold):
    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        # Calls in the code that are not of tools, and what a hand-written loop logged.
        self._other_names: set[str] = set()
        # By agent, the stems of all its plans.
        self._words: defaultdict[str, set[str]] = defaultdict(set)

    def on_plan(self, plan: Plan) -> None:
        for text in plan.steps[:MAX_STEPS]:
            self._words[plan.agent] |= stems(text[:READ_OF_A_STEP])

    def on_code(self, code: Code) -> None:
        super().on_code(code)
        self._other_names |= outline(code.code).calls - self.run.tools.keys()

    def on_note(self, note: Note) -> None:
        labels = [note.data.get(key) for key in ("name", "step", "action")]
        self._other_names.update(label[:200] for label in (note.name, *labels) if isinstance(label, str))

    def on_file(self, change: FileChange) -> None:
        self._other_names.add("delete" if change.change == "deleted" else "save")

    def on_agent_end(self, end: AgentEnd) -> None:
        self._words.pop(end.id, None)

    def never_ran(self, names: tuple[str, ...]) -> list[str]:
        # A tool that the code defines anew is for `reimplemented-tool`.
        return [
            n for n in names if n not in self.ran and n not in self._other_names and n not in self.defined
        ]

    def is_done(self, agent: str, text: str, planned: Planned) -> bool:
        if planned.needs == "nothing":
            return True
        if planned.needs == "tools":
            missing = self.never_ran(planned.tools)
            return not missing or (planned.any_will_do and len(missing) < len(planned.tools))
        # A tool that no step speaks of, such as a shell, may have done any step that names none.
        if any(self._words[agent].isdisjoint(stems(tool)) or tool.endswith("agent") for tool in self.ran):
            return True
        done = [stems(name) for name in (*self.ran, *self._other_names)]
        if any(planned.verb in words for words in done):
            return True
        if planned.needs == "fetch":
            return bool(self.ran) or self.reaches_out
        # "Book the flight" is not done by `search_flights`, but may be by `create_flight_order`.
        said = stems(text)
        related = (words for words in done if words & said)
        return any(planned.needs == "other" or not words & {"search", "save"} for words in related)
