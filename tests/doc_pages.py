"""The README and the pages under docs/, and the code blocks in them."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
MARKS = ("not run", "file", "output of", "agent's code")
# A part of a page that manual_reference.py writes.
GENERATED = re.compile(r"(?s)<!-- generated: (\w+) -->\n.*?<!-- end -->")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    # The titles that it stands under, the outermost first.
    headings: tuple[str, ...]
    # From `<!-- MARK: VALUE -->` just above it.
    mark: str = ""
    value: str = ""


def source(page):
    return (ROOT / page).read_text(encoding="utf-8")


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def inline(text, kind):
    return [child for token in tokens(text) for child in token.children or () if child.type == kind]


def blocks(page, text=None):
    found, headings, mark = [], [], ()
    parsed = tokens(source(page) if text is None else text)
    for token, following in zip(parsed, [*parsed[1:], None], strict=True):
        if token.type == "heading_open":
            headings[int(token.tag[1]) - 1 :] = [following.content]
        elif token.type == "html_block" and re.match("<!--(?! generated: | end -->)", token.content):
            comment = re.fullmatch(rf"<!-- ({'|'.join(MARKS)}): (\S.*) -->\n", token.content)
            assert comment and following and following.type == "fence", (
                f"{page}:{token.map[0] + 1}: write `<!-- MARK: VALUE -->` above a block, with one of {MARKS}"
            )
            mark = comment.groups()
        elif token.type in ("fence", "code_block"):
            found.append(
                Block(f"{page}:{token.map[0] + 1}", token.info, token.content, tuple(headings), *mark)
            )
            mark = ()
    return found


def python_under(page, heading):
    """For a test that goes further with an example."""
    return [block.text for block in blocks(page) if block.language == "python" and heading in block.headings]
