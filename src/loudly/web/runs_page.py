"""The list of runs. Its filters live in the address."""

import re
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import Any, get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from loudly.render.text import figure, one_line
from loudly.rules.registry import RULES
from loudly.settings.tags import parse_tag
from loudly.store.base import EVERY_RUN, Filter, Store
from loudly.store.terms import wanted_terms
from loudly.studies.dates import moment_of
from loudly.trace.events import Outcome
from loudly.trace.report import Report
from loudly.web.pages import page, store_of
from loudly.web.templating import url

PAGE_SIZE = 50
_FILTERS = ("q", "job", "outcome", "rule", "tool", "habit", "tag", "since", "until")
_BAD_ENDS = ("stopped", "crashed", "interrupted", "gave-up")
# Counting visits each match, so it stops this far past the page.
_MOST_COUNTED = 1000
_LONGEST_SEARCH = 500


def _runs(request: Request) -> Response:
    store, asked = store_of(request), _asked(request)
    number = _page_number(asked.pop("page", "1"))
    tallies, offset = store.tallies(summed=True), (number - 1) * PAGE_SIZE
    rules = sorted({row.rule for row in tallies.findings})
    tags = list(dict.fromkeys(filter(str.strip, request.query_params.getlist("tag"))))
    wanted = replace(_filter(asked, {*rules, *RULES}), tags=tuple(map(_tag, tags)))
    reports = store.reports(wanted, PAGE_SIZE, offset)
    tasks = store.tasks([report.id for report in reports])
    is_tallied = not tags and asked.keys() <= {"job", "outcome"}
    most = None if is_tallied else offset + _MOST_COUNTED + 1
    count = store.count(wanted, most)
    is_front = reports and not asked and not tags and number == 1
    return page(
        "runs.html",
        asked=asked,
        tags=tags,
        rows=[_row(report, tasks.get(report.id, "")) for report in reports],
        count=count - (count == most),
        is_more=count == most,
        offset=offset,
        page_number=number,
        has_older=offset + PAGE_SIZE < count,
        address=partial(_address, {**asked, "tag": tags}),
        choices={
            "job": sorted(store.jobs()),
            "outcome": list(get_args(Outcome)),
            "rule": rules,
            "tool": sorted({row.tool for row in tallies.tools if row.calls or row.troubled or row.used}),
        },
        lately=_lately(store, reports[0], rules) if is_front else None,
        damaged=store.damaged(),
    )


def _address(asked: dict[str, Any], **changes: object) -> str:
    query: dict[str, Any] = {**asked, **changes}
    return url(**query)


def _asked(request: Request) -> dict[str, str]:
    asked: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name not in (*_FILTERS, "page"):
            raise HTTPException(400, f"There is no filter {name!r}. The filters are {', '.join(_FILTERS)}.")
        if name != "tag" and value.strip() and asked.setdefault(name, value) != value:
            raise HTTPException(400, f"Give {name} only once.")
    return asked


def _wrong(name: str, expected: str, value: str) -> HTTPException:
    return HTTPException(400, f"For {name}, expected {expected}, not {one_line(value, 80)!r}.")


def _page_number(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise _wrong("page", "a whole number from 1 to 999999999", text)
    return int(text)


def _filter(asked: dict[str, str], rules: set[str]) -> Filter:
    for name, known in (("outcome", get_args(Outcome)), ("rule", sorted(rules))):
        if name in asked and asked[name] not in known:
            raise _wrong(name, f"one of {', '.join(known)}", asked[name])
    if "habit" in asked and "rule" not in asked:
        raise HTTPException(400, "A habit needs its rule too.")
    words = asked.get("q", "")
    if len(words) > _LONGEST_SEARCH or (words and not wanted_terms(Filter(words=words))):
        raise _wrong("q", f"words or numbers, of at most {_LONGEST_SEARCH} characters in all", words)
    since, until = (_moment(name, asked[name]) if name in asked else None for name in ("since", "until"))
    if since is not None and until is not None and since >= until:
        raise HTTPException(400, "The time for since must be earlier than that for until.")
    named: dict[str, Any] = {name: asked.get(name) for name in ("job", "outcome", "rule", "tool", "habit")}
    return Filter(**named, since=since, until=until, words=words)


def _tag(text: str) -> tuple[str, str | None]:
    try:
        return parse_tag(text)
    except ValueError:
        raise _wrong("tag", "KEY=VALUE or KEY", text) from None


def _moment(name: str, text: str) -> float:
    if (moment := moment_of(text, end_of_day=name == "until")) is None:
        raise _wrong(name, "a date such as 2026-01-05 or 2026-01-05T14:30", text)
    return moment


def _row(report: Report, task: str) -> dict[str, Any]:
    findings = sorted(report.findings, key=lambda finding: finding.severity != "error")
    marks: dict[str, str] = {}
    for finding in findings:
        marks.setdefault(finding.rule, finding.severity)
    is_error = report.outcome in ("stopped", "crashed") or "error" in marks.values()
    is_bad_end = report.outcome in _BAD_ENDS
    return {
        "report": report,
        "task": one_line(task, 110),
        "marks": marks,
        "trouble": "error" if is_error else "warning" if marks or is_bad_end else "",
        "why": one_line(findings[0].message if findings else report.reason if is_bad_end else "", 130),
        "tokens": figure(report.tokens, estimated=report.tokens_estimated),
    }


def _lately(store: Store, newest: Report, rules: list[str]) -> dict[str, Any] | None:
    """What went wrong since the day before the newest run, which a busy job may have pushed off the page."""
    if newest.started is None:
        return None
    try:
        day = (min(date.fromtimestamp(newest.started), date.today()) - timedelta(days=1)).isoformat()
    except (ValueError, OverflowError, OSError):
        return None
    recent = replace(EVERY_RUN, since=_moment("since", day))
    kinds: list[dict[str, Any]] = [{"outcome": name} for name in _BAD_ENDS]
    signs = []
    for kind in kinds + [{"rule": name} for name in rules]:
        if count := store.count(replace(recent, **kind), _MOST_COUNTED + 1):
            shown = f"over {_MOST_COUNTED:,}" if count > _MOST_COUNTED else f"{count:,}"
            signs.append({"kind": kind, "count": shown, "address": url(since=day, **kind)})
    return {"day": day, "signs": signs}


routes = [Route("/", _runs)]
