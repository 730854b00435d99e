"""`/reviews`: what is due and what was learned. `/reviews/SLUG`: one write-up."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from loudly.render.text import one_line
from loudly.settings import SettingsError
from loudly.store.base import Store
from loudly.studies.known_answers import KnownTask, load_tasks
from loudly.studies.review import lessons, schedule
from loudly.studies.writeups import Writeup, load_all
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.web.markdown import markdown_html
from loudly.web.pages import filtered_page, page, refuse, store_of

_KINDS = {"review": "Lessons", "fit": "Fit verdicts", "compare": "Comparisons"}
_PER_PAGE = 50


class Due(NamedTuple):
    job: str
    message: str
    # One for each of its tasks that names an agent.
    commands: list[str]
    # Its latest finished run of a known-answer task.
    run: Run | None


def reviews(request: Request) -> Response:
    words, kind = request.query_params.get("q", ""), request.query_params.get("kind", "")
    if kind and kind not in _KINDS:
        refuse(request, f"The value of kind must be one of {', '.join(_KINDS)}, so it is not applied.")
        kind = ""
    asked = request.query_params.get("page", "1")
    if not asked.isdecimal() or len(asked) > 9:
        refuse(request, "The value of page must be a whole number, so this is the first.")
        asked = "1"
    writeups: list[Writeup] = []
    broken: list[Unreadable] = []
    tasks, due, fault = [], [], ""
    try:
        writeups, broken = load_all()
        tasks = load_tasks()
        due = _due(store_of(request), tasks, writeups)
    except (SettingsError, Unreadable) as error:
        fault = str(error)
    found = [each for each in lessons.search(words, writeups) if kind in ("", each.kind)]
    pages = max(1, -(-len(found) // _PER_PAGE))
    number = min(max(int(asked), 1), pages)
    shown = found[(number - 1) * _PER_PAGE : number * _PER_PAGE]
    return filtered_page(
        request,
        "reviews.html",
        jobs=len({task.job for task in tasks}),
        due=due,
        fault=fault,
        broken=broken,
        words=words,
        kind=kind,
        kinds=_KINDS,
        total=len(writeups),
        found=len(found),
        rows=[(each, _lesson_after_title(each)) for each in shown],
        number=number,
        pages=pages,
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


def _due(store: Store, tasks: list[KnownTask], writeups: list[Writeup]) -> list[Due]:
    by_job: dict[str, list[KnownTask]] = {}
    for task in tasks:
        by_job.setdefault(task.job, []).append(task)
    lapses = schedule.lapses_by_job(tasks, datetime.now(UTC), schedule.latest_runs(store, by_job), writeups)
    return [
        Due(job, why.message, _commands(by_job[job]), _reviewable(store, job, by_job[job]))
        for job, why in lapses.items()
    ]


def _reviewable(store: Store, job: str, tasks: list[KnownTask]) -> Run | None:
    ended = (run for run in schedule.recent_runs(store, job) if not run.alive)
    return next((run for run in ended if any(task.was_given(run) for task in tasks)), None)


def _commands(tasks: list[KnownTask]) -> list[str]:
    return [
        shlex.join(["loudly", "review", task.job]) + (f" --task-number {number}" if len(tasks) > 1 else "")
        for number, task in enumerate(tasks, 1)
        if task.agent
    ]


routes: list[Route] = [Route("/reviews", reviews), Route("/reviews/{slug}", writeup)]
