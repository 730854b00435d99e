"""Keeps secrets apart in the inbox, where each is `[REDACTED]` followed by a short hash of itself.

A run's hashes are worked out after redaction here. Without this, three calls with three different
passwords would be one call made three times, which is a loop.
"""

import dataclasses
import json
import re
from hashlib import blake2b
from typing import Any

import msgspec

from loudly.importers.spans import Span
from loudly.receiver.wire import json_in
from loudly.trace import events as ev
from loudly.trace.redaction import REDACTED
from loudly.trace.run import Run

# A subscript, so that code still parses. Of letters, which few patterns for secrets match.
_FINGERPRINTED = re.compile(re.escape(REDACTED) + r"\[_[a-p]{8}\]")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


def is_in(body: bytes) -> bool:
    return f"{REDACTED}[_".encode() in body


def added(sent: Span, shown: Span) -> Span:
    def mark(old: Any, new: Any) -> Any:
        return _marked(old, new, sent.trace_id)

    return msgspec.structs.replace(
        shown,
        attributes=mark(sent.attributes, shown.attributes),
        status_message=mark(sent.status_message, shown.status_message),
        events=[
            msgspec.structs.replace(new, attributes=mark(old.attributes, new.attributes))
            for old, new in zip(sent.events, shown.events, strict=True)
        ],
    )


def removed(run: Run) -> Run:
    return dataclasses.replace(run, events=[_unmarked(event) for event in run.events])


def _unmarked(event: ev.Event) -> ev.Event:
    text, count = _FINGERPRINTED.subn(REDACTED, json.dumps(msgspec.to_builtins(event)))
    if not count:
        return event
    plain = msgspec.convert(json.loads(text), type(event))
    plain.marks = tuple(dict.fromkeys((*plain.marks, "redacted")))
    return plain


def _marked(old: Any, new: Any, salt: str) -> Any:
    if old == new:
        return new
    if new == REDACTED:
        return _fingerprint(old, salt)
    if isinstance(old, dict) and isinstance(new, dict) and len(old) == len(new):
        pairs = zip(old.items(), new.items(), strict=True)
        return {_marked(a, b, salt): _marked(was, now, salt) for (a, was), (b, now) in pairs}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [_marked(was, now, salt) for was, now in zip(old, new, strict=True)]
    if not (isinstance(old, str) and isinstance(new, str)):
        return new
    if (was := json_in(old)) is not None and (now := json_in(new)) is not None:
        return json.dumps(_marked(was, now, salt), ensure_ascii=False)
    return _marked_text(old, new, salt)


def _marked_text(old: str, new: str, salt: str) -> str:
    """What lies in the old text between the pieces that stayed is a secret."""
    first, *stayed = new.split(REDACTED)
    parts, at = [first], len(first)
    for number, piece in enumerate(stayed, 1):
        end = len(old) - len(piece) if number == len(stayed) else old.find(piece, at + 1)
        end = max(end, at)
        secret = old[at:end]
        parts += (REDACTED if secret == REDACTED else _fingerprint(secret, salt), piece)
        at = end + len(piece)
    return "".join(parts)


def _fingerprint(secret: Any, salt: str) -> str:
    digest = blake2b(ascii((salt, secret)).encode(), digest_size=4).hexdigest()
    return f"{REDACTED}[_{digest.translate(_LETTERS)}]"
