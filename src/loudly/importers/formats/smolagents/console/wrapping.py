"""Undoes the line wrapping of rich, which moves a word that does not fit to the start of the next row."""

import ast
import re
from collections.abc import Iterable
from itertools import pairwise

from rich.cells import cell_len

from loudly.rules.analysis.syntax import syntax_tree

_TOKEN = re.compile(r"""\\.?|\"\"\"|'''|["'#()\[\]{}]""")
_LIST_ITEM = re.compile(r"(?:[-*•]|#+|\d+\.) |```")
_ASSIGNS_OR_CALLS = re.compile(r"[\w.]+[(\[]|[\w.]+(?:, ?[\w.]+)*(?:: \S+)? ?[-+*/|]?=(?!=)|@\w")
_OPENS_BLOCK = re.compile(
    r"(?:if|elif|while|with|def|class|except|async)\b|for .{1,80} in\b|(?:else|try|finally):"
)
# Longer statements are not parsed again for each of their rows.
_LONGEST_PARSED = 4000
# The most spaces in a row that are looked for at a wrap.
_WIDEST_GAP = 8


def join_rows(rows: Iterable[str], width: int) -> str:
    """Rows that are known to be one line."""
    parts: list[str] = []
    for row in map(str.rstrip, rows):
        parts += [_gap(parts[-1], row, width), row] if parts else [row]
    return "".join(parts)


def unwrap_text(rows: list[str], width: int, *, keeps_spaces: bool) -> str:
    """With `keeps_spaces`, a wrapped row still ends in its space. Without, a full row is taken as wrapped."""
    parts = rows[:1]
    for row, following in pairwise(rows):
        if not _may_wrap(row if keeps_spaces else row.rstrip(), following, width):
            gap = "\n"
        elif keeps_spaces and row.endswith(" "):
            gap = ""
        elif (keeps_spaces and cell_len(row) < width - 1) or _LIST_ITEM.match(following):
            gap = "\n"
        else:
            gap = _gap(row, following, width)
            if keeps_spaces and gap and cell_len(row) < width:
                gap = "\n"
        parts += [gap, following]
    return "".join(parts)


def unwrap_code(rows: list[str], width: int) -> str:
    """A full row of code may or may not have been wrapped, so Python's grammar decides."""
    rows = [row.rstrip() for row in rows]
    parts: list[str] = []
    statement = _Statement()
    for row, following, third in zip(rows, [*rows[1:], ""], [*rows[2:], "", ""], strict=False):
        statement.feed(row)
        gap = "\n"
        if _may_wrap(row, following, width):
            joint = _gap(row, following, width)
            folded = not joint and not _is_whole(statement, row, following)
            if folded or statement.goes_on_with(following) or _breaks_block(statement, following, third):
                gap = "  " if joint and following[0] == "#" and not statement.in_words else joint
        elif statement.cannot_end and _may_wrap(row, following, width - _WIDEST_GAP):
            # The word would have fitted after one space, so there were more.
            gap = " " * max(1, width + 1 - cell_len(row) - cell_len(following.split()[0]))
        statement.end_row(gap)
        parts += [row, gap]
    return "".join(parts).strip("\n")


def _breaks_block(statement: "_Statement", row: str, following: str) -> bool:
    """Whether `row`, as a line of its own, would stand unindented in the middle of a block."""
    opens = row.partition("  #")[0].endswith((":", "\\", ",")) or _open_brackets(row) > 0 or '"""' in row
    return (
        statement.is_indented
        and following.startswith(" ")
        and not (opens or statement.quote or statement.depth)
    )


def _open_brackets(row: str) -> int:
    return sum(map(row.count, "([{")) - sum(map(row.count, ")]}"))


def _is_whole(statement: "_Statement", row: str, following: str) -> bool:
    """Whether a word that fills its row just happens to end there."""
    closed = not (statement.in_words or statement.depth) and row.endswith((")", "]"))
    return closed and _starts_statement(following)


def _may_wrap(row: str, following: str, width: int) -> bool:
    if not row.strip() or not following or following[0].isspace():
        return False
    spaces = 0 if row.endswith(" ") else 2 if following[0] == "#" else 1
    return cell_len(row) + spaces + cell_len(following.split(None, 1)[0]) > width


def _gap(row: str, following: str, width: int) -> str:
    """Nothing where a word longer than a row was folded. Such a word always starts a row."""
    return "" if " " not in row.strip() and cell_len(row + following[:1]) > width else " "


class _Statement:
    """Where in Python's grammar the rows so far have ended."""

    def __init__(self) -> None:
        self.quote = ""
        self.in_comment = False
        self.depth = 0
        self._text = ""
        self._escaping = False

    @property
    def in_words(self) -> bool:
        return bool(self.quote) or self.in_comment

    @property
    def is_indented(self) -> bool:
        return self._text.startswith(" ")

    @property
    def cannot_end(self) -> bool:
        """Whether a line break here, with no indent after it, would be a syntax error."""
        opens_block = self._text.endswith(":") and not (self.in_words or self.depth)
        return opens_block or (len(self.quote) == 1 and not self._escaping)

    def feed(self, row: str) -> None:
        self._text = (self._text + row)[:_LONGEST_PARSED]
        at = 1 if self._escaping else 0
        self._escaping = False
        while not self.in_comment and (found := _TOKEN.search(row, at)):
            token, at = found[0], found.end()
            if token[0] == "\\":
                self._escaping = token == "\\"
            elif self.quote:
                if token.startswith(self.quote):
                    at, self.quote = found.start() + len(self.quote), ""
            elif token[0] in "\"'":
                self.quote = token
            elif token == "#":
                self.in_comment = True
            else:
                self.depth = max(0, self.depth + (1 if token in "([{" else -1))

    def end_row(self, gap: str) -> None:
        self._text += gap
        if gap == "\n" and not self._escaping:
            self.in_comment = False
            self.quote = self.quote if len(self.quote) == 3 else ""
            self._text = self._text if self.quote or self.depth else ""
        self._escaping = self._escaping and not gap

    def goes_on_with(self, row: str) -> bool:
        if self._escaping:
            return False
        if len(self.quote) == 3:
            return not (row.startswith(self.quote) or _LIST_ITEM.match(row))
        if self.quote:
            return True
        if self.depth:
            return row[0] not in ")]}"
        if row[0] == "#":
            return False
        if self.in_comment:
            return not (_starts_statement(row) and (_open_brackets(row) > 0 or _is_begun(row)))
        if self._text.endswith((":", " raise", " return")) or (
            len(self._text) < _LONGEST_PARSED and not _parse(self._text.strip())
        ):
            return True
        return not (_starts_statement(row) or row.isidentifier())


def _starts_statement(row: str) -> bool:
    if _ASSIGNS_OR_CALLS.match(row):
        return True
    if _OPENS_BLOCK.match(row):
        head = row.partition("  #")[0]
        return head.endswith(":") or head.count("(") > head.count(")") or bool(_parse(row))
    body = _parse(row)
    if body is None:
        return bool(re.match(r"from [\w.]+ import\b", row))
    return bool(body) and not isinstance(body[0], ast.Expr | ast.AnnAssign)


def _is_begun(row: str) -> bool:
    """Whether a row is a statement, or a start that the next row could complete."""
    return bool(_OPENS_BLOCK.match(row) or _parse(row) or re.match(r"[\w.]+ = ", row))


def _parse(source: str) -> list[ast.stmt] | None:
    tree = syntax_tree(source)
    return tree.body if tree else None
