"""Reviews in progress, in a shared store."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from loudly.store.drafts import Edit
from loudly.store.postgres.connections import Connection
from loudly.store.postgres.tables import lock


@dataclass
class PostgresDrafts:
    transaction: Callable[[], AbstractContextManager[Connection]]

    def get(self, key: str) -> bytes | None:
        with self.transaction() as connection:
            return _Row(connection, key).read()

    def unsaved(self) -> dict[str, bytes]:
        with self.transaction() as connection:
            return dict(connection.execute("SELECT key, body FROM review_drafts WHERE NOT saved").fetchall())

    @contextmanager
    def editing(self, key: str) -> Iterator[Edit]:
        with self.transaction() as connection:
            lock(connection, f"draft {key}")
            yield _Row(connection, key)


@dataclass
class _Row:
    connection: Connection
    key: str

    def read(self) -> bytes | None:
        found = self.connection.execute("SELECT body FROM review_drafts WHERE key = %s", (self.key,))
        return next((body for (body,) in found), None)

    def write(self, body: bytes, *, saved: bool) -> None:
        self.connection.execute(
            "INSERT INTO review_drafts VALUES (%s, %s, %s) "
            "ON CONFLICT (key) DO UPDATE SET saved = excluded.saved, body = excluded.body",
            (self.key, saved, body),
        )

    def delete(self) -> None:
        self.connection.execute("DELETE FROM review_drafts WHERE key = %s", (self.key,))
