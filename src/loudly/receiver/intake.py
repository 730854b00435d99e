"""A request's spans as rows for the inbox, with their secrets taken out."""

import json
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

import msgspec

from loudly import settings
from loudly.importers.spans import Span, own_spans
from loudly.receiver.inbox import Arrival
from loudly.receiver.privacy import SpanRedactor
from loudly.receiver.wire import Refusal, parse_json
from loudly.trace.redaction import Redactor

# Each row has a copy of its span's resource, so rows can be far larger than their request.
MAX_ROW_BYTES = 64 * 2**20
_REMEMBERED_TRACES = 256
_UNSTORABLE = (RecursionError, TypeError, ValueError, OverflowError)


class Intake:
    def __init__(self) -> None:
        # A secret that one request names may stand bare in the next.
        self._redactor_of = lru_cache(_REMEMBERED_TRACES)(lambda _trace_id, patterns: Redactor(patterns))

    def arrivals(self, spans: list[Span]) -> list[Arrival]:
        """Without the spans whose values cannot be redacted or written."""
        patterns = _patterns()
        traces: dict[str, list[Span]] = defaultdict(list)
        for span in spans:
            traces[span.trace_id].append(span)
        rows, size = [], 0
        for trace_id, trace in traces.items():
            redactor = self._redactor_of(trace_id, patterns)
            pairs = _redacted(trace, SpanRedactor(patterns, redactor))
            if any(shown is not sent for sent, shown in pairs):
                # Again, for a secret that stands bare before the span that names it.
                pairs = _redacted(trace, SpanRedactor(patterns, redactor))
            for sent, shown in pairs:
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


def _redacted(spans: list[Span], redactor: SpanRedactor) -> list[tuple[Span, Span]]:
    pairs = []
    for span in spans:
        with suppress(*_UNSTORABLE):
            redactor.learn_tools(span)
    for span in spans:
        with suppress(*_UNSTORABLE):
            pairs.append((span, redactor.redacted(span)))
    return pairs


def _key(span: Span) -> str:
    """From all that decides which of two spans with one id is read."""
    carried = len(str(span.attributes.get(own_spans.EVENTS)))
    facts = ascii((span.name, span.start, span.end, len(span.attributes), carried))
    return f"{span.span_id}-{blake2b(facts.encode(), digest_size=6).hexdigest()}"
