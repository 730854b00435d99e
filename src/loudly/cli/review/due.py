"""`loudly review --due`: the jobs whose review is missing, overdue or out of date."""

import argparse
from datetime import UTC, datetime

from loudly.cli.output import note, print_json
from loudly.cli.review.tasks import build_agent, read_writeups, tasks_of
from loudly.render.text import one_line, plural
from loudly.settings import SettingsError
from loudly.store.opening import open_store
from loudly.studies.known_answers import KnownTask
from loudly.studies.review import built_agents, schedule
from loudly.studies.writeups import Writeup, redacted


def run(args: argparse.Namespace, now: datetime | None = None) -> int:
    tasks, writeups = tasks_of(args.words), read_writeups()
    jobs = list(dict.fromkeys(task.job for task in tasks))
    now = now or datetime.now(UTC)
    built, gaps = _agents_today(tasks, writeups, args.imports or [], now)
    built_agents.remember({task.identity: built.get(task.identity) for task in tasks})
    due = schedule.lapses_by_job(tasks, now, schedule.latest_runs(open_store(), jobs), writeups, built)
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
    tasks: list[KnownTask], writeups: list[Writeup], imports: list[str], now: datetime
) -> tuple[dict[str, schedule.Built], dict[str, str]]:
    """Reviewed agents are built and not run, since a fresh clone has no runs that would show a change."""
    sharing: dict[tuple[str, str], list[KnownTask]] = {}
    for task in tasks:
        if task.agent and schedule.last_check(task, writeups):
            sharing.setdefault((task.job, task.agent), []).append(task)
    built: dict[str, schedule.Built] = {}
    gaps = {}
    for (job, _), its in sharing.items():
        try:
            agent = schedule.Built(now.timestamp(), _fingerprint(its[0], imports))
        except SettingsError as error:
            gaps[job] = one_line(redacted(str(error), job))
        else:
            built |= {task.identity: agent for task in its}
    return built, gaps


def _fingerprint(task: KnownTask, imports: list[str]) -> schedule.Fingerprint:
    from loudly.adapters.smolagents import launching
    from loudly.adapters.smolagents.describe import describe_agent

    agent = build_agent(task)
    # Set up as for a review, since the prompt lists the sandbox's imports. No generated code runs.
    launching.watch_and_confine(agent, {"job": task.job}, {"imports": imports, "unconfined": True}, task.job)
    return schedule.briefing_fingerprint(describe_agent(agent, ""), task.job)
