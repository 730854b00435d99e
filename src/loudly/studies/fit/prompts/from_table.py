"""Prompts in a column of CSV."""

import re

from loudly.studies.csv_table import Row, Table, TableError, plain_name, read_table
from loudly.studies.fit.prompts.history import OTHERS, PROMPT_NAMES, ROLE_KEYS, USERS, Prompt
from loudly.trace.errors import Unreadable


def opens_with_header(text: str) -> bool:
    first = text.lstrip().partition("\n")[0]
    cells = re.split(r"[,;\t]", first)
    is_header = all(len(cell.split()) <= 2 for cell in cells) and any(
        plain_name(cell) in PROMPT_NAMES[0] for cell in cells
    )
    return is_header or re.fullmatch(r'"?sep=."?', first) is not None


def from_table(name: str, text: str, column: str | None) -> tuple[list[Prompt], str]:
    try:
        table = read_table(text, PROMPT_NAMES if column is None else ((plain_name(column),),))
        header = table.header or [""]
        if column is None and len(header) == 1 and not table.wanted_columns:
            rows = table.rows[0 if _is_prompt(header[0]) else 1 :]
            return [Prompt(", ".join(row.cells), f"line {row.line}") for row in rows], "CSV, its only column"
        found = _prompt_column(name, table, column)
        rows = _body(table)
    except TableError as error:
        raise Unreadable(name, str(error)) from None
    if not table.wanted_columns and _is_prompt(header[found]):
        rows.insert(0, table.rows[0])
    roles = [
        place
        for place, cell in enumerate(header)
        if plain_name(cell) in ROLE_KEYS
        and any(plain_name(row.cell(place)) in USERS + OTHERS for row in rows)
    ]
    prompts = [
        Prompt(row.cell(found), f"line {row.line}")
        for row in rows
        if not any(plain_name(row.cell(place)) in OTHERS for place in roles)
    ]
    return prompts, f"CSV, column {found + 1} ({header[found][:30]})"


def _prompt_column(name: str, table: Table, column: str | None) -> int:
    found = table.wanted_columns
    if (
        not found
        and column
        and column.isdecimal()
        and len(column) < 6
        and 0 < int(column) <= len(table.header)
    ):
        found = [int(column) - 1]
    if len(found) != 1:
        cause = f"no one column is called `{column}`" if column else "the prompt column is ambiguous"
        listed = ", ".join(f"`{cell[:30]}`" for cell in table.header[:20])
        raise Unreadable(name, f"{cause}: write {name}:COLUMN, with a number or one of {listed}")
    return found[0]


def _body(table: Table) -> list[Row]:
    """Under a header of one column, a comma can only be part of the prompt."""
    if len(table.header) == 1:
        table = table._replace(rows=[row._replace(cells=[_whole(row)]) for row in table.rows])
    return list(table.body())


def _whole(row: Row) -> str:
    return ", ".join(row.cells) if any(row.cells[1:]) else row.cells[0]


def _is_prompt(cell: str) -> bool:
    """And so no column's name."""
    return len(cell.split()) > 2
