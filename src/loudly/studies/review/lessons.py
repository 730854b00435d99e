"""A review's lesson: written as Markdown, read back, and searched for."""

import re
from collections.abc import Sequence

from loudly.render.text import safe
from loudly.studies.writeups import Writeup

# At the start of a line, these would open a section, a code block or raw HTML.
_OPENERS = r"(?=#|```|~~~|<)"
_NEXT_SECTION = "## Next"


def section_body(text: str) -> str:
    """A person's words as Markdown that opens no section of its own. `lesson_of` undoes it.

    Code blocks stay as they are, unless one is left open and so would swallow what follows.
    """
    lines = safe(text).split("\n")
    escaped = [re.sub(rf"^( *){_OPENERS}", r"\1\\", line) for line in lines]
    kept = escaped.copy()
    if kept != lines:
        for start, end in _code_blocks(lines):
            kept[start:end] = lines[start:end]
    return "\n".join(kept if kept == escaped or _ends_cleanly(kept) else escaped)


def _code_blocks(lines: list[str]) -> list[list[int]]:
    """The first line of each, and the line after its last. One that is never closed is none."""
    from markdown_it import MarkdownIt

    tokens = MarkdownIt("js-default").parse("\n".join([*lines, "", _NEXT_SECTION]))
    blocks = [token.map for token in tokens if token.map and token.type in ("fence", "code_block")]
    return [block for block in blocks if block[1] <= len(lines) + 1]


def _ends_cleanly(lines: list[str]) -> bool:
    """Whether the section that holds them ends just where the next begins, for a page and for `lesson_of`."""
    in_code = {number for start, end in _code_blocks(lines) for number in range(start, end)}
    if any(re.match(f" *{_OPENERS}", line) for number, line in enumerate(lines) if number not in in_code):
        return False
    return len(_lesson_lines("\n".join(["## Lesson", *lines, _NEXT_SECTION]))) == len(lines)


def lesson_of(writeup: Writeup) -> str:
    """The text under its `## Lesson` heading, which people may edit. Empty if there is none."""
    return "\n".join(_lesson_lines(writeup.body)).strip()


def _lesson_lines(body: str) -> list[str]:
    lines: list[str] | None = None
    fence = ""
    for line in body.split("\n"):
        mark = re.match(r" {0,3}(`{3,}|~{3,})", line)
        if fence:
            fence = "" if mark and mark[1].startswith(fence) and mark[1] == line.strip() else fence
        elif mark:
            fence = mark[1]
        elif re.match(r"##? ", line):
            if lines is not None:
                break
            lines = [] if line.strip("# \t").lower() in ("lesson", "lessons") else None
            continue
        if lines is not None:
            lines.append(re.sub(rf"^( *)\\{_OPENERS}", r"\1", line))
    return lines or []


def search(words: str, writeups: Sequence[Writeup]) -> list[Writeup]:
    """The write-ups of any kind that hold all the words, in any order and case."""
    wanted = words.casefold().split()
    found = []
    for each in writeups:
        parts = (each.title, each.author, each.job, each.verdict, *each.tools, *each.rules, each.body)
        text = "\n".join(parts).casefold()
        if all(word in text for word in wanted):
            found.append(each)
    return found
