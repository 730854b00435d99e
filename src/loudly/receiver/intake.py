"""A request's spans as rows for the inbox, without their secrets and the turns that they only repeat."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec

from loudly import settings
from loudly.importers.spans import Span, own_spans
from loudly.importers.spans.history import without_middle_turns
from loudly.receiver.inbox import Arrival
from loudly.receiver.privacy import SpanRedactor
from loudly.receiver.wire import Refusal, parse_json
from loudly.trace.redaction import Redactor

# Each row has a copy of its span's resource, so rows can be far larger than their request.
MAX_ROW_BYTES = 128 * 2**20
_REMEMBERED_TRACES = 256
_UNSTORABLE = (RecursionError, TypeError, ValueError, OverflowError)


class _TraceSecrets:
    """A secret that one request names may stand bare in the next."""

    def __init__(self, _trace_id: str, patterns: tuple[str, ...]) -> None:
        self._patterns, self._redactor = patterns, Redactor(patterns)
        self._searched: set[int] = set()

    def span_redactor(self) -> SpanRedactor:
        return SpanRedactor(self._patterns, self._redactor)

    def search(self, left_out: list[Any], redactor: SpanRedactor) -> None:
        """Each turn once. Its own span, which names a secret, may have gone to another server."""
        for value in left_out:
            key = hash(value if isinstance(value, str) else repr(value))
            if key not in self._searched:
                redactor.learn_secrets(value)
                self._searched.add(key)


class Intake:
    def __init__(self) -> None:
        self._secrets_of = lru_cache(_REMEMBERED_TRACES)(_TraceSecrets)

    def arrivals(self, spans: list[Span]) -> list[Arrival]:
        """Without the spans whose values cannot be redacted or written."""
        patterns = _patterns()
        traces: dict[str, list[Span]] = defaultdict(list)
        for span in spans:
            traces[span.trace_id].append(span)
        rows, size = [], 0
        for trace_id, trace in traces.items():
            secrets = self._secrets_of(trace_id, patterns)
            shortened = _shortened(trace, secrets)
            pairs = _redacted(shortened, secrets.span_redactor())
            if any(shown is not shortened[at] for at, shown in pairs):
                # Again, for a secret that stands bare before the span that names it.
                pairs = _redacted(shortened, secrets.span_redactor())
            for at, shown in pairs:
                sent = trace[at]
                with suppress(*_UNSTORABLE):
                    is_root = not sent.parent_id or own_spans.EVENT_COUNT in sent.attributes
                    rows.append(Arrival(trace_id, _key(sent), is_root, _packed(shown)))
                    size += len(rows[-1].body)
                if size > MAX_ROW_BYTES:
                    raise Refusal(
                        413,
                        f"Spans, each with its resource, may come to {MAX_ROW_BYTES:,} bytes in a request. "
                        "Send smaller batches.",
                    )
        return rows


def unpacked(body: bytes) -> Span:
    return msgspec.convert(parse_json(body), Span)


def _packed(span: Span) -> bytes:
    try:
        return msgspec.json.encode(span)
    except UnicodeError:
        return json.dumps(msgspec.to_builtins(span)).encode()


def _patterns() -> tuple[str, ...]:
    """A span does not tell its job, so those of every job."""
    project = settings.project_settings()
    tables = (project, *project["jobs"].values())
    return tuple(dict.fromkeys(pattern for table in tables for pattern in table.get("redact", ())))


def _shortened(spans: list[Span], secrets: _TraceSecrets) -> list[Span]:
    shortened, redactor = [], secrets.span_redactor()
    for span in spans:
        shorter = span
        with suppress(*_UNSTORABLE):
            shorter, left_out = without_middle_turns(span)
            if left_out:
                redactor.learn_tools(shorter)
                secrets.search(left_out, redactor)
        shortened.append(shorter)
    return shortened


def _redacted(spans: list[Span], redactor: SpanRedactor) -> list[tuple[int, Span]]:
    """Each with its place in `spans`."""
    pairs = []
    for span in spans:
        with suppress(*_UNSTORABLE):
            redactor.learn_tools(span)
    for at, span in enumerate(spans):
        with suppress(*_UNSTORABLE):
            pairs.append((at, redactor.redacted(span)))
    return pairs


def _key(span: Span) -> str:
    """From all that decides which of two spans with one id is read."""
    carried = len(str(span.attributes.get(own_spans.EVENTS)))
    facts = ascii((span.name, span.start, span.end, len(span.attributes), carried))
    return f"{span.span_id}-{blake2b(facts.encode(), digest_size=6).hexdigest()}"
