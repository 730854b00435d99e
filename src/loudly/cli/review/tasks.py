"""Finding a known-answer task, and coming by a run of it that has been judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loudly import settings
from loudly.checking.sources import Sources
from loudly.cli.output import UsageError, note
from loudly.recorder.tagging import tagged
from loudly.render.documents import report_document
from loudly.render.text import one_line, short_id
from loudly.rules.stored_run import check_run
from loudly.studies.judging import Judgement
from loudly.studies.known_answers import KnownTask, holds_answer, load_tasks, stored_answer, tasks_given
from loudly.studies.review.verdict import FalseAlarms, answer_line, suggested_verdict
from loudly.studies.writeups import Writeup, load_all
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.trace.trials import TRIAL_TAG


@dataclass(frozen=True)
class Judged:
    task: KnownTask
    run: Run
    report: Report
    judgement: Judgement

    def line(self, false_alarms: FalseAlarms = ()) -> str:
        return one_line(f"{answer_line(self.report, self.judgement, false_alarms)}: {self.judgement.why}")

    def document(self, false_alarms: FalseAlarms = ()) -> dict[str, Any]:
        return {
            "job": self.task.job,
            "task": self.task.task,
            "judgement": suggested_verdict(self.report, self.judgement, false_alarms),
            "reason": self.judgement.why,
            "run": report_document(self.report),
        }


def tasks_of(jobs: Sequence[str]) -> list[KnownTask]:
    """With no job named, all. To have none is an error, so that a schedule in the wrong folder fails."""
    tasks = load_tasks()
    if not tasks:
        raise UsageError(
            f"{settings.project_folder()} has no known-answer task: make one with `loudly review --add RUN`"
        )
    known = list(dict.fromkeys(task.job for task in tasks))
    for job in jobs:
        if job not in known:
            hint = settings.suggestion(job, known) or f"the jobs are {', '.join(known)}"
            raise UsageError(f"`{job}` has no known-answer task: {hint}")
    return [task for task in tasks if not jobs or task.job in jobs]


def pick_task(jobs: Sequence[str], number: int | None, run: Run | None) -> KnownTask:
    tasks = tasks_of(jobs)
    if run and not number:
        tasks = tasks_given(run, tasks)
        if not tasks:
            raise UsageError(
                f'run {short_id(run.id)} had another task, "{one_line(run.start.task, 80)}": '
                "add it with --add RUN, or, if only the wording differs, name the JOB and --task-number 1"
            )
    if len(names := dict.fromkeys(task.job for task in tasks)) > 1:
        raise UsageError(f"name the job to review: {', '.join(names)}")
    if (number or 1) > len(tasks) or (len(tasks) > 1 and not number):
        listed = "; ".join(f"{n}: {one_line(task.task, 60)}" for n, task in enumerate(tasks, 1))
        raise UsageError(f"pick a task of `{tasks[0].job}` with --task-number N. {listed}")
    return tasks[(number or 1) - 1]


def ended_run(name: str, format: str | None) -> Run:
    run = Sources([name], format=format).one()
    if run.alive:
        raise UsageError(f"run {short_id(run.id)} has not ended yet")
    return run


def judge_stored(task: KnownTask, run: Run) -> Judged:
    if not holds_answer(run):
        raise UsageError(f"run {short_id(run.id)} does not hold its answer, so it cannot be checked")
    if run.answer and run.answer.marks:
        note(f"the answer is checked as it was stored: {', '.join(run.answer.marks)}", "warning")
    return Judged(task, run, check_run(run), task.judge(stored_answer(run)))


def build_agent(task: KnownTask) -> Any:
    """Runs the user's file."""
    from loudly.adapters.smolagents.loading import load_agent

    if task.agent is None:
        raise settings.SettingsError(
            f'the [[review]] of `{task.job}` names no agent: add agent = "FILE.py:NAME"'
        )
    return load_agent(task.agent, settings.project_folder())


def run_task(task: KnownTask, sandbox: Mapping[str, Any]) -> Judged:
    """Watched and confined. A crash is an error and not a wrong answer, since it says little of the agent."""
    from loudly.adapters.smolagents import launching
    from loudly.cli.progress import run_with_progress

    agent = build_agent(task)
    launching.watch_and_confine(agent, {"job": task.job}, sandbox, task.job)

    def ask() -> Any:
        with tagged({TRIAL_TAG: "review"}):
            return agent.run(task.task, return_full_result=False)

    ending = run_with_progress(agent, ask)
    if ending.report.outcome in ("crashed", "interrupted"):
        raise UsageError(f"run {short_id(ending.run.id)} {ending.report.outcome}: {ending.report.reason}")
    return Judged(task, ending.run, ending.report, task.judge(ending.answer))


def read_writeups() -> list[Writeup]:
    """The newest first. One that cannot be read is named, and counts for nothing."""
    loaded = load_all()
    for error in loaded.broken:
        note(str(error), "skipped")
    return loaded.writeups
