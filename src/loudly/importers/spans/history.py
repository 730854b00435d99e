"""Leaves the middle of a long conversation out of a span that repeats it.

Each model span holds all turns so far, so a trace grows with the square of its steps. A run is made from
the turns' own spans. Of a conversation, only these are ever read: its opening up to the first reply, what
the system says, the user's last turn, and its end from the last reply on.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from loudly.importers import messages
from loudly.importers.json_values import decoded
from loudly.importers.spans import attributes as read
from loudly.importers.spans import own_spans
from loudly.importers.spans.span import Span

# A conversation of so many messages stays whole.
_SHORT = 16
# So many stay at the end, whatever they are: a reply that its own span lost is looked for there.
_TAIL = 5
# Shorter JSON is not worth parsing.
_LEAST_CHARACTERS = 2000
_FLATTENED = re.compile(r"(llm\.input_messages\.|gen_ai\.prompt\.)([0-9]{1,9})\.")
_LIST_KEYS = ("messages", "contents", "input", "state")


def without_middle_turns(span: Span) -> tuple[Span, list[Any]]:
    """A span that makes the same run, and the values that it no longer holds."""
    kind = read.kind_of(span)
    if kind in ("tool", "step") or own_spans.RUN in span.attributes:
        return span, []
    attributes = dict(span.attributes)
    left_out = [attributes.pop(key) for key in _flattened_middle(span)]
    # A graph's nodes are given its whole state, and give it back.
    for key in (*read.INPUTS, read.INPUT_MESSAGES, *(read.OUTPUTS if kind != "model" else ())):
        text = attributes.get(key)
        if isinstance(text, str) and len(text) >= _LEAST_CHARACTERS:
            count, shorter = len(left_out), _shortened(decoded(text), left_out)
            if len(left_out) > count:
                attributes[key] = json.dumps(shorter, ensure_ascii=False)
    if not left_out:
        return span, []
    attributes[read.SHORTENED] = True
    dropped = span.dropped_attributes or int(read.lost_attributes(span))
    return msgspec.structs.replace(span, attributes=attributes, dropped_attributes=dropped), left_out


def _flattened_middle(span: Span) -> Iterable[str]:
    """Keys such as `llm.input_messages.40.message.role`."""
    if len(span.attributes) <= _SHORT:
        return
    lists: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in span.attributes:
        if found := _FLATTENED.match(key):
            lists[found[1]][int(found[2])].append(key)
    for by_index in lists.values():
        entries = [by_index[index] for index in sorted(by_index)]
        for at in _middle(
            entries, lambda keys: _flattened_role(span, keys), lambda keys: _nested(span, keys)
        ):
            yield from entries[at]


def _flattened_role(span: Span, keys: list[str]) -> Any:
    return next((span.attributes[key] for key in keys if key.endswith(".role")), None)


def _nested(span: Span, keys: list[str]) -> messages.Message:
    alone = {_FLATTENED.sub(r"\g<1>0.", key, count=1): span.attributes[key] for key in keys}
    return next(read.prompt_of(msgspec.structs.replace(span, attributes=alone)), messages.Message("unknown"))


def _shortened(value: Any, left_out: list[Any]) -> Any:
    """`value` is a list of messages, or an object that holds one."""
    if isinstance(value, dict):
        return value | {key: _shortened(value[key], left_out) for key in _LIST_KEYS if key in value}
    if not isinstance(value, list):
        return value
    # LangChain logs a batch of one.
    if len(value) == 1 and isinstance(value[0], list):
        return [_shortened(value[0], left_out)]
    # Pairs of a role and a text are read in another way.
    if any(isinstance(entry, list) for entry in value):
        return value
    middle = _middle(value, _written_role, messages.read_message)
    left_out += (value[at] for at in middle)
    gone = set(middle)
    return [entry for at, entry in enumerate(value) if at not in gone]


def _written_role(entry: Any) -> Any:
    fields = messages.unwrapped(entry)
    return fields.get("role", fields.get("type"))


def _middle(
    entries: list[Any], written_role: Callable[[Any], Any], message_of: Callable[[Any], messages.Message]
) -> list[int]:
    """The places of those that are never read. Few are read whole here, since there may be thousands."""
    places = range(len(entries))
    if len(entries) <= _SHORT:
        return []
    # smolagents' instrumentor may print its messages, and of such only the last few are read.
    if all(isinstance(entry, str) and entry.startswith("ChatMessage(") for entry in entries):
        return list(places[:-_TAIL])

    def first_reply(among: Iterable[int]) -> int | None:
        return next((at for at in among if message_of(entries[at]).role == "assistant"), None)

    # A list with no reply in it may be anything.
    if (first := first_reply(places)) is None:
        return []
    last = first_reply(reversed(places)) or first
    roles = [messages.role_named(written_role(entry)) for entry in entries]
    asked = next(
        (at for at in reversed(places) if roles[at] == "user" and message_of(entries[at]).text), None
    )
    between = range(first + 1, min(last, len(entries) - _TAIL))
    return [at for at in between if roles[at] != "system" and at != asked]
