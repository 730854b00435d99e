"""Keeps the rebuild from repeating what the code itself wrote."""

import ast
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loudly import settings
from loudly.recorder.workspace import Workspace
from loudly.rules.analysis.writes import CODE_THAT_WRITES

_LARGEST_COPY = 1 << 30
_WRITES = re.compile(CODE_THAT_WRITES + r"""|\bopen\([^\n]*["'][rbt]?[wax+][bt+]{0,2}["']""")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@contextmanager
def undoing_changes(folder: Path, restored: list[str]) -> Iterator[bool]:
    """Undoes changes to the folder, and adds their paths to `restored`. Gives False if it has no copy."""
    workspace = Workspace(folder, settings.store_folder())
    copy = Path(tempfile.mkdtemp(prefix="loudly-resume-"))
    try:
        if copied := workspace.size <= _LARGEST_COPY:
            workspace.copy_to(copy)
    except OSError:
        copied = False
    try:
        yield copied
    finally:
        if copied:
            restored += workspace.restore_from(copy)
        # Not reached if the files could not be put back, so that the copy is still there.
        shutil.rmtree(copy, ignore_errors=True)


class WriteFilter:
    """Judges by its words which code may write. It remembers such functions from step to step."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def without_writes(self, code: str) -> tuple[str, list[int]]:
        """The code without the top-level statements that may write, and their lines."""
        try:
            body = ast.parse(code).body
            kept, lines = [], []
            for statement in body:
                writes = self._writes(statement)
                if writes and not isinstance(statement, _DEFINITIONS):
                    lines.append(statement.lineno)
                    continue
                if writes and isinstance(statement, _DEFINITIONS):
                    self._names.add(statement.name)
                kept.append(statement)
            return ("\n".join(map(ast.unparse, kept)) if lines else code), lines
        except (SyntaxError, ValueError, RecursionError):
            return code, []

    def _writes(self, statement: ast.stmt) -> bool:
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        return bool(names & self._names or _WRITES.search(ast.unparse(statement)))
