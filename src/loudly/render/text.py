"""Small pieces of text. Whatever came from a trace goes through `safe` or `one_line` before it is shown."""

import re
import textwrap
import unicodedata
from collections.abc import Container, Sequence
from typing import Literal

from loudly.trace.patterns import lazy_pattern

Style = Literal["error", "warning", "bold", "dim"]

_ANSI = {"error": "1;31", "warning": "1;33", "bold": "1", "dim": "2"}
# Controls other than tab and newline, what reorders or hides text, and lone surrogates.
_UNSAFE = lazy_pattern(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff\ufeff"
    r"\ufff9-\ufffb\U000e0000-\U000e007f]"
)
_SHORT_ID = 8
_RANDOM_ID = re.compile(r"[0-9a-f-]+")


def safe(text: str) -> str:
    """The text, with all that a terminal would obey spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Safe text on one line, cut to `width` cells."""
    line = re.sub(r"[ \t\n]+", " ", safe(text)).strip()
    return line if width is None else cut(line, width)


def wrapped(line: str, width: int, indent: str = "  ") -> list[str]:
    """Breaks only at spaces, so that a name or a path can still be copied."""
    return textwrap.wrap(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def cut(line: str, width: int) -> str:
    if cells(line[: width + 1]) <= width and len(line) <= width:
        return line
    kept = line[: max(width - 3, 0)]
    while kept and cells(kept) > width - 3:
        kept = kept[:-1]
    return kept + "..."


def cells(text: str) -> int:
    """How many columns of a terminal the text takes."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def pad(text: str, width: int, *, right: bool = False) -> str:
    fill = " " * (width - cells(text))
    return fill + text if right else text + fill


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """The lines of a table. `right` holds the places of the columns that keep to the right."""
    widths = [max(map(cells, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(pad(text, widths[n], right=n in right) for n, text in enumerate(row)).rstrip()
        for row in rows
    ]


def figure_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Each row is a name, then figures."""
    return aligned(rows, range(1, len(rows[0])))


def paint(text: str, style: Style | None, color: bool) -> str:
    return f"\x1b[{_ANSI[style]}m{text}\x1b[0m" if color and style and text else text


def code_lines(code: str) -> list[str]:
    """Lines as Python numbers them. `str.splitlines` also breaks at form feeds and more."""
    return re.split(r"\r\n|\r|\n", code)


def short_id(run_id: str) -> str:
    return run_id[:_SHORT_ID] if _RANDOM_ID.fullmatch(run_id) else one_line(run_id, 60)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(number: int | None, *, estimated: bool = False) -> str:
    return "?" if number is None else f"{'~' if estimated else ''}{number:,}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
