"""The runs and steps behind one number of the tool report or the trend, a page at a time."""

import heapq
from dataclasses import dataclass, replace
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from loudly.render.text import plural
from loudly.store.base import Filter, Store
from loudly.store.keys import WORKAROUNDS, habit_key
from loudly.trace.errors import Unreadable
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.web.pages import filtered_page, store_of
from loudly.web.tools.selection import Selection, selection_of, whole_number

# In an address: findings that have no habit, and the findings of any workaround's rule.
NO_HABIT, ANY_WORKAROUND = "-", "workarounds"
RUNS_A_PAGE = 25
_LAST_PAGE = 400
# Past this many habits, one search a rule is cheaper, though it also finds runs that are then left out.
_MOST_SEARCHES = 40
_TITLES = {
    "findings": "Findings",
    "calls": "Calls",
    "failures": "Failed calls",
    "hidden_failures": "Hidden failures",
    "refetches": "Refetches",
    "tokens": "Wasted tokens",
}


class Spot(NamedTuple):
    step: int | None
    text: str
    finding: Finding | None = None


@dataclass(frozen=True)
class Wanted:
    show: str
    tool: str | None
    rule: str | None
    habit: str | None

    def covers(self, rule: str, tool: str, habit: str, waste: object) -> bool:
        return (
            (rule in WORKAROUNDS if self.rule == ANY_WORKAROUND else self.rule in (None, rule))
            and self.tool in (None, tool)
            and self.habit in (None, habit or NO_HABIT)
            and (self.show == "findings" or bool(getattr(waste, self.show, None)))
        )


def steps_page(request: Request) -> HTMLResponse:
    store, selection = store_of(request), selection_of(request)
    show, tool, rule, habit = (request.query_params.get(k) or None for k in ("show", "tool", "rule", "habit"))
    wanted = Wanted(show or "findings", tool, rule, habit)
    if wanted.show not in _TITLES:
        raise HTTPException(400, f"The value of show must be one of {', '.join(_TITLES)}.")
    of_calls = show in ("calls", "failures")
    if of_calls and not tool:
        raise HTTPException(400, "Calls are listed for one tool: name it with tool=.")
    number = whole_number(request, "page", _LAST_PAGE) or 1
    filters = [replace(selection.filter, tool=tool)] if of_calls else _searches(store, selection, wanted)
    offset = (number - 1) * RUNS_A_PAGE
    reports = _newest(store, filters, RUNS_A_PAGE + 1, offset)
    found = [
        (report, _calls(store, report, wanted) if of_calls else _findings(report, wanted))
        for report in reports[:RUNS_A_PAGE]
    ]

    def turn(to: int) -> str:
        return selection.url("tools", "steps", show=show, tool=tool, rule=rule, habit=habit, page=to)

    more = len(reports) > RUNS_A_PAGE
    return filtered_page(
        request,
        "tools_steps.html",
        title=_TITLES[wanted.show],
        selection=selection,
        wanted=wanted,
        no_habit=NO_HABIT,
        undated=store.runs_by_week(selection.job).get("", 0) if any(selection.weeks) else 0,
        runs=[(report, spots) for report, spots in found if spots],
        looked_at=len(found),
        newer=turn(number - 1) if number > 1 else None,
        older=turn(number + 1) if more and number < _LAST_PAGE else None,
        more=more,
    )


def _searches(store: Store, selection: Selection, wanted: Wanted) -> list[Filter]:
    if wanted.tool and wanted.habit and wanted.rule not in (None, ANY_WORKAROUND):
        habit = "" if wanted.habit == NO_HABIT else wanted.habit
        return [replace(selection.filter, rule=wanted.rule, tool=wanted.tool, habit=habit)]
    if wanted.rule and not (wanted.tool or wanted.habit):
        rules = WORKAROUNDS if wanted.rule == ANY_WORKAROUND else (wanted.rule,)
        return [replace(selection.filter, rule=rule) for rule in rules]
    rows = selection.totals(store).findings
    keys = sorted({(r.rule, r.tool, r.habit) for r in rows if wanted.covers(r.rule, r.tool, r.habit, r)})
    if (wanted.tool or wanted.habit) and len(keys) <= _MOST_SEARCHES:
        return [replace(selection.filter, rule=rule, tool=tool, habit=habit) for rule, tool, habit in keys]
    return [
        replace(selection.filter, rule=rule, tool=wanted.tool) for rule in sorted({key[0] for key in keys})
    ]


def _newest(store: Store, filters: list[Filter], limit: int, offset: int) -> list[Report]:
    """Of the runs that meet any of the filters."""
    if len(filters) == 1:
        return store.reports(filters[0], limit, offset)
    found = (store.reports(each, offset + limit) for each in filters)
    merged = heapq.merge(*found, key=lambda report: -(report.started or 0))
    return list({report.id: report for report in merged}.values())[offset : offset + limit]


def _findings(report: Report, wanted: Wanted) -> list[Spot]:
    return [Spot(f.step, f.message, f) for f in report.findings if wanted.covers(*habit_key(f), f.waste)]


def _calls(store: Store, report: Report, wanted: Wanted) -> list[Spot]:
    try:
        calls = [call for call in store.read(report.id).calls if call.start.tool == wanted.tool]
    except Unreadable as error:
        return [Spot(None, str(error))]
    if not calls and wanted.show == "calls":
        return [Spot(None, "This run does not show its calls of the tool.")]
    steps: dict[int | None, list[bool]] = {}
    for call in calls:
        steps.setdefault(call.start.step, []).append(call.result is not None and not call.result.ok)
    return [
        Spot(step, plural(len(failed), "call") + (f", {sum(failed):,} failed" if any(failed) else ""))
        for step, failed in steps.items()
        if any(failed) or wanted.show == "calls"
    ]
