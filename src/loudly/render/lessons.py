"""How a finding points to what earlier reviews said of its kind."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from loudly.render.text import one_line, plural
from loudly.trace.findings import Finding


class Lesson(NamedTuple):
    path: str
    author: str
    date: str
    text: str

    @property
    def slug(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def summary(self) -> str:
        return one_line(self.text, 200)

    def __str__(self) -> str:
        return one_line(f"{self.summary} ({self.author}, {self.date}, {self.path})")


class FalseAlarm(NamedTuple):
    # Of the newest review that called it one.
    path: str
    author: str
    date: str
    # How many reviews did, of those that met such a finding.
    marked: int
    met: int
    # The line of TOML that silences it, and the jobs whose own `ignore` outranks that line.
    ignore: str
    outranked_by: list[str]
    # The settings hold that line already.
    in_force: bool

    @property
    def slug(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def tally(self) -> str:
        return f"in {self.marked} of {plural(self.met, 'review')}"

    @property
    def advice(self) -> str:
        if self.in_force and not self.outranked_by:
            return "This run keeps the `ignore` that it was given, which outranks the project's:"
        jobs = ", ".join(f"[jobs.{job}]" for job in self.outranked_by)
        also = f", and add it to the `ignore` of {jobs}" if jobs else ""
        return one_line(f"To silence it from now on, set this at the top of loudly.toml{also}:")

    def __str__(self) -> str:
        source = one_line(f"{self.author}, {self.date}, {self.path}")
        return f"{self.tally} ({source}). {self.advice} {self.ignore}"


class Precedent(NamedTuple):
    lesson: Lesson | None = None
    false_alarm: FalseAlarm | None = None

    def labelled(self) -> list[tuple[str, str]]:
        parts = (("lesson", self.lesson), ("false alarm", self.false_alarm))
        return [(label, str(part)) for label, part in parts if part]

    def document(self) -> dict[str, Any]:
        parts = (("lesson", self.lesson), ("false_alarm", self.false_alarm))
        return {key: part._asdict() for key, part in parts if part}


# By `kind_of`.
Lessons = Mapping[str, Precedent]


def kind_of(finding: Finding) -> str:
    """`RULE` or `RULE:TOOL`."""
    return f"{finding.rule}:{finding.tool}" if finding.tool else finding.rule


def precedent_for(finding: Finding, lessons: Lessons | None) -> Precedent:
    return (lessons or {}).get(kind_of(finding), Precedent())
