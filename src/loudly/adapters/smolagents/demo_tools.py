"""The demo's tools. They work on real files, in one folder."""

import csv
import subprocess
import sys
from pathlib import Path
from typing import Any

from smolagents import tool

_LINES_PER_PAGE = 20


def tools_in(folder: Path) -> dict[str, Any]:
    """The tools by name. Only the demo's own scripts call them, so paths are taken on trust."""

    def read_file(path: str) -> str:
        """Returns the text of a file.

        Args:
            path: The file.
        """
        return (folder / path).read_text(encoding="utf-8")

    def read_page(path: str, page: int) -> str:
        """Returns one page of a long file.

        Args:
            path: The file.
            page: The page, from 1.
        """
        return "\n".join(read_file(path).splitlines()[(page - 1) * _LINES_PER_PAGE : page * _LINES_PER_PAGE])

    def read_orders() -> list[dict[str, Any]]:
        """Returns the orders, each with its `item` and its `price`."""
        rows = csv.DictReader(read_file("orders.csv").splitlines())
        return [{"item": row["item"], "price": float(row["price"])} for row in rows]

    def write_file(path: str, text: str) -> str:
        """Writes a file.

        Args:
            path: The file.
            text: Its new content.
        """
        (folder / path).write_text(text, encoding="utf-8")
        return f"Wrote {path}"

    def save_note(text: str) -> str:
        """Saves a note.

        Args:
            text: The note.
        """
        try:
            return write_file("notes/today.txt", text)
        except FileNotFoundError:
            return "Error: the notes folder does not exist"

    def delete_file(path: str) -> str:
        """Deletes a file.

        Args:
            path: The file.
        """
        (folder / path).unlink()
        return f"Deleted {path}"

    def run_tests() -> dict[str, Any]:
        """Runs the tests. Returns `passed`, and the runner's last line as `summary`."""
        # -B: a __pycache__ folder would be a change to the workspace. -E: PYTHON* variables stay out.
        command = [sys.executable, "-B", "-E", "-m", "unittest"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        return {"passed": done.returncode == 0, "summary": done.stderr.strip().rpartition("\n")[2]}

    functions = (read_file, read_page, read_orders, write_file, save_note, delete_file, run_tests)
    return {function.__name__: tool(function) for function in functions}
