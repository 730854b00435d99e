"""A folder's SQLite index. It holds nothing that the run files do not, so it is made anew when in doubt."""

import errno
import logging
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from loudly.store.fingerprint import fingerprint
from loudly.store.folder.refresh import is_current, refresh
from loudly.store.folder.tables import SqliteTables
from loudly.store.locking import locked
from loudly.store.migrations import VERSION, migrate_sqlite_index
from loudly.store.tables import Tables
from loudly.trace.errors import Unreadable

_log = logging.getLogger("loudly")

_T = TypeVar("_T")
# SQLite has no checksums, so damage may also show as a value of the wrong kind.
_FAULTS = (sqlite3.DatabaseError, msgspec.DecodeError, ValueError, TypeError)
# The file is sound, but cannot be used now.
_NO_DAMAGE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_READONLY", "SQLITE_CANTOPEN")
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
_BUSY_SECONDS = 60


class _TooNew(Exception):
    """A later loudly made the index, and may still be using it."""


class Index:
    def __init__(self, folder: Path) -> None:
        self._runs = folder / "runs"
        # A folder of its own, so that it can ignore itself in git wherever the store is.
        self._folder = folder / "index"
        self._path = self._folder / "runs.sqlite"
        self._in_memory: sqlite3.Connection | None = None
        self._memory_lock = threading.Lock()

    def ask(self, question: Callable[[Tables], _T]) -> _T:
        """The answer, as of the run files now."""
        rules = fingerprint()
        with suppress(*_FAULTS), closing(self._connect()) as db:
            db.execute("BEGIN")
            if _version(db) == VERSION and is_current(db, self._runs, rules):
                return question(SqliteTables(db))
        # Reading makes no store where there is none.
        if os.path.isdir(self._runs):  # noqa: PTH112 - calm about permissions
            try:
                return self._ask_on_disk(question, rules)
            except (OSError, _TooNew, *_FAULTS) as error:
                if self._in_memory is None and _lacks_room(error):
                    _log.warning("%s cannot be written, so it is kept in memory: %s", self._path, error)
        with self._memory_lock:
            try:
                return self._ask_in_memory(question, rules)
            except sqlite3.Error as error:
                raise Unreadable(str(self._runs), f"SQLite cannot index these runs: {error}") from error

    def _ask_on_disk(self, question: Callable[[Tables], _T], rules: str) -> _T:
        self._folder.mkdir(0o700, exist_ok=True)
        # A full disk or a kill may have left it empty.
        with (self._folder / ".gitignore").open("ab") as file:
            if not file.tell():
                file.write(b"*\n")
        with locked(self._folder / "lock"):
            try:
                with closing(self._create()) as db:
                    return self._refreshed(db, question, rules)
            except _FAULTS as error:
                if _name(error).startswith(_NO_DAMAGE) or _lacks_room(error):
                    raise
            for suffix in ("-journal", ""):
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            with closing(self._create()) as db:
                return self._refreshed(db, question, rules)

    def _ask_in_memory(self, question: Callable[[Tables], _T], rules: str) -> _T:
        """For a store that cannot be written. It starts from the index on disk, if that is of use."""
        if self._in_memory is None:
            self._in_memory = _memory()
            with suppress(*_FAULTS), closing(self._connect()) as db:
                db.execute("BEGIN")
                if _version(db):
                    db.backup(self._in_memory)
        with suppress(_TooNew, *_FAULTS):
            return self._refreshed(self._in_memory, question, rules)
        self._in_memory.close()
        self._in_memory = _memory()
        return self._refreshed(self._in_memory, question, rules)

    def _refreshed(self, db: sqlite3.Connection, question: Callable[[Tables], _T], rules: str) -> _T:
        if (version := _version(db)) > VERSION:
            raise _TooNew
        if version < VERSION:
            with db:
                db.execute("BEGIN IMMEDIATE")
                migrate_sqlite_index(db, version)
                db.execute(f"PRAGMA user_version = {VERSION}")
        tables = SqliteTables(db)
        if not is_current(db, self._runs, rules):
            refresh(db, tables, self._runs, rules)
        return question(tables)

    def _create(self) -> sqlite3.Connection:
        # Only when it is missing: closing a file drops the locks that this process's readers hold on it.
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        db = self._connect()
        try:
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA cache_size = -32000")
        except BaseException:
            db.close()
            raise
        return db

    def _connect(self) -> sqlite3.Connection:
        # No write-ahead log: it works neither in a read-only folder nor on a network drive.
        address = f"{self._path.absolute().as_uri()}?mode=rw"
        return sqlite3.connect(address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)

    def __del__(self) -> None:
        if self._in_memory is not None:
            self._in_memory.close()


def _name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _lacks_room(error: Exception) -> bool:
    return _name(error) in _NO_ROOM or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def _memory() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
