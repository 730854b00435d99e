"""The bytes of a live run file, on a disk that may fill up and empty again.

While a file is behind, it ends with a note named `events-lost` that has no newline, and is taken back when
the file catches up. If the run ends first, the note stays, with the number of missing `events` as its data,
and the `end` follows. The last lines may give way to these two, and in a stopped run so may the first
line's task and tools. With no room even for its first line, a run leaves no file.
"""

import os
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from loudly.trace.runfile import journal, liveness

_FLAGS = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
# Ends a file that is behind its run. It has no newline, so whoever follows the file waits before it.
_BEHIND = b'{"kind":"note","name":"events-lost"}'


class Appender:
    """Whole lines, in order. Those that the disk refuses wait in `backlog`."""

    def __init__(self, path: Path) -> None:
        self._descriptor: int | None = None
        self.backlog = bytearray()
        self._path = path
        self._written = 0
        self._is_ours = True
        _appenders.add(self)

    def add(self, line: bytes) -> None:
        """After an exception, the line is in the backlog."""
        if self._descriptor is not None and not self.backlog:
            try:
                if os.write(self._descriptor, line) == len(line):
                    self._written += len(line)
                    return
            except OSError:
                pass
            self.backlog += line
            self._write_backlog(self._descriptor)
        else:
            self.backlog += line
            self.catch_up()

    def catch_up(self) -> None:
        if not (self._is_ours and self.backlog):
            return
        if self._descriptor is None:
            self._descriptor = self._create()
        else:
            # Tried with blanks, so that the note stays in place for as long as the disk is full.
            _write_or_undo(self._descriptor, b" " * (self.backlog.index(b"\n") + 1))
        if self.backlog:
            self._write_backlog(self._descriptor)

    def make_room(self, size: int) -> None:
        """Moves the last lines back to the backlog, unless this many bytes fit after them."""
        if self._descriptor is None:
            return
        os.ftruncate(self._descriptor, self._written)
        try:
            _write_or_undo(self._descriptor, b" " * size)
        except OSError:
            data = self.read()
            if kept := data.rfind(b"\n", 0, max(len(data) - size, 0)) + 1:
                self.backlog[:0], self._written = data[kept:], kept
        os.ftruncate(self._descriptor, self._written)

    def end_with(self, tail: bytes) -> None:
        """After `make_room`. The tail is no part of what `read` gives."""
        if self._descriptor is not None:
            _write_or_undo(self._descriptor, tail)

    def rewrite(self, lines: bytes) -> None:
        """Puts these in place of all that is written, if they are no longer. `read` then gives nothing."""
        if self._descriptor is not None and len(lines) <= self._written:
            self.backlog[:0], self._written = self.read(), 0
            # The opening brace stays, so that the file keeps its block of the disk.
            os.ftruncate(self._descriptor, 1)
            _write_or_undo(self._descriptor, lines[1:])

    def read(self) -> bytes:
        """All but the backlog."""
        if not self._written:
            return b""
        own = self._descriptor
        with open(self._path if own is None else own, "rb", closefd=own is None) as file:
            file.seek(0)
            return file.read(self._written)

    def rescue_if_deleted(self) -> bool:
        """Once it is closed, a deleted file can no longer be read."""
        if self._descriptor is None or os.fstat(self._descriptor).st_nlink:
            return False
        self.backlog[:0], self._written = self.read(), 0
        self.let_go()
        return True

    def let_go(self) -> None:
        descriptor, self._descriptor, self._is_ours = self._descriptor, None, False
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    __del__ = let_go

    def _create(self) -> int:
        """The file appears locked and with its first line, so no reader and no kill finds it empty."""
        path = self._path = self._path.absolute()
        # Windows cannot rename an open file.
        draft = path if sys.platform == "win32" else path.with_name(f".{path.stem}.part")
        first = self.backlog.index(b"\n") + 1
        prepare_folder(path.parent)
        if os.path.lexists(path):
            raise FileExistsError("it exists already")
        with _no_fork, journal.noting(path):
            descriptor = self._descriptor = os.open(draft, _FLAGS, 0o600)
        try:
            # Some network file systems have no locks. The run is worth recording all the same.
            with suppress(OSError):
                liveness.hold(descriptor)
            _write_or_undo(descriptor, self.backlog[:first])
            if draft != path:
                with journal.noting(path):
                    draft.rename(path)
        except BaseException:
            self._descriptor = None
            os.close(descriptor)
            draft.unlink(missing_ok=True)
            raise
        self._written = first
        del self.backlog[:first]
        return descriptor

    def _write_backlog(self, descriptor: int) -> None:
        done = 0
        os.ftruncate(descriptor, self._written)
        try:
            while done < len(self.backlog):
                line = self.backlog[done : self.backlog.index(b"\n", done) + 1]
                _write_or_undo(descriptor, line)
                done += len(line)
        finally:
            self._written += done
            del self.backlog[:done]
            if self.backlog:
                with suppress(OSError):
                    self.make_room(len(_BEHIND))
                    self.end_with(_BEHIND)


def prepare_folder(runs: Path) -> None:
    """Makes the folder of run files, private and ignored by git."""
    # `mkdir(parents=True)` would give the mode to the last folder alone.
    for folder in () if runs.is_dir() else (*reversed(runs.parents), runs):
        if not folder.is_dir():
            folder.mkdir(0o700, exist_ok=True)
    # A store that is also a repository's root must not have all its files ignored.
    ignore = (runs if (runs.parent / ".git").exists() else runs.parent) / ".gitignore"
    with suppress(OSError), ignore.open("xb", buffering=0) as file:
        try:
            file.write(b"*\n")
        except OSError:
            # An empty one would stay for good, and ignore nothing.
            ignore.unlink()


def _write_or_undo(descriptor: int, data: bytes | bytearray) -> None:
    size, done = os.fstat(descriptor).st_size, 0
    try:
        while done < len(data):
            more = os.write(descriptor, data[done:])
            if not more:
                raise OSError("the disk takes no more")
            done += more
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, size)
        raise


_appenders: weakref.WeakSet[Appender] = weakref.WeakSet()
# Held until a new descriptor is where a child can find it.
_no_fork = threading.RLock()


def _disown_files() -> None:
    """A forked child shares its parent's files and their locks. It lets go, and records in memory."""
    global _no_fork
    _no_fork = threading.RLock()
    for appender in list(_appenders):
        appender.let_go()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _no_fork.acquire(),
        after_in_parent=lambda: _no_fork.release(),
        after_in_child=_disown_files,
    )
