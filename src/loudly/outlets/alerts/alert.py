"""What an alert says. All of it is taken from the run's record, which is already redacted."""

from dataclasses import dataclass, field
from pathlib import Path

from loudly.render.text import one_line, plural, short_id
from loudly.settings import covers
from loudly.settings.tags import spell_tag
from loudly.trace.cost.bill import dollars
from loudly.trace.findings import Finding
from loudly.trace.run import Run, Step

_STEPS = 5
_CHARACTERS = 500


class Undelivered(Exception):
    """Why an alert did not arrive, in words that are safe to log."""


@dataclass(frozen=True, kw_only=True)
class AlertStep:
    number: int
    status: str
    code: str
    tools: tuple[str, ...]
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Alert:
    """A trip or a chosen finding, as a callback gets it."""

    job: str
    run_id: str
    path: Path
    finding: Finding
    # The last few, up to the finding's own.
    steps: tuple[AlertStep, ...]
    # Repeats of this job, rule and tool that were not sent since the last alert.
    held_back: int = 0
    tags: dict[str, str] = field(default_factory=dict, hash=False)
    # Of the run so far, in US dollars. None is unknown.
    cost: float | None = None

    def __str__(self) -> str:
        finding = self.finding
        place = f"job {self.job}, run {short_id(self.run_id)}"
        if finding.step is not None:
            place += f", step {finding.step}"
        if self.cost is not None:
            place += f", {dollars(self.cost)} spent"
        if self.tags:
            place += f"; {', '.join(spell_tag(*tag) for tag in self.tags.items())[:_CHARACTERS]}"
        if self.held_back:
            place += f"; {plural(self.held_back, 'repeat')} held back"
        return one_line(f"{finding.rule}: {finding.message[:_CHARACTERS]} ({place})")


def chosen_findings(
    findings: list[Finding], trip: Finding | None, stops: bool, alert_on: tuple[str, ...]
) -> list[Finding]:
    """Those that alert beside the trip: one for each rule and tool. `stops`: an error would have tripped."""
    seen = {(trip.rule, trip.tool)} if trip else set()
    chosen = []
    for finding in findings:
        key = (finding.rule, finding.tool)
        would_trip = finding.severity == "error" and not stops
        if key not in seen and (would_trip or covers(alert_on, *key)):
            seen.add(key)
            chosen.append(finding)
    return chosen


def alert_for(finding: Finding, run: Run) -> Alert:
    steps = [step for step in run.steps.values() if finding.step is None or step.number <= finding.step]
    return Alert(
        job=run.start.job,
        run_id=run.id,
        path=Path(run.source),
        finding=finding,
        tags=dict(run.start.tags),
        steps=tuple(map(_summary, steps[-_STEPS:])),
        cost=run.bill.total,
    )


def _summary(step: Step) -> AlertStep:
    error = step.end.error if step.end else None
    return AlertStep(
        number=step.number,
        status=step.status,
        code=step.code.code[:_CHARACTERS] if step.code else "",
        tools=tuple(dict.fromkeys(call.start.tool for call in step.calls)),
        error=error.message[:_CHARACTERS] if error else None,
    )
