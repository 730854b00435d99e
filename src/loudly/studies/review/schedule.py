"""Which tasks are due for a review. The clock is an argument, and the write-ups are the only memory."""

import hashlib
import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from loudly import settings
from loudly.render.text import one_line, plural
from loudly.rules.review_lapsed import ReviewLapsed
from loudly.store.base import Filter, Store
from loudly.studies.known_answers import KnownTask
from loudly.studies.writeups import Writeup
from loudly.trace.builder import Briefing
from loudly.trace.capture import Capture
from loudly.trace.errors import Unreadable
from loudly.trace.events import ToolAdded, ToolSpec
from loudly.trace.findings import Finding
from loudly.trace.hashing import text_hash
from loudly.trace.run import Run

# How far back to look for a recorded run, past imported ones.
_RUNS_SEARCHED = 20
_TOOLS_NAMED = 5
# Write-ups hold hashes of these fields of a tool. One more would make every earlier review lapse.
_HASHED = ("name", "description", "inputs", "output_type", "output_schema", "is_agent")
# A date that was written by hand, east of UTC, may be this far ahead.
_CLOCK_SLACK = timedelta(days=1)


class Fingerprint(msgspec.Struct, frozen=True, kw_only=True):
    """What a review vouches for. None is unknown, and is never taken for a change."""

    # By name, a hash of what the model is told of the tool. Its source code is no part of that.
    tools: dict[str, str] | None = None
    prompt: str | None = None
    model: str | None = None


class Built(NamedTuple):
    """A task's agent, as it was built at a time in seconds since the epoch."""

    time: float
    fingerprint: Fingerprint


class Lapse(NamedTuple):
    task: KnownTask
    # Among its job's tasks, from 1. None for the only one.
    number: int | None
    cause: str

    @property
    def command(self) -> str:
        number = f" --task-number {self.number}" if self.number else ""
        return f"loudly review {shlex.quote(self.task.job)}{number}"


def fingerprint(run: Run) -> Fingerprint:
    """An import describes an agent in its format's own way, so only a recorded run has one."""
    if run.start.origin != "loudly":
        return Fingerprint()
    specs = [*run.start.tools, *(e.spec for e in run.events if isinstance(e, ToolAdded) and not e.agent)]
    return _fingerprint(specs, run.start.prompt_hash, run.start.model)


def briefing_fingerprint(briefing: Briefing, job: str | None = None) -> Fingerprint:
    """What `fingerprint` would give for a run of the agent that `briefing` describes."""
    capture = Capture(settings.load(job=job).privacy)
    tools = [capture.stored_spec(tool) for tool in briefing.tools]
    return _fingerprint(tools, text_hash(briefing.prompt), capture.scrub(briefing.model or ""))


def last_review(job: str, writeups: Iterable[Writeup]) -> Writeup | None:
    """`writeups` are the newest first."""
    return next((each for each in writeups if each.kind == "review" and each.job == job), None)


def last_check(task: KnownTask, writeups: Iterable[Writeup]) -> Writeup | None:
    """The newest review that checked this task's answer. One by hand, which names no run, is trusted to."""
    return last_review(task.job, (each for each in writeups if _checks(each, task)))


def recent_runs(store: Store, job: str) -> Iterator[Run]:
    """The newest first, each read only when it is asked for."""
    for report in store.reports(Filter(job=job), limit=_RUNS_SEARCHED):
        try:
            yield store.read(report.id)
        except Unreadable:
            continue


def latest_runs(store: Store, jobs: Iterable[str]) -> dict[str, Run]:
    """Each job's latest recorded run."""
    found = {}
    for job in dict.fromkeys(jobs):
        if run := next((run for run in recent_runs(store, job) if run.start.origin == "loudly"), None):
            found[job] = run
    return found


def due_tasks(
    tasks: Sequence[KnownTask],
    now: datetime,
    latest_runs: Mapping[str, Run],
    writeups: Sequence[Writeup],
    built: Mapping[str, Built] | None = None,
) -> dict[str, list[Lapse]]:
    """By job. `built` is by `KnownTask.identity`."""
    found: dict[str, list[Lapse]] = {}
    for job in dict.fromkeys(task.job for task in tasks):
        own, run = [task for task in tasks if task.job == job], latest_runs.get(job)
        has_one_agent = len({task.agent for task in own}) == 1
        for number, task in enumerate(own, 1):
            # A run of another task may be another agent's.
            own_run = run if run and (has_one_agent or task.was_given(run)) else None
            if causes := _causes(task, now, writeups, own_run, (built or {}).get(task.identity)):
                lapse = Lapse(task, number if len(own) > 1 else None, "; ".join(causes))
                found.setdefault(job, []).append(lapse)
    return found


