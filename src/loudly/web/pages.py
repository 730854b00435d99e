"""What every page's route needs."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from loudly.store.base import Store
from loudly.trace.run import Run
from loudly.web.templating import html


def page(template: str, status: int = 200, **context: Any) -> HTMLResponse:
    return HTMLResponse(html(template, **context), status)


def refuse(request: Request, fault: str) -> None:
    """Notes what is wrong with a filter, for `filtered_page` to say."""
    request.state.faults = [*faults_of(request), fault]


def faults_of(request: Request) -> list[str]:
    return getattr(request.state, "faults", [])


def filtered_page(request: Request, template: str, **context: Any) -> HTMLResponse:
    """A page keeps its form when a filter is bad, so that the reader can mend it."""
    faults = faults_of(request)
    return page(template, 400 if faults else 200, filter_faults=faults, **context)


def store_of(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def stored_id(store: Store, wanted: str) -> str:
    """From an id, a prefix of it, or "last". Only an id that the store itself lists may be read."""
    ids = store.ids(newest=1) if wanted == "last" else store.matching(wanted) if wanted else []
    if len(ids) != 1:
        raise HTTPException(404, "Several runs start with this id." if ids else "There is no such run.")
    return ids[0]


def stored_run(request: Request, wanted: str) -> Run:
    store = store_of(request)
    return store.read(stored_id(store, wanted))
