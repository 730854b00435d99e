"""The runs and steps behind one number of the tool report or the trend, a page at a time."""

import heapq
from collections import Counter
from dataclasses import dataclass, replace

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from loudly.store.base import Filter, Store
from loudly.store.keys import WORKAROUNDS, habit_key, name_key
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.web.pages import page, page_number, store_of
from loudly.web.tools.amounts import Spot, added, call_spots, finding_spot, nudge_spot, spell
from loudly.web.tools.selection import Selection, selection_of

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
    "nudges": "Nudges",
}
# The other lists are of findings.
_OF_ONE_TOOL = ("calls", "failures", "nudges")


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
    wanted = Wanted(show or "findings", tool and name_key(tool), rule, habit)
    if wanted.show not in _TITLES:
        raise HTTPException(400, f"The value of show must be one of {', '.join(_TITLES)}.")
    if show in _OF_ONE_TOOL and not tool:
        raise HTTPException(400, f"{_TITLES[wanted.show]} are listed for one tool: name it with tool=.")
    number = page_number(request, _LAST_PAGE)
    offset = (number - 1) * RUNS_A_PAGE
    reports = _newest(store, _searches(store, selection, wanted), RUNS_A_PAGE + 1, offset)
    found = [(report, _spots(store, report, wanted)) for report in reports[:RUNS_A_PAGE]]
    runs = [(report, spots, added(spots)) for report, spots in found if spots]

    def turn(to: int) -> str:
        return selection.url("tools", "steps", show=show, tool=tool, rule=rule, habit=habit, page=to)

    more = len(reports) > RUNS_A_PAGE
    return page(
        request,
        "tools_steps.html",
        title=_TITLES[wanted.show],
        selection=selection,
        wanted=wanted,
        no_habit=NO_HABIT,
        undated=selection.undated_runs(store) if any(selection.weeks) else 0,
        trials_left_out=selection.trials_left_out(store),
        runs=runs,
        page_total=sum((amounts for *_, amounts in runs), Counter(runs=len(runs))),
        spell=spell,
        looked_at=len(found),
        newer=turn(number - 1) if number > 1 else None,
        older=turn(number + 1) if more and number < _LAST_PAGE else None,
        more=more,
    )


def _searches(store: Store, selection: Selection, wanted: Wanted) -> list[Filter]:
    match wanted.show:
        case "calls":
            return [replace(selection.filter, tool=wanted.tool)]
        case "failures":
            return [replace(selection.filter, failed_tool=wanted.tool)]
        case "nudges":
            return [replace(selection.filter, nudged_tool=wanted.tool)]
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


def _spots(store: Store, report: Report, wanted: Wanted) -> list[Spot]:
    if wanted.show not in _OF_ONE_TOOL:
        return [finding_spot(f) for f in report.findings if wanted.covers(*habit_key(f), f.waste)]
    if wanted.show == "nudges":
        return [nudge_spot(n) for n in report.nudges if name_key(n.finding.tool or "") == wanted.tool]
    try:
        run = store.read(report.id)
    except Unreadable as error:
        return [Spot(None, Counter(), str(error))]
    spots = call_spots(run, wanted.tool or "")
    if wanted.show == "failures":
        return [spot for spot in spots if spot.amounts["failures"]]
    return spots or [
        Spot(None, Counter(), "This run shows no call of the tool: its code or a finding names it.")
    ]
