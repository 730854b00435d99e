"""CSV as spreadsheets save it: any usual delimiter, a `sep=` line, empty rows, a title above the header."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 10


class TableError(ValueError):
    """Its message names the row."""


class Row(NamedTuple):
    # As a spreadsheet numbers it, and the line of the file on which it starts.
    number: int
    line: int
    cells: list[str]

    @property
    def place(self) -> str:
        return f"row {self.number}" + (f" (line {self.line})" if self.line != self.number else "")

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    # Those that hold something, from the header on. With no known header, all of them.
    rows: list[Row]
    # The header's columns that have a wanted name. Empty with no known header.
    wanted_columns: list[int]

    @property
    def header(self) -> list[str]:
        return self.rows[0].cells if self.rows else []

    def body(self) -> Iterator[Row]:
        """The rows below the header, which a long sheet may repeat. Raises `TableError`."""
        for row in self.rows[1:]:
            if any(row.cells[len(self.header) :]):
                raise TableError(f"{row.place} has more cells than the header: put its text in quotes")
            if row.cells != self.header:
                yield row


def plain_name(name: object) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", str(name)).lower())


def read_table(text: str, wanted: Sequence[Collection[str]]) -> Table:
    """The header has one of the `wanted` plain names, the best group first. Raises `TableError`."""
    # As a chat gives it. The fence's own line stays, empty, so that lines keep their numbers.
    if fenced := re.fullmatch(r"(?s)```\w*(\n.*\n)```\s*", text):
        text = fenced[1]
    stated = re.match(r'(?i)"?sep=([^\w"\n ])"?[,;\t ]*\n', text)
    text = text[stated.end() :] if stated else text
    readings = [_rows(text, each, 1 if stated else 0) for each in (stated[1] if stated else _DELIMITERS)]
    # The right delimiter finds a wanted name in the widest row. A title is padded to that width with blanks.
    headers = [
        (len(row.cells), sum(map(bool, row.cells)) > 1, -rank, -at, not fault, -index)
        for index, (rows, fault) in enumerate(readings)
        for at, row in enumerate(rows[:_HEADER_WITHIN_ROWS])
        for rank, names in enumerate(wanted)
        if any(plain_name(cell) in names for cell in row.cells)
    ]
    if headers:
        _, _, rank, at, _, index = max(headers)
        rows, fault = readings[-index]
        if fault:
            raise fault
        columns = [n for n, cell in enumerate(rows[-at].cells) if plain_name(cell) in wanted[-rank]]
        return Table(rows[-at:], columns)
    rows = max((rows for rows, fault in readings if not fault), key=_narrowest, default=[])
    faults = [fault for _, fault in readings if fault]
    # One column that looks like several is a broken table, read with the wrong delimiter.
    if faults and (not rows or (len(rows[0].cells) == 1 and re.search(r"\w[,;\t]\w", rows[0].cells[0]))):
        raise faults[0]
    return Table(rows, [])


def _narrowest(rows: list[Row]) -> int:
    return min((len(row.cells) for row in rows), default=0)


def _rows(text: str, delimiter: str, lines_before: int) -> tuple[list[Row], TableError | None]:
    """Those that hold something, up to the first that cannot be read."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, row = [], Row(1, lines_before + 1, [])
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(row._replace(cells=[cell.strip() for cell in cells]))
            row = Row(row.number + 1, lines_before + reader.line_num + 1, [])
    except csv.Error:
        return rows, TableError(f"{row.place}: a cell's quotes do not close, or text follows them")
    return rows, None
