"""`loudly compare --jobs` and `--runs`: two sets of runs that exist."""

import argparse

from msgspec.structs import replace

from loudly.checking.sources import Sources
from loudly.cli import agent_flags, flags
from loudly.cli.compare.report import print_comparison
from loudly.cli.output import UsageError, note
from loudly.cli.reading import Reading
from loudly.render.text import plural
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.studies.compare.results import Trial, compare, trial_of
from loudly.studies.compare.tasks import Task, judge_recorded
from loudly.studies.known_answers import load_tasks
from loudly.trace.run import Run
from loudly.trace.trials import studied_job

_LIVE_ONLY = (
    *("tools", "model", "times", "budget_tokens", "budget_seconds", "max_steps", "short_prompt", "fresh"),
    *agent_flags.SANDBOX,
)
# These also concern only new runs, but scripts may rely on their being accepted.
_IGNORED = ("provider", "api_base", "api_key_env", "model_option", "tag", *agent_flags.RECORDING)


def compare_existing(args: argparse.Namespace, tasks: list[Task]) -> int:
    _check_flags(args)
    names = args.jobs or args.runs
    if names[0] == names[1]:
        raise UsageError(f"`{names[0]}` is named twice: compare two different sets of runs")
    found: list[tuple[Trial, Run]] = []
    readings = []
    for name in names:
        reading = Reading(
            Sources(_ids_of(name) if args.jobs else [name], format=args.from_format),
            flags.watch_options(args),
        )
        own = [
            (trial_of(name, run.start.task.strip(), run, report, None), _ends_of(run))
            for run, report in reading
            if report.outcome != "running"
        ]
        if reading.unreadable and not own:
            return 2
        if not own:
            raise UsageError(f"`{name}` holds no finished run")
        found += own
        readings.append(reading)
    _check_overlap(*({trial.run_id for trial, _ in found if trial.arm == name} for name in names))
    jobs = [args.job] if args.job else list(dict.fromkeys(_job_of(run) for _, run in found))
    both, second = readings
    both.unreadable += second.unreadable
    both.skipped += second.skipped
    print_comparison(compare(_judged(found, tasks, jobs)), jobs[0] if len(jobs) == 1 else None, args, both)
    return 2 if both.unreadable else 0


def _check_flags(args: argparse.Namespace) -> None:
    def flag(name: str) -> str:
        return ("--no-" if getattr(args, name) is False else "--") + name.replace("_", "-")

    if needless := [*args.arms, *(flag(name) for name in _LIVE_ONLY if getattr(args, name))]:
        raise UsageError(f"--jobs and --runs make no trial: leave out {', '.join(needless)}")
    if ignored := [*map(flag, flags.stated(args, _IGNORED)), *(["--yes"] if args.yes else [])]:
        note(f"--jobs and --runs make no trial, so they ignore {', '.join(ignored)}", "warning")


def _judged(found: list[tuple[Trial, Run]], tasks: list[Task], jobs: list[str]) -> list[Trial]:
    """By the given tasks, else by the [[review]] tables of the jobs, those of a run's own job first."""
    known = {task.text: task for task in tasks}
    by_job: dict[str, dict[str, Task]] = {}
    for each in [] if tasks else load_tasks():
        if each.job in jobs:
            task = Task(each.task.strip(), each)
            known[task.text] = by_job.setdefault(each.job, {})[task.text] = task
    if known and not any(trial.task in known for trial, _ in found):
        note("no run has the very text of a task with a known answer, so none is judged")
    trials = []
    for trial, run in found:
        own = by_job.get(_job_of(run), {})
        trials.append(replace(trial, right=judge_recorded(run, own if trial.task in own else known)))
    return trials


def _ends_of(run: Run) -> Run:
    """As much of a run as it takes to judge it."""
    return Run([event for event in (run.start, run.answer, run.end) if event], run.source)


def _job_of(run: Run) -> str:
    """A trial belongs to the job that its experiment studied."""
    return studied_job(run.start.job) or run.start.job


def _check_overlap(first: set[str], second: set[str]) -> None:
    if first == second:
        raise UsageError("both sets hold the very same runs: compare two different sets of runs")
    if shared := first & second:
        note(f"the sets share {plural(len(shared), 'run')}, which makes them look more alike", "warning")


def _ids_of(job: str) -> list[str]:
    if ids := [report.id for report in open_store().reports(Filter(job=job))]:
        return ids[::-1]
    raise UsageError(f"there is no run of the job `{job}`: `loudly list` shows each run's job")
