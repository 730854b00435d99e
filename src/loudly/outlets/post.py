"""The one way by which a POST leaves the machine, for spans and for webhooks."""

# Else the first request imports it, on a thread of ours. A child forked just then would hang on it.
import encodings.idna  # noqa: F401
import http.client
import ssl
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def posted(
    url: str, body: bytes, headers: dict[str, str], timeout: float, tls: ssl.SSLContext | None = None
) -> Iterator[http.client.HTTPResponse]:
    """The answer, whatever its status. No redirect is followed, so body and headers go nowhere else."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(_Handler(tls))
    request = urllib.request.Request(url, body, {"user-agent": "loudly", **headers})
    with _unseen_by_sentry(), opener.open(request, timeout=timeout) as answer:
        yield answer


class _Plain(http.client.HTTPConnection):
    def send(self, data: Any) -> None:
        if self.sock is None:
            self.connect()
        # A server may answer 413 or 401 and hang up while we still write. That answer can yet be read.
        with suppress(ConnectionError, ssl.SSLEOFError):
            super().send(data)


class _Secure(_Plain, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.AbstractHTTPHandler):
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Plain, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Secure, request, context=self._tls)


@contextmanager
def _unseen_by_sentry() -> Iterator[None]:
    """Sentry notes the URL of each request on the scopes in use, so these are thrown away."""
    scopes = sys.modules.get("sentry_sdk.scope")
    if scopes is None or not hasattr(scopes, "use_isolation_scope"):
        yield
        return
    with scopes.use_isolation_scope(scopes.Scope()), scopes.use_scope(scopes.Scope()):
        yield
