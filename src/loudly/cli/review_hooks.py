"""What `check` and `show` take from the review habit. With no tasks and no write-ups, nothing is loaded."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from loudly import settings
from loudly.cli.output import note
from loudly.render.lessons import Lessons
from loudly.rules.registry import chosen
from loudly.rules.review_lapsed import ReviewLapsed
from loudly.trace.events import RunStart, ToolAdded
from loudly.trace.findings import Finding
from loudly.trace.run import Run

if TYPE_CHECKING:
    from loudly.studies.known_answers import KnownTask
    from loudly.studies.writeups import Writeup


def known_tasks() -> "list[KnownTask]":
    if not settings.reviews():
        return []
    from loudly.studies.known_answers import load_tasks

    return load_tasks()


def optional_writeups() -> "list[Writeup]":
    if not settings.reviews_folder().is_dir():
        return []
    from loudly.studies.writeups import load_all

    writeups, broken = load_all()
    # Else the folder may be there for something else altogether.
    if writeups or settings.reviews():
        for error in broken:
            note(str(error), "skipped")
    return writeups


def lessons_of(writeups: "list[Writeup]") -> Lessons:
    if not writeups:
        return {}
    from loudly.studies.review.precedents import precedents

    return precedents(writeups)


def start_and_tools(run: Run) -> Run:
    """As much of a run as describes its agent."""
    return Run([event for event in run.events if isinstance(event, RunStart | ToolAdded)], run.source)


def lapsed_jobs(
    tasks: "list[KnownTask]", writeups: "list[Writeup]", checked: list[Run], given: Mapping[str, Any]
) -> dict[str, Finding]:
    """A job's latest recorded run, among those checked and in the store, gives its agent and options."""
    if not tasks:
        return {}
    from loudly.store.opening import open_store
    from loudly.studies.review import schedule

    runs = [*schedule.latest_runs(open_store(), (task.job for task in tasks)).values(), *checked]
    runs.sort(key=lambda run: run.start.time or 0)
    latest = {run.start.job: run for run in runs if run.start.origin == "loudly"}
    found = {}
    for job, finding in schedule.lapses_by_job(tasks, datetime.now(UTC), latest, writeups).items():
        recorded = latest[job].start.options if job in latest else None
        options = settings.load(given, recorded=recorded, job=job).options
        if ReviewLapsed in chosen(replace(options, rules=())):
            is_raised = settings.covers(options.stop_on, finding.rule)
            found[job] = replace(finding, severity="error") if is_raised else finding
    return found
