"""JSON values from a stream of text, one at a time, holding little more than the value at hand."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

# Files joined with `cat` have byte order marks in the middle, and DOS tools end a file with Ctrl-Z.
_GAP = re.compile(r"[\s\ufeff\x00\x1a]*")
# Objects, or an array of the reprs of objects.
_OPENS_AS_JSON = re.compile(r"""[\[\s]*(?:\{\s*(?:["']|\}\s*,|//|/\*|\Z)|(?<=\[)\s*(?:\Z|"\w+\(\w+=))""")
_OPENS_AS_ARRAY = re.compile(rb'\[\s{0,400}\{\s{0,400}"')
# In bytes. A longer array is read one element at a time.
_HELD_WHOLE = 8 * 2**20
_OPENING = 1000
# A number, a word or an escape that ends this near the window's end may go on beyond it.
_MARGIN = 32
# A value that overflows the window is decoded again, so the window grows fast.
_GROWTH = 8
_DECODER = json.JSONDecoder()


class Record(msgspec.Struct, frozen=True):
    """A JSON value, and the line on which it starts."""

    value: Any
    line: int
    # For an element of the array that opens the file, that array's line.
    array_line: int | None = None


class BrokenJson(Exception):
    """Its message gives the line and the cause."""


class CutOff(BrokenJson):
    def __init__(self, line: int) -> None:
        super().__init__(f"line {line}: the JSON is cut off before its end")
        self.line = line


def document_records(data: bytes) -> list[Record]:
    """The quickest way, for one object, or one array of objects, in plain UTF-8. Else it gives none."""
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        if data.startswith(b"{"):
            return [Record(msgspec.json.decode(data), 1)]
        # A carriage return alone would count as the end of a line.
        if len(data) <= _HELD_WHOLE and _OPENS_AS_ARRAY.match(data) and b"\r" not in data:
            return list(_array_records(data))
    return []


def _array_records(data: bytes) -> Iterator[Record]:
    line, start, end = 1, 0, 1
    for element in msgspec.json.decode(data, type=list[msgspec.Raw]):
        # Only a comma and white space stand before an element, and none starts with these.
        previous, start = start, data.index(memoryview(element)[:1], end)
        line, end = line + data.count(b"\n", previous, start), start + len(element)
        yield Record(msgspec.json.decode(element), line, 1)


class Scanner:
    """Yields the elements of an opening array, then every other top-level value. Other text yields none."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._at = 0
        self._line = 1
        # How much of the window's first line lies before the window.
        self._column = 0

    def __iter__(self) -> Iterator[Record]:
        first = self._peek()
        while len(self._text) - self._at < _OPENING and self._extend():
            pass
        if not _OPENS_AS_JSON.match(self._text[self._at : self._at + _OPENING]):
            return
        if first == "[":
            yield from self._elements()
        while self._peek():
            yield self._whole_line() or self._value()

    def _elements(self) -> Iterator[Record]:
        line = self._line
        self._at += 1
        mark = ","
        while mark == ",":
            if not self._peek():
                raise CutOff(self._line)
            yield self._value(line)
            mark = self._peek()
            if not mark:
                raise CutOff(self._line)
            if mark not in ",]":
                raise self._invalid(self._at, "Expecting ',' delimiter")
            self._at += 1

    def _whole_line(self) -> Record | None:
        """The quick way, for JSON Lines. It does not take the NaN that Python writes."""
        end = self._text.find("\n", self._at)
        if end < 0:
            return None
        line_start = self._at == 0 or self._text[self._at - 1] == "\n"
        if not line_start or self._text[end - 1] not in "}]":
            return None
        try:
            value = msgspec.json.decode(self._text[self._at : end])
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None
        self._at = end
        return Record(value, self._line)

    def _value(self, array_line: int | None = None) -> Record:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                in_string = error.msg.startswith("Unterminated")
                if (in_string or len(self._text) - error.pos < _MARGIN) and self._extend():
                    continue
                if (in_string or self._only_scraps(error.pos)) and self._text[self._at] in "[{":
                    raise CutOff(self._line) from None
                raise self._invalid(error.pos, error.msg) from None
            except RecursionError:
                raise BrokenJson(f"line {self._line}: the JSON is nested too deeply") from None
            except ValueError:
                raise BrokenJson(f"line {self._line}: a number has too many digits") from None
            if len(self._text) - end >= _MARGIN or self._text[end - 1] in '}]"' or not self._extend():
                record = Record(value, self._line, array_line)
                self._move(end)
                return record

    def _only_scraps(self, at: int) -> bool:
        rest = self._text[at:].rstrip("\n\t \x00")
        return not re.search(r'[\n"\]},]', rest) and not any(c.strip("\n\t \x00") for c in self._chunks)

    def _invalid(self, at: int, message: str) -> BrokenJson:
        cause = message.removesuffix(" at").removesuffix(" starting")
        if self._text.startswith("'", at):
            cause = "single quotes, as Python prints them; write the file with json.dump"
        line = self._line + self._text.count("\n", self._at, at)
        place = f"line {line}, column {self._column_of(at) + 1}"
        return BrokenJson(f"{place}: not valid JSON: {cause[0].lower()}{cause[1:]}")

    def _column_of(self, at: int) -> int:
        newline = self._text.rfind("\n", 0, at)
        return at - newline - 1 if newline >= 0 else self._column + at

    def _peek(self) -> str:
        """Move to the next character that counts, and return it. Empty at the end."""
        while True:
            if gap := _GAP.match(self._text, self._at):
                self._move(gap.end())
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _extend(self) -> bool:
        """Drop what was read, and take in more. Changes nothing when there is no more."""
        wanted = (len(self._text) - self._at) * _GROWTH
        more, size = [], 0
        for chunk in self._chunks:
            more.append(chunk)
            size += len(chunk)
            if size > wanted:
                break
        if size:
            self._column = self._column_of(self._at)
            self._text, self._at = "".join([self._text[self._at :], *more]), 0
        return size > 0
