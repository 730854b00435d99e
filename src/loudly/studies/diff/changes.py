"""A changed text, made ready to show: JSON is indented, and within a line the words that differ are found."""

import re
from collections.abc import Iterator
from itertools import groupby, zip_longest
from typing import NamedTuple

from loudly.render.indenting import indented
from loudly.render.text import code_lines
from loudly.studies.diff.align import align_lines
from loudly.studies.diff.side_by_side import Data, diff_lines

# Aligning takes a bit for each pair of words.
_MAX_WORDS = 10_000
_WORD = re.compile(r"\w+|\s+|.")
# Two changes with less than this between them are one.
_SHORTEST_EQUAL = 4
# A result stands after the name of its tool.
_BEFORE_JSON = re.compile(r"[^{\[]{0,200}: (?=[{\[])")


class Piece(NamedTuple):
    """A stretch of a changed line, as each side has it."""

    a: str
    b: str

    @property
    def differs(self) -> bool:
        return self.a != self.b


def shown_fields(row: Data) -> list[Data]:
    """A step's fields, without an output that says only what its results say."""
    return [field for field in row["fields"] if not (field["name"] == "output" and row["output_repeats"])]


def shown_text(text: str | None) -> list[str]:
    lines = []
    for line in code_lines(text) if text else []:
        start = label.end() if (label := _BEFORE_JSON.match(line)) else 0
        lines += (line[:start] + indented(line[start:])).split("\n")
    return lines


def shown_lines(field: Data) -> list[Data]:
    """As the field's `lines`."""
    old, new = shown_text(field["a"]), shown_text(field["b"])
    # Indenting would hide a change in the spacing of JSON.
    lines: list[Data] = field["lines"] if old == new else diff_lines(old, new)
    return lines


def stretches(lines: list[Data]) -> Iterator[tuple[bool, list[tuple[str | None, str | None]]]]:
    """Whether each stretch of lines is equal, and its lines side by side."""
    for same, group in groupby(lines, key=lambda line: line["op"] == " "):
        stretch = list(group)
        old, new = ([line["text"] for line in stretch if line["op"] != other] for other in "+-")
        yield same, list(zip_longest(old, new))


def pieces(a: str, b: str) -> list[Piece]:
    """Equal and differing stretches by turns. Lines with little in common are one piece."""
    old, new = _WORD.findall(a), _WORD.findall(b)
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    inner_old, inner_new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(inner_old), len(inner_new)) > _MAX_WORDS:
        inner = [Piece("".join(inner_old), "".join(inner_new))]
    else:
        inner = [
            Piece("" if i is None else inner_old[i], "" if j is None else inner_new[j])
            for i, j in align_lines(inner_old, inner_new)
        ]
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    inner = _joined(_joined(inner, 0), _SHORTEST_EQUAL)
    found = [piece for piece in (Piece(head, head), *inner, Piece(tail, tail)) if any(piece)]
    shared = sum(len(piece.a) for piece in found if not piece.differs)
    return found if 3 * shared >= min(len(a), len(b)) else [Piece(a, b)]


def _joined(found: list[Piece], shortest_equal: int) -> list[Piece]:
    groups = groupby(found, key=lambda piece: piece.differs or len(piece.a) < shortest_equal)
    return [Piece(*map("".join, zip(*group, strict=True))) for _, group in groups]


def _shared_start(a: list[str], b: list[str]) -> int:
    shorter = min(len(a), len(b))
    return next((index for index in range(shorter) if a[index] != b[index]), shorter)
