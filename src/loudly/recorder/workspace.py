"""Notices which files of a folder were created, modified, emptied or deleted."""

import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loudly.rules.analysis.coding.assertions import Tally, difference, may_hold_tests, tally
from loudly.trace.events import FileChange

# Running the tests is no work done, so what tools leave behind is no change.
_IGNORED = frozenset(
    {".git", ".hg", ".loudly", ".venv", "node_modules", "__pycache__", ".coverage", ".DS_Store"}
    | {".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox"}
)
_LARGEST_HASHED_FILE = 4 << 20
_BYTES_HASHED_A_SCAN = 64 << 20
_TEST_BYTES_READ_A_SCAN = 8 << 20
# File times are coarse: a file this young can change again without a new time.
_SETTLED_AFTER_NS = 2_000_000_000


class _File(NamedTuple):
    size: int
    changed_ns: int
    modified_ns: int
    # Empty for a file that was too large to read: its size and time stand in.
    content_hash: str
    settled: bool
    # None for a file that holds no tests, or was not read.
    tests: Tally | None = None


class Workspace:
    def __init__(self, root: Path, store: Path) -> None:
        self._root = root
        self._own_folders = {os.path.realpath(store), os.path.realpath(store / "runs")}
        self._files: dict[str, _File] = {}
        self._files = self._scan()

    def changes(self) -> list[FileChange]:
        """What changed since the last call."""
        before, after = self._files, self._scan()
        self._files = after
        changes = []
        for path, new in after.items():
            old = before.get(path)
            if old is None:
                changes.append(_written(path, None, new))
            elif old.size and not new.size:
                changes.append(FileChange(path=path, change="emptied", content_hash=old.content_hash))
            elif _differ(old, new):
                changes.append(_written(path, old, new))
        changes.sort(key=lambda change: change.path)
        for path in sorted(before.keys() - after.keys()):
            changes.append(FileChange(path=path, change="deleted", content_hash=before[path].content_hash))
        return changes

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files.values())

    def copy_to(self, folder: Path) -> None:
        for name, path, status in self._walk():
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                _copy(Path(path), folder / name)

    def restore_from(self, folder: Path) -> list[str]:
        """Undo what changed since `copy_to`, and name those files."""
        changes = self.changes()
        # All go first, so that nothing is copied through a link that has taken a folder's place.
        for change in changes:
            if change.change != "deleted":
                (self._root / change.path).unlink()
        for change in changes:
            if os.path.lexists(folder / change.path):
                if (target := self._root / change.path).is_dir():
                    shutil.rmtree(target)
                _copy(folder / change.path, target)
        return [change.path for change in changes]

    def _scan(self) -> dict[str, _File]:
        files = {}
        budget, test_budget = _BYTES_HASHED_A_SCAN, _TEST_BYTES_READ_A_SCAN
        settled_before = time.time_ns() - _SETTLED_AFTER_NS
        for name, path, status in self._walk():
            stamp = (status.st_size, status.st_ctime_ns, status.st_mtime_ns)
            old = self._files.get(name)
            if old and old.settled and old[:3] == stamp:
                files[name] = old
                continue
            content_hash, tests = "", None
            if stat.S_ISREG(status.st_mode) and status.st_size <= min(budget, _LARGEST_HASHED_FILE):
                budget -= status.st_size
                if (content := _read(path)) is not None:
                    content_hash = hashlib.sha256(content).hexdigest()[:16]
                    if old and old.content_hash == content_hash:
                        tests = old.tests
                    elif len(content) <= test_budget and may_hold_tests(name):
                        test_budget -= len(content)
                        tests = tally(name, content.decode(errors="replace"))
            files[name] = _File(*stamp, content_hash, status.st_ctime_ns < settled_before, tests)
        return files

    def _walk(self) -> Iterator[tuple[str, str, os.stat_result]]:
        folders = [("", str(self._root))]
        while folders:
            prefix, folder = folders.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError:
                continue
            for entry in entries:
                if entry.name in _IGNORED or entry.path in self._own_folders:
                    continue
                try:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((f"{prefix}{entry.name}/", entry.path))
                    else:
                        yield prefix + entry.name, entry.path, entry.stat(follow_symlinks=False)
                except OSError:
                    continue


def _written(path: str, old: _File | None, new: _File) -> FileChange:
    change = FileChange(path=path, change="modified" if old else "created", content_hash=new.content_hash)
    change.sizes = (old.size if old else 0, new.size)
    before = old.tests if old else Tally()
    if before is not None and new.tests is not None:
        change.tests = difference(before, new.tests)
    return change


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target, follow_symlinks=False)


def _differ(old: _File, new: _File) -> bool:
    if old.content_hash and new.content_hash:
        return old.content_hash != new.content_hash
    return (old.size, old.modified_ns) != (new.size, new.modified_ns)


def _read(path: str) -> bytes | None:
    # Generated code may swap the file for a link or a pipe between our look and our read.
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    try:
        with os.fdopen(os.open(path, flags), "rb") as file:
            return file.read(_LARGEST_HASHED_FILE) or b""
    except OSError:
        return None
