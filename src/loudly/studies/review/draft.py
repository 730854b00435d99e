"""One person's review of one run, from the first note until it is saved. A store keeps it as JSON."""

import time
from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec

from loudly.render.lessons import kind_of
from loudly.store.drafts import Drafts, Edit
from loudly.store.keys import digest
from loudly.studies.judging import Judgement
from loudly.studies.review.verdict import WHOLE_RUN, Opinion
from loudly.trace.errors import Unreadable
from loudly.trace.findings import Finding
from loudly.trace.report import Report


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What was said of one step, redacted. Only that of the whole run has a verdict, and what follows it."""

    note: str = ""
    # By `finding_key`, sorted.
    false_alarms: tuple[str, ...] = ()
    verdict: str = ""
    lesson: str = ""
    author: str = ""
    # The `KnownTask.identity` that was picked.
    task: str = ""

    @property
    def digest(self) -> str:
        return digest(repr(msgspec.to_builtins(self)))

    def joined(self, later: Self) -> "Entry":
        """With all that either says. Of two verdicts, the later."""
        return Entry(
            note=_both(self.note, later.note),
            false_alarms=tuple(sorted({*self.false_alarms, *later.false_alarms})),
            verdict=later.verdict or self.verdict,
            lesson=_both(self.lesson, later.lesson),
            author=self.author or later.author,
            task=later.task or self.task,
        )


class Stamp(NamedTuple):
    """Which loaded page sent an entry, and after how many edits."""

    page: str = ""
    edits: int = 0


class Draft(msgspec.Struct, kw_only=True, omit_defaults=True):
    key: str
    run: str
    job: str
    # A hash of the cookie of the browser that began it.
    reviewer: str
    # Seconds since the epoch.
    begun: float = 0
    changed: float = 0
    # These are by step.
    entries: dict[int, Entry] = {}
    stamps: dict[int, Stamp] = {}
    # What the user's function said when the reviewer asked, by a hash of the task and the answer.
    judged: dict[str, Judgement] = {}
    # Once saved, only these are left: the write-up's slug, and the digest of each step's entry.
    saved_as: str = ""
    saved_entries: dict[int, str] = {}

    def at(self, step: int) -> Entry:
        return self.entries.get(step, Entry())

    @property
    def false_alarms(self) -> set[str]:
        return {key for entry in self.entries.values() for key in entry.false_alarms}

    @property
    def notes(self) -> dict[int, str]:
        return {step: entry.note for step, entry in sorted(self.entries.items()) if entry.note}

    @property
    def holds_work(self) -> bool:
        whole = self.at(WHOLE_RUN)
        return bool(self.notes or self.false_alarms or whole.verdict or whole.lesson)

    def opinion(self, report: Report) -> Opinion:
        whole, marked = self.at(WHOLE_RUN), self.false_alarms
        return Opinion(
            notes=self.notes,
            false_alarms={finding for finding in report.findings if finding_key(finding) in marked},
            verdict=whole.verdict,
            lesson=whole.lesson,
            author=whole.author,
        )

    def write(self, edit: Edit) -> None:
        self.changed = time.time()
        self.begun = self.begun or self.changed
        edit.write(msgspec.json.encode(self), saved=bool(self.saved_as))

    def close(self, slug: str, edit: Edit) -> None:
        """What remains tells a form that is sent twice from one that says something new."""
        self.saved_as, self.saved_entries = slug, {step: each.digest for step, each in self.entries.items()}
        self.entries, self.judged = {}, {}
        self.write(edit)


class Unsaved(NamedTuple):
    # The last changed first.
    drafts: list[Draft]
    broken: list[Unreadable]


def finding_key(finding: Finding) -> str:
    """`RULE:TOOL HASH`. Unlike its number, it stays when other findings come and go."""
    place = (finding.step, finding.line, finding.columns, finding.events[:1], finding.habit)
    return f"{kind_of(finding)} {digest(ascii(place))}"


def kinds_of_keys(keys: Iterable[str]) -> list[str]:
    return sorted({key.rpartition(" ")[0] for key in keys})


def parsed(key: str, body: bytes | None) -> Draft | None:
    try:
        return None if body is None else msgspec.json.decode(body, type=Draft)
    except ValueError as error:
        raise Unreadable(f"draft {key}", f"it is damaged ({error})") from None


def unsaved(drafts: Drafts) -> Unsaved:
    found = Unsaved([], [])
    for key, body in drafts.unsaved().items():
        try:
            if (draft := parsed(key, body)) and draft.holds_work:
                found.drafts.append(draft)
        except Unreadable as error:
            found.broken.append(error)
    found.drafts.sort(key=lambda draft: draft.changed, reverse=True)
    return found


def _both(earlier: str, later: str) -> str:
    return later if earlier in later else earlier if later in earlier else f"{earlier}\n\n{later}"
