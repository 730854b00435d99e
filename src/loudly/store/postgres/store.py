"""The shared store: runs, findings and tallies in PostgreSQL.

Writers cannot deadlock, since all lock in one order: runs' ids, then rows of `bodies` by id, then the
tallies. Only the last is common to all, and it is taken after the runs have been checked.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from loudly.rules.stored_run import check_run
from loudly.store import admission, run_files
from loudly.store.base import Receipt
from loudly.store.fingerprint import fingerprint
from loudly.store.indexed import IndexedStore
from loudly.store.keys import id_range, storable
from loudly.store.postgres.connections import Connection, Connections
from loudly.store.postgres.drafts import PostgresDrafts
from loudly.store.postgres.tables import PostgresTables, bring_up_to_date, insert_rows, known_version, lock
from loudly.store.rows import Rows, rows_of
from loudly.store.tables import Tables
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

_log = logging.getLogger("loudly")

_T = TypeVar("_T")
_CHECKED_AT_ONCE = 20
_DELETED_AT_ONCE = 200


class PostgresStore(IndexedStore):
    def __init__(self, url: str) -> None:
        self._connections = Connections(url)
        self._is_migrated = False
        # Without the password.
        self.location = self._connections.location

    @property
    def drafts(self) -> PostgresDrafts:
        return PostgresDrafts(self.connection)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """In a transaction of its own, which commits unless the block raises. Faults become `Unreadable`."""
        if not self._is_migrated:
            with self._connections.transaction() as connection:
                bring_up_to_date(connection, self.location)
            self._is_migrated = True
        with self._connections.transaction() as connection:
            yield connection

    def ids(self, newest: int | None = None) -> list[str]:
        sql = (
            "SELECT id FROM bodies LEFT JOIN runs USING (id) "
            "ORDER BY COALESCE(started, stored) DESC, id DESC LIMIT %s"
        )
        with self.connection() as connection:
            return [run_id for (run_id,) in connection.execute(sql, (newest or None,))][::-1]

    def matching(self, prefix: str) -> list[str]:
        ids = sorted(self.starting_with([prefix]))
        return [prefix] if prefix in ids else ids

    def starting_with(self, prefixes: Iterable[str]) -> set[str]:
        # OFFSET keeps each range a look-up in the index, whatever the planner guesses of its size.
        sql = (
            "SELECT id FROM unnest(%s::text[], %s::text[]) AS ends (low, high), "
            "LATERAL (SELECT id FROM bodies WHERE id >= low AND id < high OFFSET 0) AS found"
        )
        ranges = list(map(id_range, prefixes))
        with self.connection() as connection:
            found = connection.execute(sql, ([low for low, _ in ranges], [high for _, high in ranges]))
            return {run_id for (run_id,) in found}

    def read(self, run_id: str) -> Run:
        with self.connection() as connection:
            run = self._stored(connection, run_id)
        if run is None:
            raise Unreadable(self._source(run_id), "no such run")
        return run

    def add(self, run: Run) -> Receipt:
        with self.connection() as connection:
            admitted, is_new = admission.admit(run, partial(self._claimed, connection))
            if is_new:
                self._write(connection, [admitted])
        return Receipt(admitted.id, admitted.start.job, is_new)

    def put(self, run: Run) -> Receipt:
        return self.put_all([run])[0]

    def put_all(self, runs: Sequence[Run]) -> list[Receipt]:
        """As `put`, for runs of different ids: all or none, in about as many round trips as one takes."""
        runs = list(map(admission.as_named, runs))
        with self.connection() as connection:
            lock(connection, *(f"run {run.id}" for run in runs))
            self._write(connection, runs)
        return [Receipt(run.id, run.start.job, True) for run in runs]

    def delete(self, run_ids: Iterable[str]) -> list[str]:
        wanted, gone = list(dict.fromkeys(map(storable, run_ids))), set()
        sql = "SELECT id FROM bodies WHERE id = ANY(%s) ORDER BY id FOR UPDATE"
        for start in range(0, len(wanted), _DELETED_AT_ONCE):
            with self.connection() as connection:
                ids = [
                    each for (each,) in connection.execute(sql, [wanted[start : start + _DELETED_AT_ONCE]])
                ]
                connection.execute("DELETE FROM bodies WHERE id = ANY(%s)", (ids,))
                _index(connection, ids, [])
            gone.update(ids)
        return [run_id for run_id in wanted if run_id in gone]

    def damaged(self, since_run: str | None = None) -> list[Unreadable]:
        sql = (
            "SELECT id, fault FROM bodies AS damaged WHERE fault IS NOT NULL AND NOT EXISTS ("
            "SELECT 1 FROM bodies LEFT JOIN runs USING (id) WHERE id = ? "
            "AND (COALESCE(started, stored), id) > (damaged.stored, damaged.id)) ORDER BY id"
        )
        found = self._ask(lambda tables: list(tables.db.execute(sql, (since_run,))))
        return [Unreadable(self._source(run_id), fault) for run_id, fault in found]

    def _ask(self, question: Callable[[Tables], _T]) -> _T:
        self._refresh(fingerprint())
        with self.connection() as connection:
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            return question(PostgresTables(connection))

    def _refresh(self, rules: str) -> None:
        with self.connection() as connection:
            known_version(connection, self.location)
            [ends] = connection.execute("SELECT MIN(rules), MAX(rules) FROM bodies")
        if set(ends) <= {rules, None}:
            return
        _log.warning("%s has runs checked by other rules or settings: checking them again", self.location)
        # First what no other process has taken, then a wait for the rest. Each is one walk along the ids,
        # so that it ends even while a process with other rules undoes it.
        for locking in ("FOR UPDATE SKIP LOCKED", "FOR UPDATE"):
            after: str | None = ""
            while after is not None:
                after = self._check_again(rules, after, locking)

    def _check_again(self, rules: str, after: str, locking: str) -> str | None:
        """One batch. Gives its last id, or None when no run is left."""
        sql = f"SELECT id, stored FROM bodies WHERE rules <> %s AND id > %s ORDER BY id LIMIT %s {locking}"
        with self.connection() as connection:
            stale = connection.execute(sql, (rules, after, _CHECKED_AT_ONCE)).fetchall()
            checked = []
            for run_id, stored in stale:
                fault = None
                try:
                    if run := self._stored(connection, run_id):
                        checked.append((_rows(run, run_id), stored))
                except Unreadable as error:
                    fault = storable(error.reason)
                update = "UPDATE bodies SET rules = %s, fault = %s WHERE id = %s"
                connection.execute(update, (rules, fault, run_id))
            ids: list[str] = [run_id for run_id, _ in stale]
            _index(connection, ids, checked)
        return ids[-1] if ids else None

    def _write(self, connection: Connection, runs: Sequence[Run]) -> None:
        known_version(connection, self.location)
        rules, bodies, checked = fingerprint(), [], []
        for run in runs:
            body, now = b"".join(run_files.lines(run)), time.time()
            bodies.append((run.id, now, rules, body))
            # Checked as it will be read, so that checking it again finds the same.
            checked.append((_rows(run_files.parse(body, self._source(run.id)), run.id), now))
        insert_rows(
            connection,
            "bodies (id, stored, rules, body)",
            sorted(bodies),
            "ON CONFLICT (id) DO UPDATE "
            "SET stored = excluded.stored, rules = excluded.rules, body = excluded.body, fault = NULL",
        )
        _index(connection, [run.id for run in runs], checked)

    def _claimed(self, connection: Connection, run_id: str) -> Run | None:
        lock(connection, f"run {run_id}")
        return self._stored(connection, run_id)

    def _stored(self, connection: Connection, run_id: str) -> Run | None:
        sql = "SELECT body FROM bodies WHERE id = %s"
        found = connection.execute(sql, (storable(run_id),), binary=True).fetchone()
        return run_files.parse(found[0], self._source(run_id)) if found else None

    def _source(self, run_id: str) -> str:
        return f"{self.location}#{run_id}"


def _rows(run: Run, run_id: str) -> Rows:
    return rows_of(run, replace(check_run(run), id=run_id))


def _index(connection: Connection, old: list[str], new: list[tuple[Rows, float]]) -> None:
    if not old:
        return
    lock(connection, "tallies")
    tables = PostgresTables(connection)
    tables.remove(old)
    tables.insert_all(new)
