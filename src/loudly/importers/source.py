"""A file's content as bytes, as text and as JSON. Each view is worked out when first asked for."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

from loudly.decoding import detect_encoding
from loudly.importers.files.json_stream import BrokenJson, CutOff, Record, Scanner, document_records
from loudly.settings import Privacy
from loudly.trace.errors import Unreadable

__all__ = ["Record", "Source"]

CHUNK = 2**20
HEAD_ITEMS = 8


class Source:
    """`head`, `items`, `start`, `chunks` and `texts` stream. `data`, `text` and `records` hold it all."""

    def __init__(
        self,
        name: str,
        data: bytes | IO[bytes],
        path: Path | None = None,
        privacy: Privacy | None = None,
        notes: list[str] | None = None,
    ) -> None:
        """`data` is the content, or a seekable file that holds it and stays open."""
        # The path as the user gave it, or "-".
        self.name = name
        self.path = path
        self.privacy = privacy or Privacy()
        # Whether the files beside it are being read too.
        self.in_folder = False
        # What was wrong with the file but did not stop the reading. Runs from it carry these.
        self.notes = [] if notes is None else notes
        self._content = data
        self._file = io.BytesIO(data) if isinstance(data, bytes) else data
        self.size = self._file.seek(0, io.SEEK_END)
        self._kept: list[Record] = []
        # The scan that stands just after the kept items, until a reader takes it over.
        self._paused: Iterator[Record] | None = None
        self._all_kept = False
        self._fault: str | None = None
        self._cut: CutOff | None = None

    @property
    def in_memory(self) -> bool:
        """Whether `data` costs nothing."""
        return isinstance(self._content, bytes)

    def start(self, size: int) -> bytes:
        """The first bytes."""
        self._file.seek(0)
        return self._file.read(min(size, self.size))

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            self._file.seek(offset)
            yield self._file.read(min(CHUNK, self.size - offset))

    @cached_property
    def data(self) -> bytes:
        return self._content if isinstance(self._content, bytes) else self.start(self.size)

    @cached_property
    def encoding(self) -> str:
        start = self.start(4)
        # A log that was truncated under its writer starts with a run of zeros, which is no text at all.
        return detect_encoding(start if any(start) else b"")

    @cached_property
    def text(self) -> str:
        """Decoded, without a byte order mark, and with every line ending in a line feed."""
        return "".join(self.texts(self.notes))

    @cached_property
    def head(self) -> list[Any]:
        """The values of the first few items, by which a format is told. Never raises for broken JSON."""
        self._keep(HEAD_ITEMS)
        return [record.value for record in islice(_flat(iter(self._kept)), HEAD_ITEMS)]

    def items(self) -> Iterator[Record]:
        """Each top-level value, or for a top-level array each of its elements, one at a time.

        Raises `Unreadable` on coming to broken JSON. A last record that is cut off only adds a note.
        """
        return _flat(self._items())

    @cached_property
    def records(self) -> list[Record]:
        """One record for a JSON document, many for JSON Lines. Empty for other text, and for broken JSON."""
        self._keep(None)
        if self._fault:
            return []
        elements = [record.value for record in self._kept if record.array_line]
        opening = [Record(elements, self._kept[0].array_line or 1)] if elements else []
        return opening + self._kept[len(elements) :]

    @property
    def json_fault(self) -> str | None:
        """The line and the cause, where the content begins as JSON and does not go on so to its end."""
        with suppress(Unreadable):
            for _ in self._items():
                pass
        return self._fault or (str(self._cut) if self._cut else None)

    def remark(self, text: str) -> None:
        """Add to the notes, once."""
        _add_once(self.notes, text)

    def unreadable(self, reason: str, line: int | None = None) -> Unreadable:
        return Unreadable(self.name, f"line {line}: {reason}" if line else reason)

    def _keep(self, count: int | None) -> None:
        if self._all_kept or (count and len(self._kept) >= count):
            return
        self._paused = self._paused or islice(self._scan(), len(self._kept), None)
        for record in self._paused:
            self._kept.append(record)
            if len(self._kept) == count:
                return
        self._all_kept, self._paused = True, None

    def _items(self) -> Iterator[Record]:
        kept, paused, all_kept = self._kept[:], self._paused, self._all_kept
        self._paused = None
        yield from kept
        if not all_kept:
            yield from paused or islice(self._scan(), len(kept), None)
        if self._fault:
            raise self.unreadable(self._fault)

    def _scan(self) -> Iterator[Record]:
        if isinstance(self._content, bytes) and (records := document_records(self._content)):
            yield from records
            return
        found = False
        notes: list[str] = []
        try:
            for record in Scanner(self.texts(notes)):
                found = True
                # Only now, since bytes that are not text are no flaw in a binary format.
                while notes:
                    self.remark(notes.pop())
                yield record
        except BrokenJson as error:
            if found and isinstance(error, CutOff):
                self._cut = error
                self.remark(f"line {error.line}: the last record is cut off, and was left out")
            else:
                self._fault = str(error)

    def texts(self, notes: list[str]) -> Iterator[str]:
        """`text`, a piece at a time. Bytes that are not text are remarked on in `notes`."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        line, held = 1, ""
        for chunk in self.chunks():
            state = decoder.getstate()
            try:
                # Never final, since a file that was cut off may end in the middle of a character.
                text = held + decoder.decode(chunk)
            except UnicodeError:
                decoder.setstate(state)
                decoder.errors = "replace"
                text = held + decoder.decode(chunk)
                where = line + _line_feeds(text[: text.find("\ufffd")]).count("\n")
                expected = self.encoding.removesuffix("-sig").upper()
                _add_once(notes, f"line {where}: bytes that are not {expected} were read as \ufffd")
            # The line feed that belongs to these may come with the next chunk.
            held = "\r\r" if text.endswith("\r\r") else "\r" if text.endswith("\r") else ""
            text = _line_feeds(text.removesuffix(held))
            yield text
            line += text.count("\n")
        yield _line_feeds(held)


def _flat(records: Iterator[Record]) -> Iterator[Record]:
    for record in records:
        if isinstance(record.value, list) and not record.array_line:
            yield from (Record(value, record.line) for value in record.value)
        else:
            yield record


def _line_feeds(text: str) -> str:
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _add_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)
