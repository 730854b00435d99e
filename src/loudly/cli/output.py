"""Results go to stdout; notes and errors go to stderr."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loudly.render.text import one_line


class UsageError(Exception):
    """The command cannot do what it was asked. Printed without a traceback, and the exit code is 2."""


def use_color() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "0") not in ("", "0"):
        return True
    return sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def screen_width() -> int:
    return max(shutil.get_terminal_size((110, 24)).columns, 60)


def print_json(document: dict[str, Any]) -> None:
    import json

    # ASCII only, so it is the same JSON in every encoding, and holds nothing that a terminal obeys.
    print(json.dumps(document, indent=2))


def note(message: str, label: str = "note") -> None:
    if sys.stdout is not None:
        # Keeps the two streams in order where they share a log.
        sys.stdout.flush()
    print(f"{label}: {one_line(message)}", file=sys.stderr)


def complain(message: str) -> None:
    note(message, "error")


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows Python's warnings as notes, which are escaped: with `--no-stop`, a tripwire's quotes the run."""

    def show(message: Warning | str, category: type, filename: str, lineno: int, *_: object) -> None:
        is_ours = str(message).startswith("loudly: ")
        note(str(message) if is_ours else f"{filename}:{lineno}: {message}", "warning")

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        yield


def confirmed(question: str) -> bool:
    if sys.stdin is None or not sys.stdin.isatty():
        raise UsageError(f"{question} There is no terminal to ask in: add --yes")
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
