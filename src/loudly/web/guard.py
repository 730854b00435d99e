"""Stands before every route. Any site that the user visits can send requests to a port on loopback."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loudly.receiver import wire
from loudly.web.access import Access, Role
from loudly.web.health import HEALTH_PATH

MAX_BODY_BYTES = 2**20
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # Under `no-referrer`, a browser would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    # A deleted run should not live on in a browser's cache.
    "Cache-Control": "no-store",
}
_TOO_LARGE = f"A request may hold at most {MAX_BODY_BYTES:,} bytes."


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            self._admit(scope)
            # The receiver has a cap of its own, and refuses before it reads when it is overloaded.
            waiting = [] if scope["path"] == wire.PATH else [await _whole_body(scope, receive)]
        except HTTPException as refusal:
            return await _refused(scope, refusal)(scope, receive, send_guarded)

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, replay, send_guarded)

    def _admit(self, scope: Scope) -> None:
        headers, writes = Headers(scope=scope), scope["method"] not in ("GET", "HEAD")
        if scope["path"] == HEALTH_PATH and not writes:
            return
        role: Role = "send" if scope["path"] == wire.PATH else "read"
        # A browser adds a remembered password to another site's requests too.
        if writes and _cross_site(headers, proxied=self._access.has_token(role)):
            raise HTTPException(403, "Only loudly's own pages may change anything here.")
        self._access.admit(role, headers)


def _refused(scope: Scope, refusal: HTTPException) -> Response:
    if scope["path"] != wire.PATH or scope["method"] != "POST":
        return PlainTextResponse(refusal.detail, refusal.status_code, refusal.headers)
    return wire.refused_early(Headers(scope=scope), refusal)


def _cross_site(headers: Headers, *, proxied: bool) -> bool:
    """A program sends neither header, and a browser at least one."""
    relation, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if relation not in (None, "same-origin", "none"):
        return True
    # A proxy may end TLS and rewrite Host, but the browser knows where its page came from.
    if origin is None or (proxied and relation == "same-origin"):
        return False
    schemes = ("http", "https") if proxied else ("http",)
    return origin.lower() not in (f"{scheme}://{headers.get('host', '')}".lower() for scheme in schemes)


async def _whole_body(scope: Scope, receive: Receive) -> Message:
    length = Headers(scope=scope).get("content-length", "")
    if length.isdecimal() and float(length) > MAX_BODY_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    raise HTTPException(400, "The request broke off.")
