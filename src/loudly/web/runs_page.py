"""The list of runs. Its filters live in the address."""

import re
import time
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from loudly.render.terminal import trouble
from loudly.render.text import figure, one_line
from loudly.rules.registry import RULES
from loudly.settings.tags import parse_tag
from loudly.store.base import EVERY_RUN, Filter, Store, count_undated
from loudly.store.words import LONGEST_SEARCH
from loudly.studies.dates import moment_of, seconds_of
from loudly.trace.events import Outcome
from loudly.trace.report import Report
from loudly.web.pages import (
    faults_of,
    page,
    page_number,
    refuse,
    refuse_value,
    search_words,
    store_of,
    stored_id,
)
from loudly.web.templating import url

PAGE_SIZE = 50
_FILTERS = ("q", "job", "outcome", "rule", "tool", "habit", "since", "until")
_BAD_ENDS = ("stopped", "crashed", "interrupted", "gave-up")
# Counting visits each match, so it stops this far past the page.
_MOST_COUNTED = 1000


def _runs(request: Request) -> Response:
    store, asked = store_of(request), _asked(request)
    asked.pop("page", None)
    number, tallies = page_number(request), store.tallies(summed=True)
    rules = sorted({row.rule for row in tallies.findings})
    tags = list(dict.fromkeys(filter(str.strip, request.query_params.getlist("tag"))))
    wanted = replace(_filter(request, asked, {*rules, *RULES}), tags=_tags(request, tags))
    # Runs that meet only the good filters would pass for an answer.
    found = {} if faults_of(request) else _found(store, wanted, number, rules)
    return page(
        request,
        "runs.html",
        asked=asked,
        tags=tags,
        longest_search=LONGEST_SEARCH,
        days={name for name in ("since", "until") if _fits_a_date_field(asked.get(name, ""))},
        address=partial(_address, {**asked, "tag": tags}),
        choices={
            "job": sorted(store.jobs()),
            "outcome": list(get_args(Outcome)),
            "rule": rules,
            "tool": sorted({row.tool for row in tallies.tools if row.calls or row.troubled or row.used}),
        },
        damaged=store.damaged(),
        **found,
    )


def _found(store: Store, wanted: Filter, number: int, rules: list[str]) -> dict[str, Any]:
    offset = (number - 1) * PAGE_SIZE
    reports = store.reports(wanted, PAGE_SIZE, offset)
    tasks = store.tasks([report.id for report in reports])
    is_tallied = replace(wanted, job=None, outcome=None) == EVERY_RUN
    most = None if is_tallied else offset + _MOST_COUNTED + 1
    count, undated = store.count(wanted, most), count_undated(store, wanted, _MOST_COUNTED + 1)
    is_front = reports and wanted == EVERY_RUN and number == 1
    return {
        "rows": [_row(report, tasks.get(report.id, "")) for report in reports],
        "count": count - (count == most),
        "is_more": count == most,
        "undated": min(undated, _MOST_COUNTED),
        "is_more_undated": undated > _MOST_COUNTED,
        "offset": offset,
        "page_number": number,
        "has_older": offset + PAGE_SIZE < count,
        "recent_trouble": _recent_trouble(store, reports[0], rules) if is_front else None,
    }


def _last_run(request: Request) -> Response:
    """Leads to the run's own address, so that the page stays on it when another run starts."""
    rest = filter(None, request.path_params.get("rest", "").split("/"))
    address, query = url("runs", stored_id(store_of(request), "last"), *rest), request.url.query
    return RedirectResponse(f"{address}?{query}" if query else address)


def _address(asked: dict[str, Any], **changes: object) -> str:
    query: dict[str, Any] = {**asked, **changes}
    return url(**query)


def _asked(request: Request) -> dict[str, str]:
    """Other parameters are passed over: mail and chat programs add their own to a link."""
    asked: dict[str, str] = {}
    for name in (*_FILTERS, "page"):
        if values := list(dict.fromkeys(filter(str.strip, request.query_params.getlist(name)))):
            asked[name] = values[0]
        if len(values) > 1:
            refuse(request, f"Give {name} only once.")
    return asked


def _filter(request: Request, asked: dict[str, str], rules: set[str]) -> Filter:
    for name, known in (("outcome", get_args(Outcome)), ("rule", sorted(rules))):
        if name in asked and asked[name] not in known:
            refuse_value(request, name, f"one of {', '.join(known)}", asked[name])
    if "habit" in asked and "rule" not in asked:
        refuse(request, "A habit needs its rule too.")
    since, until = (_moment(request, name, asked.get(name)) for name in ("since", "until"))
    if since is not None and until is not None and since >= until:
        refuse(request, "The time for since must be earlier than that for until.")
    named: dict[str, Any] = {name: asked.get(name) for name in ("job", "outcome", "rule", "tool", "habit")}
    return Filter(**named, since=since, until=until, words=search_words(request))


def _tags(request: Request, texts: list[str]) -> tuple[tuple[str, str | None], ...]:
    tags = []
    for text in texts:
        try:
            tags.append(parse_tag(text))
        except ValueError:
            refuse_value(request, "tag", "KEY=VALUE or KEY", text)
    return tuple(tags)


def _moment(request: Request, name: str, text: str | None) -> float | None:
    if text is None:
        return None
    if (age := seconds_of(text)) is not None:
        return time.time() - age
    if (moment := moment_of(text, end_of_day=name == "until")) is None:
        refuse_value(
            request, name, "a date such as 2026-01-05 or 2026-01-05T14:30, or an age such as 7d", text
        )
    return moment


def _fits_a_date_field(text: str) -> bool:
    """A browser empties such a field of anything else."""
    return not text or (bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text)) and moment_of(text) is not None)


def _row(report: Report, task: str) -> dict[str, Any]:
    findings = report.findings
    marks: dict[str, str] = {}
    for finding in findings:
        marks.setdefault(finding.rule, finding.severity)
    reason = report.reason if report.outcome in _BAD_ENDS else ""
    return {
        "report": report,
        "task": one_line(task, 110),
        "marks": marks,
        "trouble": trouble(report) or "",
        "why": one_line(findings[0].message if findings else reason, 130),
        "tokens": figure(report.tokens, estimated=report.tokens_estimated),
    }


def _recent_trouble(store: Store, newest: Report, rules: list[str]) -> dict[str, Any] | None:
    """What went wrong since the day before the newest run, which a busy job may have pushed off the page."""
    if newest.started is None:
        return None
    try:
        day = (min(date.fromtimestamp(newest.started), date.today()) - timedelta(days=1)).isoformat()
    except (ValueError, OverflowError, OSError):
        return None
    recent = replace(EVERY_RUN, since=moment_of(day))
    kinds: list[dict[str, Any]] = [{"outcome": name} for name in _BAD_ENDS]
    signs = []
    for kind in kinds + [{"rule": name} for name in rules]:
        if count := store.count(replace(recent, **kind), _MOST_COUNTED + 1):
            shown = f"over {_MOST_COUNTED:,}" if count > _MOST_COUNTED else f"{count:,}"
            signs.append({"kind": kind, "count": shown, "address": url(since=day, **kind)})
    return {"day": day, "signs": signs}


routes = [Route("/", _runs), Route("/runs/last", _last_run), Route("/runs/last/{rest:path}", _last_run)]
