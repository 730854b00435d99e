"""How a stop or a nudge shows: as a `Halt` to the code inside a run, and as an exception to its caller."""

from pathlib import Path
from typing import Any

from loudly.render.text import safe
from loudly.trace.findings import Finding


class Halt(BaseException):
    """Unwinds a stopped run. An agent's loop would turn an `Exception` into a message and go on."""


class StepCut(Halt):
    """Unwinds only the step in which an agent was nudged. Its adapter catches it, and goes on."""


class AgentHalt(Halt):
    """Unwinds a managed agent that is stopped alone, as far as the hand-over to it."""

    def __init__(self, rule: str, agent: str) -> None:
        super().__init__(rule)
        self.agent = agent


class Nudged(Exception):
    """An `AgentTrace` has a `note` for the model, and the loop may go on. Left uncaught, it stops the run."""

    def __init__(self, note: str, finding: Finding) -> None:
        super().__init__(note, finding)
        self.note = note
        self.finding = finding
        self.rule = finding.rule

    def __str__(self) -> str:
        return self.note


class Tripped(Exception):
    """A tripwire stopped the run. `answer` is the agent's answer, if it had given one."""

    def __init__(self, finding: Finding, run_id: str, path: Path, answer: Any = None) -> None:
        super().__init__(finding, run_id, path, answer)
        self.finding = finding
        self.rule = finding.rule
        self.run_id = run_id
        self.path = path
        self.answer = answer

    def __str__(self) -> str:
        return safe(
            f"{self.rule}: {self.finding.message}\n"
            f"help: {self.finding.help}\n"
            f"The run is in {self.path}. Read it with `loudly show {self.run_id[:8]}`."
        )