def lapses_by_job(
    tasks: Sequence[KnownTask],
    now: datetime,
    latest_runs: Mapping[str, Run],
    writeups: Sequence[Writeup],
    built: Mapping[str, Built] | None = None,
) -> dict[str, Finding]:
    due = due_tasks(tasks, now, latest_runs, writeups, built)
    return {job: finding_of(lapses) for job, lapses in due.items()}


def finding_of(lapses: Sequence[Lapse]) -> Finding:
    """One for the due tasks of a job."""
    numbers: dict[str, list[str]] = {}
    for lapse in lapses:
        numbers.setdefault(lapse.cause, []).append(str(lapse.number))
    causes = [
        f"{cause} (task{'s' * (len(its) > 1)} {', '.join(its)})" if lapses[0].number else cause
        for cause, its in numbers.items()
    ]
    return Finding(
        rule=ReviewLapsed.name,
        severity=ReviewLapsed.severity,
        message=one_line(f"`{lapses[0].task.job}` needs a review: {'; '.join(causes)}"),
        help=one_line(f"Read one of its runs step by step: `{lapses[0].command}`."),
    )


def _checks(review: Writeup, task: KnownTask) -> bool:
    if "run" in review.meta:
        return review.meta.get("task") == task.key and "answer" in review.meta
    return bool(review.meta.get("task", task.key) == task.key)


def _causes(
    task: KnownTask, now: datetime, writeups: Sequence[Writeup], run: Run | None, built: Built | None
) -> list[str]:
    # A slip in a year must not switch the schedule off.
    if review := last_check(task, (each for each in writeups if each.date <= now + _CLOCK_SLACK)):
        return _overdue(review, task, now) + _changes_since(review, run, built)
    if early := last_check(task, writeups):
        return [f"its review is dated {early.date.date()}, in the future"]
    return [
        "no review has checked its known answer" if last_review(task.job, writeups) else "it has had none"
    ]


def _differences(before: Fingerprint, after: Fingerprint) -> list[str]:
    """Such as "its model changed from `a` to `b`"."""
    found = []
    if before.tools is not None and after.tools is not None and before.tools != after.tools:
        old, new = before.tools, after.tools
        each = [
            f"`{name}` {'is new' if name not in old else 'is gone' if name not in new else 'differs'}"
            for name in sorted(old | new)
            if old.get(name) != new.get(name)
        ]
        more = [f"{len(each) - _TOOLS_NAMED} more"] if len(each) > _TOOLS_NAMED else []
        found.append(f"its tools changed ({', '.join(each[:_TOOLS_NAMED] + more)})")
    if before.prompt and after.prompt and before.prompt != after.prompt:
        found.append("its prompt, which lists them, changed too" if found else "its prompt changed")
    if before.model and after.model and before.model != after.model:
        found.append(f"its model changed from `{before.model}` to `{after.model}`")
    return found


def _fingerprint(specs: Sequence[ToolSpec], prompt: str | None, model: str | None) -> Fingerprint:
    tools = {spec.name: _hash_of(spec) for spec in specs}
    return Fingerprint(tools=tools or None, prompt=prompt, model=model)


def _hash_of(spec: ToolSpec) -> str:
    told = {name: value for name, value in msgspec.to_builtins(spec).items() if name in _HASHED}
    return hashlib.sha256(json.dumps(told, sort_keys=True).encode()).hexdigest()[:12]


def _overdue(review: Writeup, task: KnownTask, now: datetime) -> list[str]:
    age = now - review.date
    if age <= task.period:
        return []
    ago = plural(age.days, "day") if age.days > 1 else plural(age // timedelta(hours=1), "hour")
    return [f"it is overdue (the last was {ago} ago, and one is due every {task.every})"]


def _changes_since(review: Writeup, run: Run | None, built: Built | None) -> list[str]:
    try:
        reviewed = msgspec.convert(review.meta.get("fingerprint", {}), Fingerprint)
    except msgspec.ValidationError as error:
        return [f"the `fingerprint` in {review.slug}.md cannot be read ({error})"]
    # A build or a run from before the review shows what the agent was, not what it has become.
    since = review.date.timestamp()
    found = _differences(reviewed, built.fingerprint) if built and built.time >= since else []
    if not found and run and (run.start.time or 0) >= since:
        found = _differences(reviewed, fingerprint(run))
    return [f"since the review of {review.date.date()}, {' and '.join(found)}"] if found else []
