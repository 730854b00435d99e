"""Cuts what smolagents printed into its banners, panels and the plain rows between them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from rich.cells import cell_len

from loudly.importers.formats.smolagents.console.wrapping import join_rows, unwrap_code, unwrap_text

Kind = Literal["run", "step", "plan", "reply", "code", "call", "totals", "text"]

# GitHub's log viewer and `cat -v` spell the escape character out.
_ESCAPES = re.compile(r"(?:\x1b|\^\[|␛)(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|\ufeff")
# Rich draws with ASCII where the output's encoding has no box characters.
_BANNERS: dict[Kind, re.Pattern[str]] = {
    "run": re.compile(r"[╭┌+][─-]+ New run(?: - (.+?))? [─-]+[╮┐+]"),
    "step": re.compile(r"[━-]+ Step (\d{1,9}) [━-]+"),
    "plan": re.compile(r"[─-]+ (Initial|Updated) plan [─-]+"),
    "reply": re.compile(r"Output message of the LLM: [─-]+"),
    "code": re.compile(r"[╭┌+]?[─-] Executing (?:parsed|this) code: [─-]+([╮┐+])?"),
    "call": re.compile(r"[╭┌+][─-]+[╮┐+]"),
}
_ANCHOR = re.compile(
    r"^(.{0,160}?)(?:[╭┌+][─-]{1,999} New run .{0,999}[╮┐+]|(?<![━-])(?:━{2,999}|-{9,999}) Step \d+ [━-]+"
    r"| ─ Executing parsed code: ─+|\[Step \d+: Duration [\d.]+ seconds[^\"\n]*) *$",
    re.M,
)
_TOTALS = re.compile(
    r"\[Step (\d{1,9}): Duration (\d{1,9}\.\d+) seconds"
    r"(?:\| Input tokens: (\d[\d,]{0,20}) \| Output tokens: (\d[\d,]{0,20}))?\]"
)
_BOTTOM = re.compile(r"[╰└+][─-]+(?: (.*?) [─-]+)?[╯┘+]")
_NUMBERED = re.compile(r" +1(?: |$)")


@dataclass
class Block:
    kind: Kind
    # What the banner says: an agent's name, a step's number, the totals.
    fields: tuple[str | None, ...] = ()
    text: str = ""
    rows: list[str] = field(default_factory=list)
    # The terminal's, as the latest banner shows it.
    width: int = 80
    is_cut: bool = False


def clean_rows(text: str) -> list[str]:
    """The rows as smolagents printed them, without colours or what CI, Docker or a quote puts in front."""
    rows = _ESCAPES.sub("", text).replace("\xa0", " ").split("\n")
    anchors = (_ANCHOR.match(row) for row in rows if "Step " in row or "New run" in row or "code:" in row)
    shapes = Counter(_shape(anchor[1]) for anchor in anchors if anchor)
    if not shapes:
        return []
    prefix = re.compile(shapes.most_common(1)[0][0])
    return [row[found.end() :] if (found := prefix.match(row)) else row for row in rows]


def _shape(prefix: str) -> str:
    """A pattern for this prefix at any other time of day."""
    words = prefix.rstrip()
    pattern = r"\d+".join(re.escape(part) for part in re.split(r"\d+", words))
    return pattern + f"(?:{re.escape(prefix[len(words) :])}|\\s*$)"


def blocks(rows: list[str]) -> Iterator[Block]:
    at, plain = 0, list[str]()
    width = next((_width(row) for row in rows if _banner(row)), 80)
    while at < len(rows):
        block, end = _block_at(rows, at, width)
        if block is None:
            plain.append(rows[at])
        else:
            if plain:
                yield Block("text", rows=plain, width=width)
            plain, width = [], block.width
            yield block
        at = end
    if plain:
        yield Block("text", rows=plain, width=width)


def _banner(row: str) -> tuple[Kind, tuple[str | None, ...]] | None:
    row = row.strip()
    if len(row) < 2000 and row.endswith(("╮", "┐", "+", "━", "─", "-")):
        for kind, pattern in _BANNERS.items():
            if found := pattern.fullmatch(row):
                return kind, found.groups()
    return None


def _width(banner: str) -> int:
    return cell_len(banner.strip()) + (2 if banner.lstrip().startswith("─ Executing") else 0)


def _block_at(rows: list[str], at: int, width: int) -> tuple[Block | None, int]:
    # A progress bar or a print without a line feed may stand before the totals.
    if (start := rows[at].rfind("[Step ")) >= 0:
        for end in range(at + 1, at + 5):
            joined = " ".join([rows[at][start:], *rows[at + 1 : end]])
            if totals := _TOTALS.fullmatch(" ".join(joined.split())):
                return Block("totals", totals.groups(), width=width), end
    banner = _banner(rows[at])
    if banner is None:
        return None, at + 1
    block = Block(*banner, width=_width(rows[at]))
    if block.kind in ("step", "plan", "reply"):
        return block, at + 1
    if block.kind == "code" and not block.fields[0]:
        return block, _open_panel(block, rows, at + 1)
    end = at + 1
    while end < len(rows) and rows[end].startswith(("│", "|")):
        end += 1
    inner = [row.rstrip()[2:].removesuffix(row[0]).rstrip() for row in rows[at + 1 : end]]
    bottom = _BOTTOM.fullmatch(rows[end].strip()[:2000]) if end < len(rows) else None
    if block.kind == "run":
        block.fields += (bottom[1] if bottom else None,)
        block.text = unwrap_text(inner, block.width - 4, keeps_spaces=False).strip()
    elif block.kind == "code":
        _boxed_code(block, inner)
        block.is_cut = block.is_cut or not bottom
    elif inner and inner[0].startswith("Calling tool:"):
        block.text = join_rows(inner, block.width - 4)
    else:
        return None, at + 1
    return block, end + bool(bottom)


def _open_panel(block: Block, rows: list[str], start: int) -> int:
    """Code between two lines, with a margin in place of the sides."""
    end = start
    while end < len(rows) and (rows[end].startswith("  ") or not rows[end].strip()):
        end += 1
    block.text = unwrap_code([row[2:] for row in rows[start:end]], block.width - 4)
    block.is_cut = end == len(rows) or not rows[end].lstrip().startswith("──")
    return end + (not block.is_cut)


def _boxed_code(block: Block, rows: list[str]) -> None:
    """Early versions number the lines, and the earliest crop a long one."""
    numbered = _NUMBERED.match(rows[0]) if rows else None
    if not numbered:
        block.text = unwrap_code(rows, block.width - 4)
        return
    margin = numbered[0].index("1") + 2
    width = block.width - 4 - margin
    lines: list[list[str]] = []
    for row in rows:
        if row[:margin].strip():
            lines.append([])
        lines[-1].append(row[margin:])
    block.text = "\n".join(join_rows(line, width) for line in lines).strip("\n")
    block.is_cut = any(len(line) == 1 and cell_len(line[0]) >= width - 1 for line in lines)
