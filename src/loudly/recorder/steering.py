"""What is in force in a live run short of its stop: notes that wait, cut steps, and stopped agents."""

from collections.abc import Callable

from loudly.recorder import notes
from loudly.recorder.stop import AgentHalt, StepCut
from loudly.trace.events import AgentStop, Answer, Event, Nudge, StepEnd
from loudly.trace.findings import Finding


class Steering:
    """Agents are named by their ids, the run's own by "". The checker decides, and this carries it out."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        # The agents of frameworks in which an exception would end the run, and not just the step.
        self.never_cut: set[str] = set()
        self.stopped: dict[str, Finding] = {}
        self.managers: dict[str, str] = {}
        self._emit = emit
        self._waiting: dict[str, list[Nudge]] = {}
        # By agent, the rule that cut its open step.
        self._cut: dict[str, str] = {}

    def nudge(self, finding: Finding, cause: Event) -> None:
        agent, refuses = cause.agent, type(cause) is Answer
        text = notes.nudge_note(finding, refuses_answer=refuses)
        nudge = Nudge(finding=finding, text=text, refuses_answer=refuses, agent=agent, step=finding.step)
        self._waiting.setdefault(agent, []).append(nudge)
        self._emit(nudge)
        if agent not in self.never_cut and cause.step is not None and type(cause) not in (StepEnd, Answer):
            self._cut[agent] = finding.rule

    def stop_agent(self, finding: Finding, agent: str) -> None:
        self.stopped[agent] = finding
        self._emit(AgentStop(finding=finding, agent=agent, step=finding.step))

    def waiting(self, agent: str) -> Nudge | None:
        nudges = self._waiting.get(agent)
        return nudges[-1] if nudges else None

    def take(self, agent: str) -> str | None:
        self.end_cut(agent)
        return "\n\n".join(nudge.text for nudge in self._waiting.pop(agent, ())) or None

    def end_cut(self, agent: str) -> None:
        self._cut.pop(agent, None)

    def gate(self, agent: str) -> None:
        """An agent's stop also holds for the agents that work for it."""
        above = agent
        while above:
            if finding := self.stopped.get(above):
                raise AgentHalt(finding.rule, above)
            above = self.managers.get(above, "")
        if rule := self._cut.get(agent):
            raise StepCut(rule)
