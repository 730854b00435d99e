"""What an error leads to (a nudge, the stop of one agent, or of the run), and what came of each nudge.

It follows the recorded `Nudge` and `AgentStop` events, so a stored run gets the verdicts of the live one.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from loudly.settings import Options
from loudly.trace import events as ev
from loudly.trace.findings import Finding
from loudly.trace.report import NudgeReport

Response = Literal["nudge", "stop-agent", "stop"]


class _Intervention(Struct):
    event: ev.Nudge | ev.AgentStop
    # The errors that it dealt with. Their rules no longer hold them.
    errors: list[Finding]
    # The agent that has to recover: the one that was nudged, or the run's own after another was stopped.
    agent: str
    has_acted: bool = False
    # None until the same rule fires again, or the agent finishes.
    recovered: bool | None = None


class Escalation:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._interventions: list[_Intervention] = []
        self._nudges = 0
        self.trip: Finding | None = None

    def response_to(self, event: ev.Event) -> Response:
        """For an error other than a budget, which this event proved."""
        is_too_late = type(event) is ev.RunEnd or (type(event) is ev.Answer and event.made_up)
        if self._nudges < self._options.nudges and not is_too_late:
            return "nudge"
        return self.stop_of(event.agent)

    def stop_of(self, agent: str) -> Response:
        alone = agent and self._options.stop and self._options.stop_scope == "agent"
        return "stop-agent" if alone else "stop"

    def record(self, event: ev.Nudge | ev.AgentStop, errors: list[Finding]) -> None:
        is_nudge = type(event) is ev.Nudge
        self._nudges += is_nudge
        self._blame(event.finding, event.agent)
        self._interventions.append(_Intervention(event, errors, event.agent if is_nudge else ""))

    def absorbs(self, error: Finding, agent: str) -> bool:
        """Whether the error is an echo of one that was dealt with: the agent has had no chance to act."""
        for each in reversed(self._interventions):
            is_echo = not each.has_acted and each.event.finding.rule == error.rule
            if each.event.agent == agent and (is_echo or type(each.event) is ev.AgentStop):
                each.errors.append(error)
                return True
        self._blame(error, agent)
        return False

    def on_step(self, event: ev.Event) -> None:
        for each in self._interventions:
            if each.agent == event.agent:
                each.has_acted = True

    on_model = on_tool_call = on_agent = on_step

    def on_answer(self, answer: ev.Answer) -> None:
        self.on_step(answer)
        if not answer.made_up:
            self._finish(answer.agent)

    def on_agent_end(self, end: ev.AgentEnd) -> None:
        if not end.error:
            self._finish(end.id, has_answered=False)

    def on_trip(self, trip: ev.Trip) -> None:
        self.trip = trip.finding
        for each in self._interventions:
            if each.event.finding == trip.finding:
                each.recovered = False

    def on_end(self, end: ev.RunEnd) -> None:
        # A hand-written loop may log no answer.
        if end.outcome == "unknown":
            self._finish("", has_answered=False)

    def nudges(self) -> list[NudgeReport]:
        return [
            NudgeReport(each.event.id, each.event.finding, each.recovered)
            for each in self._interventions
            if type(each.event) is ev.Nudge
        ]

    def merged(self, found: list[Finding]) -> list[Finding]:
        """With the errors that were dealt with. Of one rule and tool, only the latest error stays."""
        dealt = {(f.rule, f.tool): f for each in self._interventions for f in each.errors[::-1]}
        standing = {(f.rule, f.tool) for f in found if f.severity == "error"}
        kept = [f for f in found if f.severity == "error" or (f.rule, f.tool) not in dealt]
        return kept + [finding for key, finding in dealt.items() if key not in standing]

    def softened(self, finding: Finding) -> Finding:
        """An error stays one if it stopped the run after all, or if nothing shows what came of it."""
        for each in reversed(self._interventions):
            if finding in each.errors:
                is_past = each.recovered is not None or self.trip is not None
                if is_past and each.event.finding != self.trip:
                    return replace(finding, severity="warning")
                break
        return finding

    def _blame(self, error: Finding, agent: str) -> None:
        for each in self._interventions:
            is_same = each.event.agent == agent and each.event.finding.rule == error.rule
            if is_same and type(each.event) is ev.Nudge:
                each.recovered = False

    def _finish(self, agent: str, *, has_answered: bool = True) -> None:
        for each in self._interventions:
            owes_answer = type(each.event) is ev.Nudge and each.event.refuses_answer and not has_answered
            if each.agent == agent and each.recovered is None and each.has_acted and not owes_answer:
                each.recovered = True
