"""What earlier reviews say of a kind of finding: their lesson, and whether it was a false alarm."""

import glob
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from loudly import settings
from loudly.render.lessons import FalseAlarm, Pointer, Precedent
from loudly.render.places import project_path
from loudly.settings.merging import project_settings
from loudly.studies.review.lessons import kinds_in, lesson_of, lessons_by_kind
from loudly.studies.toml_text import toml_lines
from loudly.studies.writeups import Writeup


def precedents(writeups: Sequence[Writeup]) -> dict[str, Precedent]:
    """By `kind_of`. `writeups` are the newest first."""
    reviews = [each for each in writeups if each.kind == "review"]
    lessons = {kind: _pointer(each, lesson_of(each)) for kind, each in lessons_by_kind(reviews).items()}
    dismissed = {kind: each for each in reversed(reviews) for kind in _false_alarms_in(each)}
    marked = Counter(kind for each in reviews for kind in _false_alarms_in(each))
    met = Counter(kind for each in reviews for kind in {*kinds_in(each), *_false_alarms_in(each)})
    project = project_settings() if dismissed else {}
    alarms = {
        kind: FalseAlarm(*_pointer(each, "")[:3], marked[kind], met[kind], *_silencing(kind, project))
        for kind, each in dismissed.items()
    }
    return {kind: Precedent(lessons.get(kind), alarms.get(kind)) for kind in {*lessons, *alarms}}


def _pointer(review: Writeup, text: str) -> Pointer:
    return Pointer(project_path(str(review.path)).as_posix(), review.author, str(review.date.date()), text)


def _false_alarms_in(review: Writeup) -> set[str]:
    listed = review.meta.get("false_alarms")
    return set(map(str, listed)) if isinstance(listed, list) else set()


def _silencing(kind: str, project: dict[str, Any]) -> tuple[str, list[str], bool]:
    """The last three fields of a `FalseAlarm`."""
    rule, colon, tool = kind.partition(":")
    # An entry is a glob, with no space at its ends.
    entry = rule + colon + re.sub(r"\A\s|\s\Z", "?", glob.escape(tool))
    listed = tuple(project.get("ignore", ()))
    in_force = settings.covers(listed, rule, tool)
    # A file has one `ignore`, so the line must keep what it lists already.
    [line] = toml_lines({"ignore": listed if in_force else (*listed, entry)})
    own = {job: tuple(table["ignore"]) for job, table in project["jobs"].items() if "ignore" in table}
    return line, [job for job in own if not settings.covers(own[job], rule, tool)], in_force
