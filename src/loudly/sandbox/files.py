"""The code works in one folder and its tools in another. This tells the model where that matters.

A path is never rewritten: only the tool knows whether a string is one. No file is opened here.
"""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PosixPath, PurePosixPath

from msgspec.structs import replace

from loudly.sandbox.messages import Call, Failure
from loudly.sandbox.refusals import REFUSED
from loudly.sandbox.tracebacks import text_of

_MAX_PATH = 1024
# Of one call's arguments, and of a scratch folder's files.
_MOST_PATHS, _MOST_FILES = 32, 5000
_MOST_NOTES = 5
_NESTS, _PATHS = (list, tuple, dict), (str, PosixPath, PurePosixPath)
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}\Z")
_NOT_FOUND = re.compile(r"(?i)not found|no such file|not exist|n't exist|(?:not|n't) (?:find|open|read)")


class Files:
    def __init__(self, scratch: str, workspace: str | None) -> None:
        self._scratch, self._workspace = Path(scratch), workspace
        self._folder = Path(workspace or scratch)
        self._notes: dict[str, None] = {}
        # A tool that was given a file's full path may have sent or kept it.
        self._handed_over: set[str] = set()

    def briefing(self) -> str:
        """For the model, before it writes any code."""
        fate = (
            "Files there are kept." if self._workspace else "It is temporary: the user cannot get its files."
        )
        return (
            f"Your code's working folder is {self._folder}. {fate} Tools may work in another folder, so give "
            "them a file's full path."
        )

    def blame_for(self, call: Call, error: Exception) -> tuple[str, str] | None:
        """The kind and the advice, if a tool raised this for want of a file that the code has."""
        if isinstance(error, FileNotFoundError) or _says_not_found(text_of(error)):
            for path in _paths(call):
                if self._is_only_here(path):
                    return "policy", f"{REFUSED} {self._whereabouts(call.tool, path)}"
        return None

    def note_call(self, call: Call, result: object) -> None:
        """A tool may report a missing file in words, or take another file of the same name."""
        for path in _paths(call):
            if "." not in path or not _EXTENSION.search(path, len(path) - 9):
                continue
            if path.startswith(os.sep):
                if path.startswith(str(self._scratch)) and os.path.lexists(path):
                    self._handed_over.add(os.path.normpath(path))
            # A tool may know the workspace, but not the scratch folder.
            elif (not self._workspace or _says_not_found(result)) and self._is_only_here(path):
                self._notes[f"Note: {self._whereabouts(call.tool, path)}\n"] = None

    def take_notes(self) -> str:
        notes, self._notes = self._notes, {}
        return "".join(list(notes)[:_MOST_NOTES])

    def explain_missing(self, failure: Failure) -> Failure:
        """The other way round: the code missed a file that lies where the tools work."""
        path = failure.missing_file
        if not path or path.startswith(os.sep) or _identity(path) in (None, _identity(self._folder / path)):
            return failure
        advice = (
            f"{REFUSED} `{path}` is in the user's folder, and your code works in {self._folder}. Get it "
            "through a tool, or tell the user to name that folder as the `workspace`."
        )
        told, _, _ = failure.message.rpartition("\n")
        return replace(failure, kind="policy", message=f"{told}\n{advice}")

    def scratch_files_named_in(self, text: str) -> list[str]:
        """The files of the scratch folder that a text speaks of, and that no tool was given."""
        found = []
        for path in islice(self._scratch_files(), _MOST_FILES):
            name = path.name if "." in path.name and not self._workspace else str(path)
            is_named = name in text and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text)
            if is_named and str(path) not in self._handed_over:
                found.append(str(path.relative_to(self._scratch)))
        return sorted(found)

    def _scratch_files(self) -> Iterator[Path]:
        for folder, folders, names in os.walk(self._scratch):
            # It is also the home folder, where libraries keep their caches.
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (Path(folder, name) for name in names)

    def _is_only_here(self, path: str) -> bool:
        if path.startswith(os.sep) or not path.strip("./"):
            return False
        here = f"{self._folder}/{path}"
        return _exists(here) and _identity(here) != _identity(path)

    def _whereabouts(self, tool: str, path: str) -> str:
        return (
            f"`{tool}` runs outside the sandbox, in another folder, where `{path}` is not your file. Yours "
            f"is {self._folder / path}: if the tool is to read it, pass that full path."
        )


def _paths(call: Call) -> list[str]:
    """The arguments that could be paths, also those in a list or a dict."""
    found = []
    for given in (*call.args, *call.kwargs.values()):
        kind = type(given)
        if kind is str:
            found.append(given)
        elif kind in _NESTS:
            parts = islice(given.values() if kind is dict else given, _MOST_PATHS)
            found += [str(part) for part in parts if type(part) in _PATHS]
        elif kind in _PATHS:
            found.append(str(given))
    return found and [path for path in found[:_MOST_PATHS] if len(path) < _MAX_PATH]


def _says_not_found(said: object) -> bool:
    return isinstance(said, str) and _NOT_FOUND.search(said, 0, 500) is not None


def _exists(path: str) -> bool:
    """Quicker than a `stat` that fails."""
    try:
        return os.access(path, os.F_OK)
    except ValueError:
        return False


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        found = Path(path).stat()
    except (OSError, ValueError):
        return None
    return found.st_dev, found.st_ino
