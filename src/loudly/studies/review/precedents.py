"""What earlier reviews say of a kind of finding: their lesson, and whether it was a false alarm."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from loudly import settings
from loudly.render.lessons import FalseAlarm, Lesson, Precedent, kind_of
from loudly.render.places import project_path
from loudly.settings.merging import project_settings
from loudly.studies.review.lessons import lesson_of
from loudly.studies.toml_text import toml_lines
from loudly.studies.writeups import Writeup
from loudly.trace.findings import Finding
from loudly.trace.report import Report


def precedents(writeups: Sequence[Writeup]) -> dict[str, Precedent]:
    """By `kind_of`. `writeups` are the newest first, and the newest review that speaks of a kind counts."""
    reviews = [each for each in reversed(writeups) if each.kind == "review"]
    lessons = {
        kind: Lesson(*_citation(each), text)
        for each in reviews
        if (text := lesson_of(each))
        for kind in _kinds_in(each)
    }
    dismissed = {kind: each for each in reviews for kind in _false_alarms_in(each)}
    marked = Counter(kind for each in reviews for kind in _false_alarms_in(each))
    met = Counter(kind for each in reviews for kind in {*_kinds_in(each), *_false_alarms_in(each)})
    project = project_settings() if dismissed else {}
    alarms = {
        kind: _false_alarm(kind, each, marked[kind], met[kind], project) for kind, each in dismissed.items()
    }
    return {kind: Precedent(lessons.get(kind), alarms.get(kind)) for kind in {*lessons, *alarms}}


def new_findings(report: Report, review: Writeup | None) -> list[Finding]:
    """Those of a kind that the review did not meet. With no review, all are new."""
    known = _kinds_in(review) if review else []
    return [finding for finding in report.findings if kind_of(finding) not in known]


def _kinds_in(review: Writeup) -> list[str]:
    """Those that it lists under `findings`. One written by hand has each of its rules on each tool."""
    listed = review.meta.get("findings")
    if isinstance(listed, list):
        return [str(kind) for kind in listed]
    return [*review.rules, *(f"{rule}:{tool}" for rule in review.rules for tool in review.tools)]


def _false_alarms_in(review: Writeup) -> set[str]:
    listed = review.meta.get("false_alarms")
    return set(map(str, listed)) if isinstance(listed, list) else set()


def _citation(review: Writeup) -> tuple[str, str, str]:
    """Its path, author and date."""
    return project_path(str(review.path)).as_posix(), review.author, str(review.date.date())


def _false_alarm(kind: str, review: Writeup, marked: int, met: int, project: dict[str, Any]) -> FalseAlarm:
    rule, colon, tool = kind.partition(":")
    # An entry is a glob, with no space at its ends.
    entry = rule + colon + re.sub(r"\A\s|\s\Z", "?", glob.escape(tool))
    listed = tuple(project.get("ignore", ()))
    in_force = settings.covers(listed, rule, tool)
    # A file has one `ignore`, so the line must keep what it lists already.
    [line] = toml_lines({"ignore": listed if in_force else (*listed, entry)})
    own = {job: tuple(table["ignore"]) for job, table in project["jobs"].items() if "ignore" in table}
    outranked_by = [job for job in own if not settings.covers(own[job], rule, tool)]
    return FalseAlarm(*_citation(review), marked, met, line, outranked_by, in_force)
