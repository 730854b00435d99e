"""`/reviews`: what is not saved yet, what is due and what was learned. `/reviews/SLUG`: one write-up."""

from datetime import UTC, datetime
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from loudly.render.text import one_line
from loudly.settings import SettingsError
from loudly.store.base import Store
from loudly.studies.known_answers import KnownTask, holds_answer, load_tasks
from loudly.studies.review import built_agents, lessons, schedule
from loudly.studies.review.draft import kinds_of_keys, unsaved
from loudly.studies.writeups import Writeup, load_all
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.web.markdown import markdown_html
from loudly.web.pages import one_of, page, page_number, store_of
from loudly.web.review.reviewer import Reviewer

_KINDS = {"review": "Lessons", "fit": "Fit verdicts", "compare": "Comparisons"}
_PER_PAGE = 50


class Due(NamedTuple):
    job: str
    message: str
    # One for each of its due tasks that names an agent.
    commands: list[str]
    # The latest finished run of each of its due tasks.
    runs: list[Run]


def reviews(request: Request) -> Response:
    words, kind = request.query_params.get("q", ""), one_of(request, "kind", _KINDS) or ""
    writeups: list[Writeup] = []
    broken: list[Unreadable] = []
    tasks, due, built, fault, unlisted = [], [], built_agents.recall(), "", ""
    try:
        writeups, broken = load_all()
    except SettingsError as error:
        unlisted = str(error)
    try:
        tasks = load_tasks()
        due = _due(store_of(request), tasks, writeups, built)
    except (SettingsError, Unreadable) as error:
        fault = str(error)
    found = [each for each in lessons.search(words, writeups) if kind in ("", each.kind)]
    pages = max(ceil(len(found) / _PER_PAGE), 1)
    number = min(page_number(request), pages)
    shown = found[(number - 1) * _PER_PAGE : number * _PER_PAGE]
    return page(
        request,
        "reviews.html",
        jobs=len({task.job for task in tasks}),
        due=due,
        built_at=max((each.time for each in built.values()), default=None),
        fault=fault or unlisted,
        unlisted=unlisted,
        broken=broken,
        words=words,
        kind=kind,
        kinds=_KINDS,
        total=len(writeups),
        found=len(found),
        rows=[(each, _lesson_after_title(each)) for each in shown],
        number=number,
        pages=pages,
        **_drafts(request),
    )


def writeup(request: Request) -> Response:
    # The slug is only compared with the folder's own names, and never joined to a path.
    slug, loaded = request.path_params["slug"], load_all()
    found = next((each for each in loaded.writeups if each.slug == slug), None)
    if found is None:
        causes = (str(error) for error in loaded.broken if Path(error.source).stem == slug)
        raise HTTPException(404, next(causes, "There is no such write-up."))
    run_id = found.meta.get("run")
    stored = isinstance(run_id, str) and run_id and run_id in store_of(request).matching(run_id)
    return page(
        request,
        "review_writeup.html",
        writeup=found,
        body=markdown_html(found.body),
        run_id=run_id if stored else None,
        saved=request.query_params.get("saved"),
    )


def _lesson_after_title(writeup: Writeup) -> str:
    """A review's title is usually its lesson's first line."""
    lesson = lessons.lesson_of(writeup)
    first, _, rest = lesson.partition("\n")
    return one_line(rest.strip() if first.strip() == writeup.title else lesson, 400)


def _drafts(request: Request) -> dict[str, Any]:
    reviewer = Reviewer(request)
    try:
        drafts, broken = unsaved(reviewer.drafts)
        stored = {draft.run for draft in drafts if draft.run in store_of(request).matching(draft.run)}
    except Unreadable as error:
        drafts, broken, stored = [], [error], set()
    return {
        "drafts": drafts,
        "broken_drafts": broken,
        "stored": stored,
        "reviewer": reviewer.id,
        "kinds_of_keys": kinds_of_keys,
    }


def _due(
    store: Store, tasks: list[KnownTask], writeups: list[Writeup], built: dict[str, schedule.Built]
) -> list[Due]:
    latest = schedule.latest_runs(store, (task.job for task in tasks))
    return [
        Due(
            job,
            schedule.finding_of(lapses).message,
            [lapse.command for lapse in lapses if lapse.task.agent],
            _reviewable(store, job, [lapse.task for lapse in lapses]),
        )
        for job, lapses in schedule.due_tasks(tasks, datetime.now(UTC), latest, writeups, built).items()
    ]


def _reviewable(store: Store, job: str, tasks: list[KnownTask]) -> list[Run]:
    """Only those whose answer can be checked, since the review of another would leave its task due."""
    found: dict[KnownTask, Run] = {}
    for run in schedule.recent_runs(store, job):
        if not run.alive and holds_answer(run):
            found = {task: run for task in tasks if task.was_given(run)} | found
        if len(found) == len(tasks):
            break
    return [found[task] for task in tasks if task in found]


routes: list[Route] = [Route("/reviews", reviews), Route("/reviews/{slug}", writeup)]
