"""`/runs/ID/review`: a step a page, and last the run as a whole. Each button posts the page's notes."""

from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from loudly.render.lessons import kind_of
from loudly.render.terminal import format_figures
from loudly.render.text import one_line
from loudly.settings import SettingsError
from loudly.studies import writeups
from loudly.studies.judging import Judgement
from loudly.studies.known_answers import KnownTask, holds_answer, load_tasks, stored_answer, tasks_given
from loudly.studies.review import lessons
from loudly.studies.review.verdict import VERDICTS, WHOLE_RUN, answer_line, findings_at, suggested_verdict
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.web.pages import page, stored_run
from loudly.web.review.draft import Draft, Drafts
from loudly.web.run.step import step_html
from loudly.web.templating import url

_STEPS_EACH_SIDE = 7
_RESTARTED = "The server was restarted, so the notes on other steps are gone. What is on this page is kept."


class _Refused(Exception):
    """The page is shown again with this message, and all that was typed."""


def show(request: Request) -> Response:
    run = _ended_run(request)
    asked = request.query_params.get("step")
    step = next(iter(run.steps), WHOLE_RUN) if asked is None else _step_named(asked, run)
    if step is None:
        raise HTTPException(404, "The run has no such step.")
    return _page(run, _drafts(request).of(run), step)


async def submit(request: Request) -> Response:
    if not request.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        raise HTTPException(415, "A review is sent as a URL-encoded form.")
    # The guard has capped its size.
    body = await request.body()
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = {name: value.replace("\r\n", "\n").strip() for name, value in fields}
    return await run_in_threadpool(_submitted, request, form)


def _submitted(request: Request, form: dict[str, str]) -> Response:
    run, drafts = _ended_run(request), _drafts(request)
    step = _step_named(form.get("step", ""), run)
    if step is None:
        raise HTTPException(400, "The form names no step of this run.")
    with drafts.lock:
        if slug := drafts.saved.get(form.get("token", "")):
            return RedirectResponse(url("reviews", slug, saved="before"), 303)
        draft = drafts.of(run)
        try:
            _keep(form, run, draft, step)
            if form.get("token") != draft.token:
                raise _Refused(_RESTARTED)
            return RedirectResponse(_act(form, run, drafts, step), 303)
        except (_Refused, SettingsError, Unreadable, OSError) as error:
            return _page(run, draft, step, str(error))


def _keep(form: dict[str, str], run: Run, draft: Draft, step: int) -> None:
    draft.notes.pop(step, None)
    if note := form.get("note"):
        draft.notes[step] = note
    here = findings_at(step, run, draft.report)
    draft.false_alarms -= set(here.values())
    draft.false_alarms |= {finding for number, finding in here.items() if f"false-alarm-{number}" in form}
    if step == WHOLE_RUN:
        draft.verdict, draft.lesson, draft.author = (form.get(n, "") for n in ("verdict", "lesson", "author"))
        if "task" in form:
            _, choices = _candidates(run, None)
            numbered = {str(number): task for number, task in enumerate(choices, 1)}
            draft.picked = numbered.get(form["task"])


def _act(form: dict[str, str], run: Run, drafts: Drafts, step: int) -> str:
    """Does what the button says, and returns the address to show next."""
    draft, button = drafts.of(run), form.get("go", str(step))
    if button == "save":
        if draft.verdict not in VERDICTS:
            raise _Refused("Choose a verdict.")
        if not draft.author:
            raise _Refused("Give your name as the author.")
        return url("reviews", drafts.save(run, *_judged_afresh(run, draft)), saved="now")
    if button == "judge":
        _judged_afresh(run, draft)
        button = str(step)
    target = _step_named(form.get("jump", "") if button == "jump" else button, run)
    if target is None:
        has = f"Its steps are {min(run.steps)} to {max(run.steps)}." if run.steps else "It has none."
        raise _Refused(f"The run has no such step. {has}")
    return url("runs", run.id, "review", step=target)


