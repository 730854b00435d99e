"""Two runs side by side, and the form that picks them."""

from collections import Counter
from itertools import groupby
from math import ceil
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from loudly.render.text import one_line
from loudly.rules.stored_run import check_run
from loudly.store.base import Filter, Store
from loudly.store.words import LONGEST_SEARCH
from loudly.studies.diff.changes import shown_fields
from loudly.studies.diff.side_by_side import Data, TooLong, diff_runs
from loudly.trace.run import Run
from loudly.web.diff_lines import lines_of
from loudly.web.pages import page, parse_number, search_words, store_of, stored_run

_OFFERED = 30
_TASK_WIDTH = 140
_BLOCKS_A_PAGE = 30


def diff(request: Request) -> HTMLResponse:
    asked = {side: request.query_params.get(side, "").strip() for side in "ab"}
    runs: dict[str, Run] = {}
    problems = []
    for side, wanted in asked.items():
        try:
            if wanted:
                runs[side] = stored_run(request, wanted)
        except HTTPException as error:
            problems.append(f"Run {side.upper()}: {error.detail}")
    status = 404 if problems else 200
    if len(runs) == 2:
        try:
            data = diff_runs(runs["a"], check_run(runs["a"]), runs["b"], check_run(runs["b"]))
        except TooLong as error:
            problems, status = [str(error)], 422
        else:
            return _comparison(request, data)
    offer = _offer(store_of(request), runs, search_words(request))
    return page(request, "diff_pick.html", status, asked=asked, problems=problems, **offer)


def _offer(store: Store, runs: dict[str, Run], words: str) -> dict[str, Any]:
    """A search covers every job. Without one: the chosen run's job, unless that has no other run."""
    side, chosen = next(iter(runs.items()), ("", None))
    offered = []
    for job in (chosen.start.job, None) if chosen and not words else (None,):
        latest = store.reports(Filter(job=job, words=words[:LONGEST_SEARCH]), limit=_OFFERED + 2)
        if offered := [report for report in latest if not chosen or report.id != chosen.id]:
            break
    tasks = store.tasks([report.id for report in offered])
    return {
        "offered": [
            (report, one_line(tasks.get(report.id, ""), _TASK_WIDTH)) for report in offered[:_OFFERED]
        ],
        "has_more": len(offered) > _OFFERED,
        "job": job,
        "words": words,
        "longest_search": LONGEST_SEARCH,
        "chosen": chosen,
        "kept": {side: chosen.id} if chosen else {},
        "missing": "b" if side == "a" else "a",
    }


def _comparison(request: Request, data: Data) -> HTMLResponse:
    steps, at = data["steps"], data["acts_part_at"]
    # What comes before the first differing action is one fold, so that action is on the first page.
    reworded = steps[:at] if at and any(row["wording_only"] for row in steps[:at]) else []
    blocks: list[list[Data]] = []
    for state, group in groupby(steps[len(reworded) :], key=lambda row: row["state"]):
        rows = list(group)
        blocks += [rows] if state in ("same", "unknown") else [[row] for row in rows]
    first = data["parts_at"] if at is None else at
    pages = max(ceil(len(blocks) / _BLOCKS_A_PAGE), 1)
    # A page is no filter here: whatever the address holds leads to the nearest one.
    number = min(parse_number(request.query_params.get("page", "")) or 1, pages)
    return page(
        request,
        "diff.html",
        diff=data,
        parting=None if first is None else steps[first],
        reworded=reworded,
        counts=Counter(row["state"] for row in data["steps"]),
        blocks=blocks[(number - 1) * _BLOCKS_A_PAGE : number * _BLOCKS_A_PAGE],
        number=number,
        pages=pages,
        lines_of=lines_of,
        shown_fields=shown_fields,
    )


routes = [Route("/diff", diff)]
