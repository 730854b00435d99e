"""`loudly review --due`: the jobs whose review is missing, overdue or out of date."""

import argparse
from datetime import UTC, datetime

from loudly.cli.output import note, print_json
from loudly.cli.review.tasks import read_writeups, tasks_of
from loudly.render.text import one_line, plural
from loudly.settings import SettingsError
from loudly.store.opening import open_store
from loudly.studies.known_answers import KnownTask
from loudly.studies.review import schedule
from loudly.studies.writeups import Writeup, redacted


def run(args: argparse.Namespace, now: datetime | None = None) -> int:
    tasks, writeups = tasks_of(args.words), read_writeups()
    jobs = list(dict.fromkeys(task.job for task in tasks))
    built, gaps = _agents_today(tasks, writeups, args.imports or [])
    latest = schedule.latest_runs(open_store(), jobs)
    due = schedule.lapses_by_job(tasks, now or datetime.now(UTC), latest, writeups, built)
    for job, reason in gaps.items():
        note(f"whether the agent of `{job}` has changed: {reason}", "not checked")
    if args.format == "json":
        print_json(
            {
                "due": [{"job": job, "message": why.message, "help": why.help} for job, why in due.items()],
                "not_checked": [{"job": job, "reason": reason} for job, reason in gaps.items()],
            }
        )
    else:
        for finding in due.values():
            print(f"{finding.rule}: {finding.message}\nhelp: {finding.help}\n")
        print(f"Due for a review: {len(due)} of {plural(len(jobs), 'job')}.")
    return int(bool(due))


def _agents_today(
    tasks: list[KnownTask], writeups: list[Writeup], imports: list[str]
) -> tuple[dict[str, schedule.Fingerprint], dict[str, str]]:
    """Reviewed agents are built and not run, since a fresh clone has no runs that would show a change."""
    built, gaps = {}, {}
    for job in dict.fromkeys(task.job for task in tasks):
        review = schedule.last_review(job, writeups)
        runnable = [task for task in tasks if task.job == job and task.agent]
        if review and runnable:
            # A job's tasks may name different agents.
            task = next((each for each in runnable if each.key == review.meta.get("task")), runnable[0])
            try:
                built[job] = _fingerprint(task, imports)
            except SettingsError as error:
                gaps[job] = one_line(redacted(str(error), job))
    return built, gaps


def _fingerprint(task: KnownTask, imports: list[str]) -> schedule.Fingerprint:
    from loudly.adapters.smolagents import launching

    agent = task.build_agent()
    # Set up as for a review, since the prompt lists the sandbox's imports. No generated code runs.
    launching.guard(agent, {"job": task.job}, {"imports": imports, "unconfined": True}, task.job)
    return schedule.agent_fingerprint(agent, task.job)
