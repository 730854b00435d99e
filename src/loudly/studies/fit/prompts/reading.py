"""Reads a prompt history: text, Markdown, CSV, or the user's turns of chat JSON."""

import re
import sys
from pathlib import Path

from loudly.importers.source import Source
from loudly.studies.fit.prompts.from_json import from_json
from loudly.studies.fit.prompts.from_table import from_table, opens_with_header
from loudly.studies.fit.prompts.from_text import from_text
from loudly.studies.fit.prompts.history import MAX_BYTES, History
from loudly.studies.fit.prompts.wording import prose
from loudly.studies.saved_text import saved_text
from loudly.trace.errors import Unreadable


def read(name: str) -> History:
    """`name` is a file, `FILE.csv:COLUMN` or `-`. Raises `Unreadable`."""
    column = None
    if not Path(name).exists() and (parts := re.fullmatch(r"(.+?\.\w+|-):(.+)", name)):
        name, column = parts.groups()
    notes: list[str] = []
    text = _text(name, notes)
    suffix = Path(name).suffix.lower()
    if column is not None or suffix in (".csv", ".tsv"):
        prompts, read_as = from_table(name, text, column)
    elif suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(?:\[\s*[\[{"]|\{\s*")', text):
        prompts, read_as = from_json(Source(name, text.encode(), notes=notes)), "JSON, the user's turns"
    elif suffix not in (".md", ".markdown") and opens_with_header(text):
        prompts, read_as = from_table(name, text, None)
    else:
        prompts, read_as = from_text(text)
    prompts = [prompt for prompt in prompts if prose(prompt.text).strip()]
    if not prompts:
        raise Unreadable(name, f"it holds no prompts outside code blocks (read as {read_as})")
    return History(name, prompts, read_as, notes)


def _text(name: str, notes: list[str]) -> str:
    if Path(name).is_dir():
        raise Unreadable(name, "it is a folder: name the files in it")
    try:
        if name == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(name).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise Unreadable(name, "no such file") from None
    except OSError as error:
        raise Unreadable(name, error.strerror or str(error)) from None
    if len(data) > MAX_BYTES:
        raise Unreadable(name, f"it is larger than {MAX_BYTES:,} bytes: give a sample of it")
    try:
        return saved_text(data, notes).replace("\xa0", " ")
    except ValueError as error:
        raise Unreadable(name, str(error)) from None
