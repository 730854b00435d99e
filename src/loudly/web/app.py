"""The viewer and the receiver as an ASGI application. Each page's module brings its own routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from loudly.receiver import wire
from loudly.receiver.endpoint import Receiver
from loudly.settings import SettingsError
from loudly.store.base import Store
from loudly.store.drafts import Drafts
from loudly.trace.errors import Unreadable
from loudly.web import diff_page, reviews_page, runs_page
from loudly.web.access import Access
from loudly.web.guard import Guard
from loudly.web.health import HEALTH_PATH, Health
from loudly.web.pages import page, store_of
from loudly.web.review import page as review_page
from loudly.web.review import submission
from loudly.web.run import page as run_page
from loudly.web.templating import STATIC
from loudly.web.tools import page as tools_page
from loudly.web.tools import trends as trends_page

_PAGES = (runs_page, run_page, tools_page, trends_page, reviews_page, review_page, submission, diff_page)


class _Guarded(Starlette):
    def build_middleware_stack(self) -> ASGIApp:
        # Ordinary middleware never sees the response to a crash.
        return Guard(super().build_middleware_stack(), self.state.access)


def create_app(store: Store, access: Access | None = None, drafts: Drafts | None = None) -> Starlette:
    """Without `access` it is for loopback, with no tokens. The receiver works for the app's lifespan."""
    receiver = Receiver(store)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        receiver.start()
        try:
            yield
        finally:
            await asyncio.to_thread(receiver.stop)

    health = Route(HEALTH_PATH, Health(store).answer)
    static = Mount("/static", StaticFiles(directory=STATIC))
    app = _Guarded(
        routes=[*receiver.routes, health, *(route for module in _PAGES for route in module.routes), static],
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((HTTPException, Unreadable, SettingsError, Exception), _error_page),
    )
    app.state.store = store
    app.state.drafts = drafts or store.drafts
    app.state.access = access or Access()
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if request.scope["path"] == wire.PATH and request.method != "GET" and isinstance(error, HTTPException):
        return wire.refused_early(request.headers, HTTPException(405, "Send spans with POST.", error.headers))
    if isinstance(error, HTTPException):
        title = HTTPStatus(error.status_code).phrase
        text = (
            f"Nothing answers this request for {request.scope['path']}"
            if error.detail == title
            else error.detail
        )
        response = page(request, "error.html", error.status_code, title=title.capitalize(), text=text)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, Unreadable) and error.source == store_of(request).location:
        return page(request, "error.html", 503, title="The store cannot be used", text=str(error))
    if isinstance(error, Unreadable):
        return page(request, "error.html", 422, title="This cannot be read", text=str(error))
    if isinstance(error, SettingsError):
        return page(request, "error.html", 500, title="The settings need mending", text=str(error))
    text = "The details are in the terminal where `loudly serve` runs."
    return page(request, "error.html", 500, title="loudly failed to make this page", text=text)