def _judged_afresh(run: Run, draft: Draft) -> tuple[KnownTask | None, Judgement | None]:
    """Only for a POST, since it may run the user's function."""
    from loudly.adapters.loading import LoadError

    task, _ = _candidates(run, draft.picked)
    if task is None or not holds_answer(run):
        return task, None
    try:
        draft.judged[task] = task.judge(stored_answer(run))
    except LoadError as error:
        raise _Refused(writeups.redacted(f"The answer could not be checked: {error}", task.job)) from None
    return task, draft.judged[task]


def _page(run: Run, draft: Draft, step: int, error: str = "") -> Response:
    report, author, earlier = draft.report, draft.author, {}
    findings = findings_at(step, run, draft.report)
    # The answer's card names a fault in the settings, and the author is asked for.
    with suppress(SettingsError):
        if findings:
            earlier = lessons.lessons_by_kind(writeups.load_all().writeups)
        if step == WHOLE_RUN:
            author = writeups.author(author)
    taught = {number: earlier[kind_of(f)] for number, f in findings.items() if kind_of(f) in earlier}
    return page(
        "review.html",
        422 if error else 200,
        run=run,
        report=report,
        figures=format_figures(report),
        draft=draft,
        step=step,
        content=step_html(run, report, step),
        findings=findings,
        taught={number: (each, one_line(lessons.lesson_of(each), 300)) for number, each in taught.items()},
        author=author,
        error=error,
        **_answer(run, draft),
        **_outline(run, draft, step),
    )


def _answer(run: Run, draft: Draft) -> dict[str, Any]:
    task, judgement, fault = None, None, ""
    choices: list[KnownTask] = []
    try:
        task, choices = _candidates(run, draft.picked)
        if task and holds_answer(run):
            judgement = draft.judged.get(task) if task.function else task.judge(stored_answer(run))
    except (SettingsError, Unreadable) as error:
        fault = str(error)
    return {
        "task": task,
        "choices": choices,
        "fault": fault,
        "holds_answer": holds_answer(run),
        "judgement": judgement,
        "answer_line": judgement and answer_line(draft.report, judgement, draft.false_alarms),
        "suggested": judgement and suggested_verdict(draft.report, judgement, draft.false_alarms),
    }


def _outline(run: Run, draft: Draft, step: int) -> dict[str, Any]:
    """Only the steps nearby, so that a page's size does not grow with the run."""
    order = [*run.steps, WHOLE_RUN]
    place = order.index(step)
    flagged = {finding.step: finding for finding in draft.report.findings}
    flagged |= {finding.step: finding for finding in draft.report.findings if finding.severity == "error"}
    return {
        "nearby": order[:-1][max(place - _STEPS_EACH_SIDE, 0) : place + _STEPS_EACH_SIDE + 1],
        "flagged": flagged,
        "before": order[place - 1] if place else None,
        "after": order[place + 1] if step != WHOLE_RUN else None,
        "next_flagged": next((number for number in order[place + 1 :] if number in flagged), None),
    }


def _candidates(run: Run, picked: KnownTask | None) -> tuple[KnownTask | None, list[KnownTask]]:
    """The task that the run was given or the reviewer picked, and those to pick from if there is doubt."""
    tasks = load_tasks()
    given = tasks_given(run, tasks)
    if len(given) == 1:
        return given[0], []
    choices = given or [task for task in tasks if task.job == run.start.job]
    return picked if picked in choices else None, choices


def _step_named(text: str, run: Run) -> int | None:
    number = int(text) if text.isdecimal() and len(text) < 10 else None
    return number if number == WHOLE_RUN or number in run.steps else None


def _ended_run(request: Request) -> Run:
    run = stored_run(request, request.path_params["id"])
    if run.alive:
        raise HTTPException(409, "This run has not ended yet. Review it when it has.")
    return run


def _drafts(request: Request) -> Drafts:
    drafts: Drafts = request.app.state.drafts
    return drafts


routes: list[Route] = [
    Route("/runs/{id}/review", show),
    Route("/runs/{id}/review", submit, methods=["POST"]),
]
