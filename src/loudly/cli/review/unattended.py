"""`loudly review --run`: every task is run and checked. Nobody reads the traces, so no review is written."""

import argparse
from typing import Any

from loudly.cli import agent_flags
from loudly.cli.output import UsageError, complain, print_json, use_color
from loudly.cli.review.tasks import Judged, read_writeups, run_task, tasks_of
from loudly.render.lessons import Lessons, kind_of
from loudly.render.terminal import format_finding
from loudly.render.text import one_line, plural, short_id
from loudly.sandbox.errors import SandboxUnavailable
from loudly.settings import SettingsError
from loudly.studies.known_answers import KnownTask
from loudly.studies.review.precedents import new_findings, precedents
from loudly.studies.review.schedule import last_review
from loudly.studies.writeups import Writeup, redacted
from loudly.trace.findings import Finding


def run(args: argparse.Namespace) -> int:
    tasks, writeups = tasks_of(args.words), read_writeups()
    results, crashes, earlier = [], [], precedents(writeups)
    for task in tasks:
        try:
            judged = run_task(task, agent_flags.sandbox_options(args))
        except Exception as error:
            crashes.append(_crash(task, error))
            continue
        new = new_findings(judged.report, _baseline(task, writeups))
        results.append(judged.document() | {"new_findings": sorted(set(map(kind_of, new)))})
        if args.format == "text":
            _print_result(judged, new, earlier)
    wrong = sum(result["judgement"] == "wrong" for result in results)
    changed = sum(bool(result["new_findings"]) for result in results)
    if args.format == "json":
        print_json({"tasks": results, "crashed": crashes})
    else:
        counts = f"{wrong} wrong, {changed} with a new kind of finding, {len(crashes)} crashed"
        print(f"{plural(len(tasks), 'task')}: {counts}. This does not count as a review.")
    return 2 if crashes else int(bool(wrong or changed))


def _baseline(task: KnownTask, writeups: list[Writeup]) -> Writeup | None:
    """The task's own last review, since the job's other tasks meet other findings. Else the job's."""
    own = [each for each in writeups if each.meta.get("task") == task.key]
    return last_review(task.job, own) or last_review(task.job, writeups)


def _crash(task: KnownTask, error: Exception) -> dict[str, Any]:
    cause = (
        ""
        if isinstance(error, UsageError | SettingsError | SandboxUnavailable)
        else f"{type(error).__name__}: "
    )
    reason = redacted(f"{cause}{error}", task.job)
    complain(f"{task.job}: {reason}")
    return {"job": task.job, "task": task.task, "reason": reason}


def _print_result(judged: Judged, new: list[Finding], earlier: Lessons) -> None:
    print(one_line(f"{judged.task.job}, run {short_id(judged.run.id)}: {judged.line()}"))
    for finding in new:
        print(
            f"\nnot yet reviewed: {format_finding(finding, judged.run, color=use_color(), lessons=earlier)}"
        )
    print(flush=True)
