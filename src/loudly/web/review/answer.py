"""Which known-answer task a run under review is checked against, and what the check says."""

from typing import Any

from loudly.settings import SettingsError
from loudly.store.keys import digest
from loudly.studies.judging import Judgement
from loudly.studies.known_answers import KnownTask, holds_answer, load_tasks, stored_answer, tasks_given
from loudly.studies.review.draft import Draft
from loudly.studies.review.verdict import WHOLE_RUN, FalseAlarms, answer_line, suggested_verdict
from loudly.studies.writeups import redacted
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run


def candidates(run: Run, picked: str = "") -> tuple[KnownTask | None, list[KnownTask]]:
    """The task that the run was given or the reviewer picked, and those to pick from if there is doubt."""
    tasks = load_tasks()
    given = tasks_given(run, tasks)
    if len(given) == 1:
        return given[0], []
    choices = given or [task for task in tasks if task.job == run.start.job]
    return next((task for task in choices if task.identity == picked), None), choices


def judged_afresh(run: Run, draft: Draft) -> tuple[KnownTask | None, Judgement | None]:
    """Only for a POST, since it may run the user's function."""
    from loudly.adapters.loading import LoadError

    task, _ = candidates(run, draft.at(WHOLE_RUN).task)
    if task is None or not holds_answer(run):
        return task, None
    try:
        return task, task.judge(stored_answer(run))
    except LoadError as error:
        raise SettingsError(redacted(f"The answer could not be checked: {error}", task.job)) from None


def judgement_key(task: KnownTask, run: Run) -> str:
    return digest(ascii((task, run.answer)))


def answer_card(run: Run, report: Report, draft: Draft, false_alarms: FalseAlarms) -> dict[str, Any]:
    task, judgement, fault = None, None, ""
    choices: list[KnownTask] = []
    try:
        task, choices = candidates(run, draft.at(WHOLE_RUN).task)
        if task and holds_answer(run):
            asked = draft.judged.get(judgement_key(task, run))
            judgement = asked if task.function else task.judge(stored_answer(run))
    except (SettingsError, Unreadable) as error:
        fault = str(error)
    return {
        "task": task,
        "choices": choices,
        "fault": fault,
        "holds_answer": holds_answer(run),
        "judgement": judgement,
        "answer_line": judgement and answer_line(report, judgement, false_alarms),
        "suggested": judgement and suggested_verdict(report, judgement, false_alarms),
    }
