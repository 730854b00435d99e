"""Each piece of content once: a line numbers its long values (`defs`), and later lines cite them (`refs`)."""

from collections import OrderedDict, deque
from typing import Any

import msgspec

from loudly.trace import events

# Shorter content costs less than its reference.
MIN_SHARED = 96
# The longest text that is put together from pieces. It bounds what one line can cost its reader.
MAX_ASSEMBLED = 100_000
MAX_REMEMBERED_SIZE = 4_000_000
MAX_REMEMBERED_COUNT = 4096
# How many of a step's latest texts are looked for in its output.
_WINDOW = 32

_FIELDS: dict[type[events.Event], tuple[str, ...]] = {
    events.RunStart: ("task",),
    events.AgentStart: ("task", "tools"),
    events.AgentEnd: ("report",),
    events.Plan: ("text",),
    events.ModelCall: ("reply",),
    events.Code: ("code",),
    events.ToolCall: ("arguments",),
    events.ToolResult: ("result",),
    events.StepEnd: ("output", "error"),
    events.Message: ("text",),
    events.Note: ("data",),
    events.Answer: ("text", "value"),
}
# Their entries are shared one by one, as "arguments.text".
_BY_ENTRY = ("arguments", "data")
_ALWAYS_SHORT = frozenset({int, float, bool, type(None)})

Piece = str | int | tuple[int, int, int]
Reference = int | list[Piece]

_encode = msgspec.json.Encoder().encode


class BadReference(ValueError):
    pass


class Compactor:
    """Turns events into lines. What it has forgotten is simply stored again."""

    def __init__(self) -> None:
        # Texts by themselves, other values by their JSON. The least recently used comes first.
        self._numbers: OrderedDict[str | bytes, int] = OrderedDict()
        self._size = 0
        self._count = 0
        self._reply = (0, "")
        self._recent: deque[tuple[int, str]] = deque(maxlen=_WINDOW)

    def line(self, event: events.Event) -> bytes:
        """After an exception, call `forget`: numbers may have been given out that no line defines."""
        defs: dict[str, int] = {}
        refs: dict[str, Reference] = {}
        for field in _FIELDS.get(type(event), ()):
            value = getattr(event, field)
            if field in _BY_ENTRY:
                for key, entry in value.items():
                    if type(entry) not in _ALWAYS_SHORT:
                        self._share(f"{field}.{key}", entry, defs, refs)
            elif value:
                self._share(field, value, defs, refs)
        if type(event) is events.StepEnd:
            self._recent.clear()
        if not (defs or refs):
            return _encode(event) + b"\n"
        line = _encode(_without(event, refs) if refs else event)
        return b"%b,%b\n" % (line[:-1], _encode(_Links(defs, refs))[1:])

    def forget(self) -> None:
        self._numbers.clear()
        self._recent.clear()
        self._size = 0
        self._reply = (0, "")

    def _share(self, place: str, value: Any, defs: dict[str, int], refs: dict[str, Reference]) -> None:
        content = value if type(value) is str else _encode(value)
        if not MIN_SHARED <= len(content) <= MAX_REMEMBERED_SIZE:
            return
        numbers = self._numbers
        if (number := numbers.get(content)) is not None:
            numbers.move_to_end(content)
            refs[place] = number
        else:
            number = defs[place] = numbers[content] = self._count = self._count + 1
            self._size += len(content)
            while self._size > MAX_REMEMBERED_SIZE or len(numbers) > MAX_REMEMBERED_COUNT:
                self._size -= len(numbers.popitem(last=False)[0])
        if type(content) is not str or len(content) > MAX_ASSEMBLED:
            return
        if place == "reply":
            self._reply = (number, content)
        elif place in ("result", "report"):
            self._recent.append((number, content))
        elif place in ("code", "text", "output") and place not in refs:
            pieces = self._around_results(content) if place == "output" else self._within_reply(content)
            if pieces:
                refs[place] = pieces

    def _within_reply(self, text: str) -> list[Piece]:
        number, reply = self._reply
        start = reply.find(text)
        return [(number, start, start + len(text))] if start >= 0 else []

    def _around_results(self, text: str) -> list[Piece]:
        pieces: list[Piece] = [text]
        for number, result in self._recent:
            split: list[Piece] = []
            for piece in pieces:
                if isinstance(piece, str) and len(piece) >= len(result):
                    for part in piece.split(result):
                        split += (part, number) if part else (number,)
                    split.pop()
                else:
                    split.append(piece)
            pieces = split
        return [] if pieces == [text] else pieces


def _without(event: events.Event, refs: dict[str, Reference]) -> events.Event:
    emptied: dict[str, Any] = {}
    for place in refs:
        field, _, key = place.partition(".")
        if field in _BY_ENTRY:
            # The entry stays, so that arguments keep their order.
            emptied[field] = {**emptied.get(field, getattr(event, field)), key: None}
        else:
            emptied[field] = msgspec.UNSET
    return msgspec.structs.replace(event, **emptied)


class _Links(msgspec.Struct, omit_defaults=True):
    defs: dict[str, int] = {}
    refs: dict[str, Reference] = {}


class Expander:
    """Puts cited content back into decoded lines, which it must see in order."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}

    def expand(self, record: dict[str, Any]) -> dict[str, Any]:
        if "defs" not in record and "refs" not in record:
            return record
        links = msgspec.convert(record, _Links)
        if sum(isinstance(reference, list) for reference in links.refs.values()) > 1:
            raise BadReference("more than one of its texts is given in pieces")
        # One entry may cite another of the same line.
        self._define(record, {place: n for place, n in links.defs.items() if place not in links.refs})
        for place, reference in links.refs.items():
            holder, key = _locate(record, place)
            holder[key] = self._value(reference) if isinstance(reference, int) else self._assemble(reference)
            if place in links.defs:
                self._values[links.defs[place]] = holder[key]
        return record

    def _define(self, record: dict[str, Any], defs: dict[str, int]) -> None:
        for place, number in defs.items():
            holder, key = _locate(record, place)
            if key not in holder:
                raise BadReference(f"`defs` names `{place}`, which it lacks")
            self._values[number] = holder[key]

    def _value(self, number: int) -> Any:
        if number not in self._values:
            raise BadReference(f"it cites content {number}, which no earlier line holds; were lines removed?")
        return self._values[number]

    def _assemble(self, pieces: list[Piece]) -> str:
        parts = []
        size = 0
        for piece in pieces:
            parts.append(piece if isinstance(piece, str) else self._text(piece))
            size += len(parts[-1])
            if size > MAX_ASSEMBLED:
                raise BadReference(f"its pieces come to more than {MAX_ASSEMBLED} characters")
        return "".join(parts)

    def _text(self, piece: int | tuple[int, int, int]) -> str:
        text = self._value(piece if isinstance(piece, int) else piece[0])
        if not isinstance(text, str):
            raise BadReference("one of its pieces is not a text")
        if isinstance(piece, int):
            return text
        _, start, end = piece
        if not 0 <= start <= end <= len(text):
            raise BadReference("one of its pieces lies outside the text that it cites")
        return text[start:end]


def _locate(record: dict[str, Any], place: str) -> tuple[dict[str, Any], str]:
    field, dot, key = place.partition(".")
    if not dot:
        return record, field
    if not isinstance(record.get(field), dict):
        raise BadReference(f"`{field}` has no entries")
    return record[field], key
