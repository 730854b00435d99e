"""One OTLP/HTTP export request, and what its answer means.

No answer, 429, 502, 503 and 504 are retried. A 413 halves the batch. After 400, 500 or a partial success the
next batch is sent, and the refused one is left for `loudly export`. Any other refusal ends a run's sending.
"""

import gzip
import json
import random
import ssl
import time
import zlib
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import HTTPException

# Loaded now: a fork while the sending thread imports it would leave the child with its lock held.
from google.protobuf import json_format  # type: ignore[import-untyped,unused-ignore]  # noqa: F401
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from loudly.outlets.otlp.endpoint import Endpoint
from loudly.outlets.post import posted
from loudly.render.otlp import to_otlp_json, to_otlp_protobuf
from loudly.render.spans import ExportedSpan

_RETRIED = (429, 502, 503, 504)
# These may be about one batch alone, so the next is worth sending. 200 is a partial success.
_OF_THE_BATCH = (200, 400, 413, 500)
_COMPRESSORS = {"gzip": partial(gzip.compress, compresslevel=3), "deflate": partial(zlib.compress, level=3)}
_ANSWER_BYTES = 65_536
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 30.0, 3600.0


class Undelivered(Exception):
    """`status` is None where no answer came. `retry_after` is in seconds."""

    def __init__(self, reason: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.may_retry = status is None or status in _RETRIED
        self.of_the_batch = status in _OF_THE_BATCH
        self.too_large = status == 413
        self.retry_after = retry_after

    def pause(self, failures: int) -> float:
        """Seconds to wait after this many failures in a row. Jitter keeps a fleet out of step."""
        backoff = min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE)
        # The module's own generator is the agent's, which may have seeded it.
        return max(self.retry_after, backoff * random.SystemRandom().uniform(0.5, 1))


def post(to: Endpoint, spans: list[ExportedSpan], service: str) -> None:
    request = spans, service, to.resource
    body = to_otlp_json(*request).encode() if to.json else to_otlp_protobuf(*request)
    headers = dict(to.headers)
    headers["content-type"] = "application/json" if to.json else "application/x-protobuf"
    if compress := _COMPRESSORS.get(to.compression):
        body, headers["content-encoding"] = compress(body), to.compression
    try:
        with posted(to.url, body, headers, to.timeout, to.tls) as answer:
            status, said, content = answer.status, answer.headers, answer.read(_ANSWER_BYTES)
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            hint = "OTEL_EXPORTER_OTLP_CERTIFICATE names the authority to trust"
            raise Undelivered(f"its certificate is refused ({cause.verify_message}): {hint}", 0) from None
        raise Undelivered(str(cause) if isinstance(cause, OSError) else "its answer is not HTTP") from None
    if not 200 <= status < 300:
        raise Undelivered(_refusal(status), status, _seconds(said.get("Retry-After", "")))
    if said.get_content_type() == "text/html" and content:
        raise Undelivered("it answered with a web page, so it is not an OTLP endpoint", 0)
    if rejected := _rejected(content, as_json=to.json):
        raise Undelivered(f"it rejected {rejected} of {len(spans)} spans", 200)


def _refusal(status: int) -> str:
    if 300 <= status < 400:
        return f"HTTP {status}, a redirect, which is never followed: give the final address"
    if status == 413:
        return "HTTP 413: one span alone is more than the server takes"
    if status in (401, 403):
        return f"HTTP {status}: check LOUDLY_SEND_TOKEN or OTEL_EXPORTER_OTLP_HEADERS"
    return f"HTTP {status}"


def _seconds(retry_after: str) -> float:
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else int(retry_after)
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def _rejected(content: bytes, *, as_json: bool) -> int:
    try:
        if as_json:
            return int(json.loads(content)["partialSuccess"]["rejectedSpans"])
        return int(ExportTraceServiceResponse.FromString(content).partial_success.rejected_spans)
    except (DecodeError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return 0
