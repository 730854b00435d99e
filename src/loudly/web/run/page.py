"""`/runs/ID`: the verdict, the outline and one step. The other routes serve what that page loads later."""

import time

from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from loudly.render.evidence import evidence
from loudly.render.text import safe
from loudly.trace.runfile.reader import collector_paused
from loudly.web.pages import page, parse_number, store_of, stored_id
from loudly.web.run.view import EVIDENCE_TOKENS, RunView, Views

_LISTED_FINDINGS = 30
_views = Views()


def run_page(request: Request) -> Response:
    with collector_paused():
        return _run_page(request)


def _run_page(request: Request) -> Response:
    view = requested_view(request)
    selected = _step(request, view)
    place = 0
    if view.numbers:
        place = min(max(view.numbers.index(selected) + _move(request), 0), len(view.numbers) - 1)
        selected = view.numbers[place]
    findings = view.findings
    if request.query_params.get("findings") != "all":
        findings = findings[:_LISTED_FINDINGS]
    return page(
        request,
        "run.html",
        **view.context(),
        section="Runs",
        selected=selected,
        step=_step_html(request, view, selected),
        follows=view.run.alive and request.query_params.get("step", "") in ("", "last"),
        elapsed=_elapsed(view),
        findings=findings,
        entries=view.outline.around(selected),
        earlier=view.numbers[place - 1] if place else None,
        later=view.numbers[place + 1] if place + 1 < len(view.numbers) else None,
    )


def events_page(request: Request) -> Response:
    view = requested_view(request)
    number = _step(request, view)
    blocks = view.steps.batch_html(number, _number(request, "start"))
    return page(request, "run_events.html", section="Runs", view=view, number=number, blocks=blocks)


def whole_text(request: Request) -> Response:
    """A part of an event's block. Without an event, the task or the answer."""
    view = requested_view(request)
    try:
        of_event = "event" in request.query_params
        texts = view.steps.block(_number(request, "event")).texts if of_event else view.texts
        return _plain(texts[_number(request, "part")].text)
    except IndexError:
        raise HTTPException(404, "This run has no such text.") from None


def evidence_text(request: Request) -> Response:
    view = requested_view(request)
    return _plain(evidence(view.run, view.report, EVIDENCE_TOKENS))


def version(request: Request) -> Response:
    return _plain(requested_view(request).version)


def requested_view(request: Request) -> RunView:
    store, wanted = store_of(request), request.path_params["id"]
    # A kept run spares listing the store.
    if view := _views.kept(store, wanted):
        return view
    return _views.get(store, stored_id(store, wanted))


def _step(request: Request, view: RunView) -> int:
    if (asked := request.query_params.get("step", "")) in ("", "last"):
        return view.latest_step if asked else view.default_step
    number = _number(request, "step")
    if number != view.default_step and number not in view.numbers:
        raise HTTPException(404, f"This run has no step {number}.")
    return number


def _move(request: Request) -> int:
    """By how many steps to go on from `step`, so that many key presses take one request."""
    text = request.query_params.get("move", "0")
    if (steps := parse_number(text.removeprefix("-"))) is None:
        raise HTTPException(400, "`move` must be a whole number.")
    return -steps if text.startswith("-") else steps


def _step_html(request: Request, view: RunView, number: int) -> Markup:
    """`events` is how many of a long step's first events the reader has opened."""
    if not (asked := request.query_params.get("events")):
        return view.steps.html(number)
    return view.steps.html(number, len(view.run.events) if asked == "all" else _number(request, "events"))


def _elapsed(view: RunView) -> float | None:
    started = view.run.start.time
    return max(time.time() - started, 0) if view.run.alive and started is not None else view.report.seconds


def _number(request: Request, name: str) -> int:
    if (number := parse_number(request.query_params.get(name, ""))) is None:
        raise HTTPException(400, f"`{name}` must be a whole number.")
    return number


def _plain(text: str) -> Response:
    return PlainTextResponse(safe(text))


routes = [
    Route("/runs/{id}", run_page),
    Route("/runs/{id}/events", events_page),
    Route("/runs/{id}/text", whole_text),
    Route("/runs/{id}/evidence", evidence_text),
    Route("/runs/{id}/version", version),
]
