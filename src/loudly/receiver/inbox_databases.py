"""Where an inbox lies: in a SQLite file beside a folder store, or in a shared store's PostgreSQL."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from loudly.store import migrations
from loudly.store.base import Store
from loudly.store.locking import locked
from loudly.trace.runfile.appending import prepare_folder


class Session:
    """A connection, with `?` for parameters in both databases."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._is_sqlite = isinstance(connection, sqlite3.Connection)
        self._mark = "?" if self._is_sqlite else "%s"
        self.skip_locked = "" if self._is_sqlite else " FOR UPDATE SKIP LOCKED"

    def rows(self, sql: str, *values: object) -> list[Any]:
        # As text, PostgreSQL would send bytes in hex.
        options = {} if self._is_sqlite else {"binary": True}
        return list(self._connection.execute(sql.replace("?", self._mark), values, **options).fetchall())

    def among(self, sql: str, values: Sequence[str], *first: str) -> list[Any]:
        """The rows of a query that ends with a column, where that column has one of the values."""
        if not self._is_sqlite:
            return self.rows(f"{sql} = ANY(?)", *first, list(values))
        parts = (values[at : at + 500] for at in range(0, len(values), 500))
        return [
            row
            for part in parts
            for row in self.rows(f"{sql} IN ({','.join('?' * len(part))})", *first, *part)
        ]

    def insert(self, table: str, rows: Sequence[Sequence[object]], then: str = "") -> None:
        """In their order. `then` may say what to do on a conflict."""
        if not self._is_sqlite:
            from loudly.store.postgres.tables import insert_rows

            insert_rows(self._connection, table, rows, then)
        elif rows:
            self.many(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))}) {then}", rows)

    def change(self, sql: str, *values: object) -> None:
        self._connection.execute(sql.replace("?", self._mark), values)

    def many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            with closing(self._connection.cursor()) as cursor:
                cursor.executemany(sql.replace("?", self._mark), rows)

    def begin_writing(self) -> None:
        if self._is_sqlite:
            self._connection.execute("BEGIN IMMEDIATE")


class Database(Protocol):
    def reading(self) -> AbstractContextManager[Session]: ...

    def writing(self) -> AbstractContextManager[Session]:
        """A transaction, which is on disk when it ends."""

    def claiming(self) -> AbstractContextManager[Session]:
        """No other claim gets the traces that this one selects with `skip_locked`."""

    def exists(self) -> bool:
        """False until a span comes, so that a server that only shows runs writes nothing."""

    def close(self) -> None: ...


def database_of(store: Store) -> Database:
    connection = getattr(store, "connection", None)
    return Postgres(connection, store.location) if connection else Sqlite(Path(store.location))


class Sqlite:
    def __init__(self, store_folder: Path) -> None:
        self._folder = store_folder / "inbox"
        self._path = self._folder / "spans.sqlite"
        self._opening = threading.Lock()
        # Held open, since the last connection to close rewrites the log into the file.
        self._anchor: sqlite3.Connection | None = None

    def reading(self) -> AbstractContextManager[Session]:
        return self._session("")

    def writing(self) -> AbstractContextManager[Session]:
        return self._session("BEGIN IMMEDIATE")

    @contextmanager
    def claiming(self) -> Iterator[Session]:
        # Not the database's own lock, which would keep spans out while a run is made.
        self._prepare()
        with locked(self._folder / ".claim"), self.reading() as session:
            yield session

    def exists(self) -> bool:
        return self._path.exists()

    def close(self) -> None:
        with self._opening:
            if self._anchor:
                self._anchor.close()
            self._anchor = None

    @contextmanager
    def _session(self, begin: str) -> Iterator[Session]:
        self._prepare()
        with closing(self._connect()) as connection, connection:
            connection.execute(begin)
            self._known_version(connection)
            yield Session(connection)

    def _known_version(self, connection: sqlite3.Connection) -> int:
        """Another process may migrate the inbox at any time."""
        return migrations.supported(connection.execute("PRAGMA user_version").fetchone()[0], str(self._path))

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _prepare(self) -> None:
        with self._opening:
            if self._anchor and self.exists():
                return
            if self._anchor:
                self._anchor.close()
                self._anchor = None
            prepare_folder(self._folder)
            with locked(self._folder / ".lock"), ExitStack() as on_failure:
                self._path.touch(0o600)
                connection = on_failure.enter_context(closing(self._connect()))
                connection.execute("PRAGMA page_size = 16384")
                connection.execute("PRAGMA journal_mode = WAL")
                if (version := self._known_version(connection)) < migrations.VERSION:
                    with connection:
                        connection.execute("BEGIN IMMEDIATE")
                        migrations.migrate_sqlite_inbox(connection, version)
                        connection.execute(f"PRAGMA user_version = {migrations.VERSION}")
                on_failure.pop_all()
            self._anchor = connection


class Postgres:
    """The store migrates these tables with its own."""

    def __init__(self, connection: Callable[[], AbstractContextManager[Any]], location: str) -> None:
        self._connection = connection
        self._location = location

    @contextmanager
    def reading(self) -> Iterator[Session]:
        # Here, since psycopg is an extra.
        from loudly.store.postgres.tables import known_version

        with self._connection() as connection:
            known_version(connection, self._location)
            yield Session(connection)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self.reading() as session:
            # A 200 promises the disk, even where the database's default does not.
            session.rows(
                "SELECT set_config('synchronous_commit', 'on', true) "
                "WHERE current_setting('synchronous_commit') = 'off'"
            )
            yield session

    claiming = reading

    def exists(self) -> bool:
        return True

    def close(self) -> None:
        """The connections are the store's."""
