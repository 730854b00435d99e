"""The files that a folder or a pattern stands for, in a stable order."""

import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loudly.importers.files import agent_homes
from loudly.trace.errors import Unreadable

_NEVER_WALKED = frozenset({"node_modules", "__pycache__", "site-packages"})
# The folders of a store that hold no runs, and the file that each is known by.
_STORE_INTERNALS = {"index": "runs.sqlite", "inbox": "spans.sqlite", "drafts": "drafts.lock"}


@dataclass(frozen=True)
class Skipped:
    """A file in a folder that is no trace."""

    source: str
    reason: str


def matches(name: str) -> list[str]:
    """What a pattern stands for, since the shells of Windows pass it on as it was typed."""
    if {"*", "?"}.isdisjoint(name) or os.path.lexists(name):
        return []
    return sorted(glob.glob(name, recursive=True))  # noqa: PTH207 - the pattern may be absolute


def exists(name: str) -> bool:
    """Unlike `Path.exists`, lets "permission denied" and its kin through, since they name the cause."""
    try:
        Path(name).lstat()
    except (FileNotFoundError, ValueError):
        return False
    return True


def walk(top: str) -> Iterator[Path | Skipped | Unreadable]:
    errors: list[OSError] = []
    for parent, folders, files in os.walk(top, onerror=errors.append):
        folders[:] = sorted(
            name for name in folders if _is_walked(parent, name) and not _is_store_internal(parent, name)
        )
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        for folder in [Path(parent, name) for name in folders]:
            if _false_on_os_error(agent_homes.holds_other_files, folder.absolute()):
                folders.remove(folder.name)
                yield Skipped(str(folder), "a coding agent's other files: name the folder to have it read")
            elif os.path.islink(folder):  # noqa: PTH114 - does not raise for a folder that we may not search
                yield Skipped(str(folder), "a link to a folder: name it to have it read")
    for error in errors:
        yield Unreadable(str(error.filename), error.strerror or str(error))


def _is_store_internal(parent: str, folder: str) -> bool:
    return folder in _STORE_INTERNALS and os.path.lexists(Path(parent, folder, _STORE_INTERNALS[folder]))


def _false_on_os_error(test: Callable[[Path], bool], folder: Path) -> bool:
    """A folder that we may not search is reported when the walk comes to it."""
    try:
        return test(folder)
    except OSError:
        return False


def _is_walked(parent: str, folder: str) -> bool:
    if _false_on_os_error(agent_homes.is_home, Path(parent, folder)):
        return True
    return folder == ".loudly" or not (folder.startswith(".") or folder in _NEVER_WALKED)
