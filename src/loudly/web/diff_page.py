"""Two runs side by side, and the form that picks them."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, zip_longest
from math import ceil
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from loudly.render.text import code_lines
from loudly.rules.checker import check_run
from loudly.store.base import Filter, Store
from loudly.studies.diff.side_by_side import Data, TooLong, diff_runs
from loudly.trace.run import Run
from loudly.web.pages import page, store_of, stored_run

_OFFERED = 15
_BLOCKS_A_PAGE = 30
_MAX_LINES = 60
_MAX_WIDTH = 500
# Equal lines kept beside a change, and equal characters kept before one in a long line.
_CONTEXT, _LEAD = 2, 80


class Line(NamedTuple):
    # "same", "changed", or "gap" with a note in `a`.
    state: str
    # Each side is the text before, in and after what differs.
    a: tuple[str, str, str] | None
    b: tuple[str, str, str] | None = None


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
            return _comparison(data, request.query_params.get("page", ""))
    offer = _offer(store_of(request), runs)
    return page("diff_pick.html", status, asked=asked, problems=problems, **offer)


def _offer(store: Store, runs: dict[str, Run]) -> dict[str, Any]:
    """The latest runs of the chosen run's job, or of any job where it has no other."""
    side, chosen = next(iter(runs.items()), ("", None))
    offered = []
    for job in (chosen.start.job, None) if chosen else (None,):
        latest = store.reports(Filter(job=job), limit=_OFFERED + 1)
        if offered := [report for report in latest if not chosen or report.id != chosen.id]:
            break
    kept = {side: chosen.id} if chosen else {}
    return {"offered": offered[:_OFFERED], "job": job, "kept": kept, "missing": "b" if side == "a" else "a"}


def _comparison(data: Data, asked_page: str) -> HTMLResponse:
    blocks: list[list[Data]] = []
    for state, group in groupby(data["steps"], key=lambda row: row["state"]):
        rows = list(group)
        blocks += [rows] if state in ("same", "unknown") else [[row] for row in rows]
    parting = None if data["parts_at"] is None else data["steps"][data["parts_at"]]
    at = next((index for index, block in enumerate(blocks) if block[0] is parting), 0)
    pages = max(ceil(len(blocks) / _BLOCKS_A_PAGE), 1)
    number = min(max(int(asked_page), 1), pages) if asked_page.isdecimal() and len(asked_page) < 10 else 1
    return page(
        "diff.html",
        diff=data,
        parting=parting,
        parting_page=at // _BLOCKS_A_PAGE + 1,
        counts=Counter(row["state"] for row in data["steps"]),
        blocks=blocks[(number - 1) * _BLOCKS_A_PAGE : number * _BLOCKS_A_PAGE],
        number=number,
        pages=pages,
        lines_of=lines_of,
    )


def lines_of(field: Data) -> list[Line]:
    """A field's two texts as pairs of lines, of a bounded size."""
    if field["lines"] is not None:
        lines = list(_paired(field["lines"]))
    else:
        old, new = (code_lines(field[side]) if field[side] else [] for side in "ab")
        lines = [Line("same", _plain(a), _plain(b)) for a, b in zip_longest(old, new)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [_gap("The rest is left out: the run's own page has it")]
    return lines


def _paired(lines: list[Data]) -> Iterator[Line]:
    for same, group in groupby(lines, key=lambda line: line["op"] == " "):
        stretch = list(group)
        if same:
            kept = [Line("same", _plain(line["text"]), _plain(line["text"])) for line in stretch]
            if (hidden := len(kept) - 2 * _CONTEXT) > 1:
                kept[_CONTEXT:-_CONTEXT] = [_gap(f"{hidden:,} equal lines")]
            yield from kept
        else:
            old, new = ([line["text"] for line in stretch if line["op"] == op] for op in "-+")
            yield from (_changed(a, b) for a, b in zip_longest(old, new))


def _changed(a: str | None, b: str | None) -> Line:
    if a is None or b is None:
        return Line("changed", _plain(a), _plain(b))
    start = _shared_start(a, b)
    end = _shared_start(a[start:][::-1], b[start:][::-1])
    if 3 * (start + end) < min(len(a), len(b)) or not (a and b):
        # In lines with little in common, all would be marked.
        return Line("changed", _plain(a), _plain(b))
    lead = a[:start] if start <= 2 * _LEAD else "…" + a[start - _LEAD : start]
    tail = _cut(a[len(a) - end :], 2 * _LEAD)
    return Line("changed", *((lead, _cut(text[start : len(text) - end]), tail) for text in (a, b)))


def _shared_start(a: str, b: str) -> int:
    shorter = min(len(a), len(b))
    return next((index for index in range(shorter) if a[index] != b[index]), shorter)


def _plain(text: str | None) -> tuple[str, str, str] | None:
    return None if text is None else (_cut(text), "", "")


def _gap(note: str) -> Line:
    return Line("gap", _plain(note))


def _cut(text: str, width: int = _MAX_WIDTH) -> str:
    return text if len(text) <= width else text[:width] + "…"


routes = [Route("/diff", diff)]
