"""A page's form goes into its draft, and erases nothing that another page put there meanwhile."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from msgspec.structs import replace

from loudly.studies.review.draft import Draft, Entry, Stamp, finding_key, parsed
from loudly.studies.review.verdict import WHOLE_RUN, findings_at
from loudly.studies.writeups import redacted
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.web.pages import parse_number
from loudly.web.review.answer import candidates
from loudly.web.review.reviewer import Reviewer, is_key

_JOINED = "This page was also changed in another tab or browser. It now holds both: read it, then go on."
_GONE = "This draft was discarded or deleted, with its notes on other steps. What is on this page is kept."
_SAVED_WITHOUT = (
    "This draft was already saved as `{}`, without what is on this page. "
    "That is now in a new draft: save it for a second write-up."
)


@dataclass(frozen=True)
class Sent:
    key: str
    step: int
    entry: Entry
    stamp: Stamp
    # The digest of the entry that the page was loaded with. None from a program, which overwrites.
    seen: str | None
    # The draft's own, if it was in the store by then.
    begun: str

    @classmethod
    def of(cls, form: dict[str, str], run: Run, report: Report, step: int) -> Self:
        stamp = Stamp(form.get("page", ""), parse_number(form.get("edits", "")) or 0)
        entry = _entry(form, run, report, step)
        return cls(form.get("token", ""), step, entry, stamp, form.get("seen"), form.get("begun", ""))


class Kept(NamedTuple):
    draft: Draft
    # What the reviewer must read before going on.
    warning: str = ""


def keep(sent: Sent, run: Run, reviewer: Reviewer) -> Kept:
    """The draft is a saved one only where the form adds nothing to its write-up."""
    warning = _GONE
    if is_key(sent.key):
        kept = _keep_in(sent.key, sent, run, reviewer)
        if kept.draft.saved_as and _adds_to_saved(sent, kept.draft):
            warning = _SAVED_WITHOUT.format(kept.draft.saved_as)
        elif kept.draft.run == run.id:
            return kept
    return Kept(_keep_in(reviewer.own_draft(run).key, sent, run, reviewer).draft, warning)


def _keep_in(key: str, sent: Sent, run: Run, reviewer: Reviewer) -> Kept:
    with reviewer.drafts.editing(key) as edit:
        stored = parsed(key, edit.read())
        draft = stored or reviewer.blank(key, run)
        if draft.saved_as or draft.run != run.id or _is_overtaken(sent, draft):
            return Kept(draft)
        before, last = draft.at(sent.step), draft.stamps.get(sent.step, Stamp())
        entry, stamp = sent.entry, sent.stamp
        if sent.seen not in (None, before.digest) and last.page != stamp.page:
            entry = before if entry.digest == sent.seen else before.joined(entry)
            # What this page sends next lacks the other's words too.
            stamp = stamp if entry == sent.entry else last
        if entry != before or (stored and stamp != last):
            draft.entries[sent.step], draft.stamps[sent.step] = entry, stamp
            draft.write(edit)
    if sent.begun not in ("", str(draft.begun)):
        return Kept(draft, _GONE)
    return Kept(draft, "" if entry == sent.entry else _JOINED)


def _is_overtaken(sent: Sent, draft: Draft) -> bool:
    """Requests may arrive in another order than the page sent them in."""
    last = draft.stamps.get(sent.step, Stamp())
    return last.page == sent.stamp.page and last.edits > sent.stamp.edits


def _adds_to_saved(sent: Sent, saved: Draft) -> bool:
    written = saved.saved_entries.get(sent.step, Entry().digest)
    return sent.entry.digest != written and not _is_overtaken(sent, saved)


def _entry(form: dict[str, str], run: Run, report: Report, step: int) -> Entry:
    # A box names its finding in its value. A program may send only "on", for the finding of that number.
    numbered = {f"false-alarm-{n}": finding_key(each) for n, each in findings_at(step, run, report).items()}
    boxes = {name: value for name, value in form.items() if name.startswith("false-alarm-")}
    marked = {value if " " in value else numbered.get(name, "") for name, value in boxes.items()} - {""}
    entry = Entry(note=redacted(form.get("note", ""), run.start.job), false_alarms=tuple(sorted(marked)))
    if step != WHOLE_RUN:
        return entry
    task = form.get("task", "")
    # A program may name a task by its number among the choices.
    if task.isdecimal():
        task = {str(n): each.identity for n, each in enumerate(candidates(run)[1], 1)}.get(task, "")
    lesson = redacted(form.get("lesson", ""), run.start.job)
    return replace(
        entry, verdict=form.get("verdict", ""), lesson=lesson, author=form.get("author", ""), task=task
    )
