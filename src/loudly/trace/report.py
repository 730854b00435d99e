"""What the rules made of one run."""

from dataclasses import dataclass, field
from pathlib import Path

from loudly.trace.events import Outcome
from loudly.trace.findings import Finding, NotChecked


@dataclass(frozen=True)
class NudgeReport:
    # The id of the nudge's event.
    event: str
    finding: Finding
    # True: the agent went on and finished. False: the same rule fired again. None: the run shows neither.
    heeded: bool | None


def count_nudges(nudges: list[NudgeReport]) -> tuple[int, int, int]:
    """How many there are, how many were heeded, and how many were not."""
    heeded = [nudge.heeded for nudge in nudges]
    return len(nudges), heeded.count(True), heeded.count(False)


@dataclass(frozen=True, kw_only=True)
class Report:
    """A run's verdict, figures and findings. It holds no events, so many fit in memory. None is unknown."""

    id: str
    source: str
    job: str
    outcome: Outcome
    reason: str
    steps: int | None
    tool_calls: int | None
    tokens: int | None
    tokens_estimated: bool = False
    # In US dollars.
    cost: float | None = None
    cost_estimated: bool = False
    started: float | None = None
    seconds: float | None = None
    tags: dict[str, str] = field(default_factory=dict)
    # Errors first.
    findings: list[Finding] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    nudges: list[NudgeReport] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return Path(self.source)
