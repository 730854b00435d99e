"""A field of a diff as the rows of two columns, with long equal stretches left out."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from loudly.studies.diff.changes import Piece, pieces, shown_lines, shown_text, stretches
from loudly.studies.diff.side_by_side import Data

_MAX_LINES = 600
# Of a line that has no change to show, and of one change.
_MAX_WIDTH, _MAX_CHANGE = 500, 5_000
# Equal lines kept beside a change, and equal characters kept beside one in a long line.
_CONTEXT, _AROUND = 2, 80

# The stretches of a line, and whether each is marked.
Cell = list[tuple[str, bool]]


class Line(NamedTuple):
    # "same", "changed", or "gap" with a note in `a`.
    state: str
    a: Cell | None
    b: Cell | None = None


def lines_of(field: Data) -> list[Line]:
    if field["lines"] is not None:
        lines = list(_paired(shown_lines(field)))
    else:
        pairs = zip_longest(shown_text(field["a"]), shown_text(field["b"]))
        lines = [Line("same", _plain(a, _MAX_WIDTH), _plain(b, _MAX_WIDTH)) for a, b in pairs]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [_gap("The rest is left out: loudly diff --all has it")]
    return lines


def _paired(lines: list[Data]) -> Iterator[Line]:
    for same, pairs in stretches(lines):
        if same:
            kept = [Line("same", _plain(a, _MAX_WIDTH), _plain(b, _MAX_WIDTH)) for a, b in pairs]
            if (hidden := len(kept) - 2 * _CONTEXT) > 1:
                kept[_CONTEXT:-_CONTEXT] = [_gap(f"{hidden:,} equal lines")]
            yield from kept
        else:
            yield from (_changed(a, b) for a, b in pairs)


def _changed(a: str | None, b: str | None) -> Line:
    found = pieces(a, b) if a and b else []
    if len(found) < 2:
        # All would be marked.
        return Line("changed", _plain(a, _MAX_CHANGE), _plain(b, _MAX_CHANGE))
    short = [_shortened(piece, index == 0, index == len(found) - 1) for index, piece in enumerate(found)]
    old, new = (
        [(piece[side], whole.differs) for piece, whole in zip(short, found, strict=True)] for side in (0, 1)
    )
    return Line("changed", old, new)


def _shortened(piece: Piece, is_first: bool, is_last: bool) -> Piece:
    if piece.differs:
        return Piece(_cut(piece.a, _MAX_CHANGE), _cut(piece.b, _MAX_CHANGE))
    if len(piece.a) <= 3 * _AROUND:
        return piece
    text = f"{'' if is_first else piece.a[:_AROUND]} … {'' if is_last else piece.a[-_AROUND:]}"
    return Piece(text, text)


def _plain(text: str | None, width: int) -> Cell | None:
    return None if text is None else [(_cut(text, width), False)]


def _gap(note: str) -> Line:
    return Line("gap", [(note, False)])


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[:width]}… ({len(text) - width:,} more characters)"
