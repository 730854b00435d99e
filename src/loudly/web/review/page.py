"""`/runs/ID/review`: a step a page, and last the run as a whole. `submission.py` takes its form."""

import secrets
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from loudly.render.lessons import kind_of
from loudly.render.terminal import format_figures
from loudly.settings import SettingsError
from loudly.studies import writeups
from loudly.studies.review.draft import Draft, finding_key, kinds_of_keys
from loudly.studies.review.precedents import precedents
from loudly.studies.review.verdict import WHOLE_RUN, findings_at
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.web.pages import page, parse_number
from loudly.web.review.answer import answer_card
from loudly.web.review.reviewer import Reviewer
from loudly.web.run.page import requested_view
from loudly.web.run.step import step_html
from loudly.web.templating import url

_STEPS_EACH_SIDE = 7


def show(request: Request) -> Response:
    (run, report), reviewer = ended_run(request), Reviewer(request)
    asked = request.query_params.get("step")
    step = next(iter(run.steps), WHOLE_RUN) if asked is None else step_named(asked, run)
    if step is None:
        raise HTTPException(404, "The run has no such step.")
    draft = reviewer.named_draft(request.query_params.get("draft", ""))
    if draft is None or draft.run != run.id:
        draft = reviewer.own_draft(run)
    elif draft.saved_as:
        return RedirectResponse(url("reviews", draft.saved_as, saved="before"), 303)
    return review_page(request, run, report, reviewer, draft, step)


def review_page(
    request: Request, run: Run, report: Report, reviewer: Reviewer, draft: Draft, step: int, error: str = ""
) -> Response:
    entry, opinion = draft.at(step), draft.opinion(report)
    findings, author, earlier = findings_at(step, run, report), entry.author, {}
    # The answer's card names a fault in the settings, and the author is asked for.
    with suppress(SettingsError):
        if findings:
            earlier = precedents(writeups.load_all().writeups)
        if step == WHOLE_RUN:
            author = writeups.author(author)
    gone = draft.false_alarms.difference(map(finding_key, opinion.false_alarms))
    response = page(
        request,
        "review.html",
        422 if error else 200,
        run=run,
        report=report,
        figures=format_figures(report),
        draft=draft,
        entry=entry,
        opinion=opinion,
        is_own=draft.reviewer == reviewer.id,
        page_id=secrets.token_hex(8),
        step=step,
        content=step_html(run, report, step),
        findings=[(n, finding_key(each), each, earlier.get(kind_of(each))) for n, each in findings.items()],
        gone=gone,
        gone_kinds=kinds_of_keys(gone),
        author=author,
        error=error,
        **answer_card(run, report, draft, opinion.false_alarms),
        **_outline(run, report, step),
    )
    return reviewer.remembered(response)


def step_named(text: str, run: Run) -> int | None:
    number = parse_number(text)
    return number if number == WHOLE_RUN or number in run.steps else None


def ended_run(request: Request) -> tuple[Run, Report]:
    view = requested_view(request)
    if view.run.alive:
        raise HTTPException(409, "This run has not ended yet. Review it when it has.")
    return view.run, view.report


def _outline(run: Run, report: Report, step: int) -> dict[str, Any]:
    """Only the steps nearby, so that a page's size does not grow with the run."""
    order = [*run.steps, WHOLE_RUN]
    place = order.index(step)
    flagged = {finding.step: finding for finding in report.findings}
    flagged |= {finding.step: finding for finding in report.findings if finding.severity == "error"}
    return {
        "nearby": order[:-1][max(place - _STEPS_EACH_SIDE, 0) : place + _STEPS_EACH_SIDE + 1],
        "flagged": flagged,
        "before": order[place - 1] if place else None,
        "after": order[place + 1] if step != WHOLE_RUN else None,
        "next_flagged": next((number for number in order[place + 1 :] if number in flagged), None),
    }


routes: list[Route] = [Route("/runs/{id}/review", show)]
