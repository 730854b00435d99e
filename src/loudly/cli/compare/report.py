"""Prints a comparison, and saves its write-up."""

import argparse
import os
from pathlib import Path

import msgspec

from loudly import settings
from loudly.cli.output import UsageError, note, print_json, screen_width, use_color
from loudly.cli.reading import Reading
from loudly.render.text import aligned, one_line, paint, wrapped
from loudly.studies import provenance, writeups
from loudly.studies.compare.results import Comparison
from loudly.studies.compare.writeup import LEGEND, tables, writeup_of


def check_saving(author: str | None) -> None:
    """Raises if a write-up would have no author, or no place. Nothing is written."""
    writeups.author(author)
    folder = settings.reviews_folder().absolute()
    nearest = next((each for each in (folder, *folder.parents) if os.path.lexists(each)), folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"--save cannot keep a write-up: {nearest} is not a folder that you can write to")


def print_comparison(
    comparison: Comparison, job: str | None, args: argparse.Namespace, reading: Reading | None = None
) -> None:
    """Saves it too, with --save. `job` is None for runs of several jobs."""
    document = msgspec.to_builtins(comparison) | {"unreadable": [], "skipped": []}
    try:
        if args.save:
            document["saved"] = str(_save(comparison, job, args))
    finally:
        # A write-up that cannot be saved must not lose the result.
        if args.format == "json":
            print_json(reading.document(document) if reading else document)
        else:
            print(_text(comparison, screen_width(), use_color()))
    if args.save:
        note(document["saved"], "saved")


def _save(comparison: Comparison, job: str | None, args: argparse.Namespace) -> Path:
    writeup = writeup_of(
        comparison,
        author=writeups.author(args.author),
        job=job or "compare",
        versions=provenance.versions(),
        command=provenance.command_line(args.argv),
    )
    return writeups.save(writeup)


def _text(comparison: Comparison, width: int, color: bool) -> str:
    def prose(text: str, indent: str = "  ") -> str:
        return "\n".join(wrapped(one_line(text), width, indent))

    blocks = [_table(rows, color) for rows in tables(comparison, one_line)]
    blocks.append("\n".join([prose(LEGEND, ""), *(prose(f"note: {each}") for each in comparison.notes)]))
    needs = [prose(f"needed: {need}") for need in comparison.needed]
    return "\n\n".join([*blocks, "\n".join([paint(prose(comparison.verdict), "bold", color), *needs])])


def _table(rows: list[list[str]], color: bool) -> str:
    head, *lines = aligned(rows)
    return "\n".join([paint(head, "bold", color), *lines])
