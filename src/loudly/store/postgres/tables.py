"""The shared tables on PostgreSQL: writing many runs at once, searching terms, locks and migrations.

No table is partitioned. If that is needed, each of these is a new step in `store.migrations`:

- `runs`, `findings`, `tools` and `terms` by ranges of `place`, a week each. Pruning would drop a part and its
  tallies. The unique index on `runs.id` cannot span parts, so ids would need a table from id to `place`.
- `bodies`, which has most of the bytes, by the same weeks. Its key must first gain `place`.
- The inbox's tables by a hash of `trace_id`. They have nearly all writes and dead rows, and no query joins
  them to runs, so they could even move to another database.
- Not `weekly_*` or `specs`, which grow with weeks, jobs and tools.

Partitions would not lift the one lock on the tallies, which a write holds for a dozen round trips however
many runs it has. A million live runs a day, each written six times, are 70 writes a second. Batches of seven
allow about 500, so one database ends near seven million runs a day.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg

from loudly.store import migrations
from loudly.store.postgres import search as full_text
from loudly.store.postgres.connections import Connection
from loudly.store.rows import Rows
from loudly.store.tables import DROP_UNUSED, TALLIES, Tables, places_for, records
from loudly.store.words import Query

# The protocol's limit for one statement.
_MAX_PARAMETERS = 65_535
_PLACES = "place = ANY(CAST(? AS BIGINT[]))"
_ALL_TALLIES = [tally.format(places=_PLACES) for tally in TALLIES.values()]


class _Database:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        return self._connection.execute(sql.replace("?", "%s"), parameters)


class PostgresTables(Tables):
    def __init__(self, connection: Connection) -> None:
        super().__init__(_Database(connection))
        self._connection = connection

    def insert_all(self, runs: Sequence[tuple[Rows, float]]) -> None:
        """Runs that are not there, each with when the store got it. Any number take a few statements."""
        if not runs:
            return
        places, tables = self._free_places(runs), defaultdict(list)
        for (rows, stored), place in zip(runs, places, strict=True):
            for table, values in records(rows, place, stored):
                tables[table].append(values)
            tables["terms"].append((place, rows.terms))
            tables["words"] += full_text.records(place, rows)
        for table, new in tables.items():
            insert_rows(self._connection, table, new)
        specs = {spec for rows, _ in runs for spec in rows.specs.items()}
        insert_rows(self._connection, "specs", list(specs), "ON CONFLICT DO NOTHING")
        self._at_once(_ALL_TALLIES, 1, places)

    def remove(self, run_ids: Iterable[str]) -> None:
        found = self.db.execute("SELECT place FROM runs WHERE id = ANY(?)", (list(run_ids),))
        if places := [place for (place,) in found]:
            self._at_once(_ALL_TALLIES, -1, places)
            tables = ("terms", "words", "findings", "tools", "runs")
            self._at_once([f"DELETE FROM {table} WHERE {_PLACES}" for table in tables], places)
            self._at_once(DROP_UNUSED)

    def _at_once(self, changes: list[str], *parameters: object) -> None:
        """In one statement, so none sees what another does. Each takes all the parameters."""
        parts = ", ".join(f"change_{number} AS ({sql})" for number, sql in enumerate(changes))
        self.db.execute(f"WITH {parts} SELECT", parameters * len(changes))

    def _free_places(self, runs: Sequence[tuple[Rows, float]]) -> list[int]:
        choices = [places_for(*run) for run in runs]
        places: dict[int, int] = {}
        while waiting := [number for number in range(len(runs)) if number not in places]:
            wanted = [next(choices[number]) for number in waiting]
            found = self.db.execute(f"SELECT place FROM runs WHERE {_PLACES}", (wanted,))
            taken = {*places.values(), *(place for (place,) in found)}
            for number, place in zip(waiting, wanted, strict=True):
                if place not in taken:
                    places[number] = place
                    taken.add(place)
        return [places[number] for number in range(len(runs))]

    def having(self, terms: set[str]) -> tuple[str, list[Any]]:
        # `words` has the terms too, but these rows are small, so a page of a common term is found by a walk.
        return "SELECT place FROM terms WHERE body @> CAST(? AS TEXT[])", [sorted(terms)]

    def searching(self, query: Query) -> tuple[str, list[Any]]:
        return full_text.select(self.db, query)


def insert_rows(connection: Connection, table: str, rows: Sequence[Sequence[object]], then: str = "") -> None:
    """In their order, and in one statement if they fit. `then` may say what to do on a conflict."""
    if not rows:
        return
    width = len(rows[0])
    at_once = _MAX_PARAMETERS // width
    for first in range(0, len(rows), at_once):
        values = [value for row in rows[first : first + at_once] for value in row]
        marks = [f"${number + 1}" for number in range(len(values))]
        tuples = "),(".join(",".join(marks[at : at + width]) for at in range(0, len(marks), width))
        # Raw, to spare psycopg a search for the marks. Not prepared, since each length would keep a plan.
        with psycopg.RawCursor(connection) as cursor:
            cursor.execute(f"INSERT INTO {table} VALUES ({tuples}) {then}", values, prepare=False)


def lock(connection: Connection, *names: str) -> None:
    """Taken in the order of the names, and held until the transaction ends."""
    sql = "SELECT pg_advisory_xact_lock(hashtextextended('loudly ' || name, 0)) FROM unnest(%s::text[]) name"
    connection.execute(sql, (sorted(names),))


def known_version(connection: Connection, location: str) -> int:
    """Refuses a later one. Another process may migrate the store at any time."""
    [(version,)] = connection.execute("SELECT version FROM store_version")
    return migrations.supported(version, location)


def bring_up_to_date(connection: Connection, location: str) -> None:
    """Of servers that start together, one migrates and the others wait for it."""
    lock(connection, "migrations")
    # Asked first, since even CREATE IF NOT EXISTS needs the right to create.
    if connection.execute("SELECT to_regclass('store_version')").fetchone() == (None,):
        connection.execute("CREATE TABLE store_version AS SELECT 0 AS version")
    if (version := known_version(connection, location)) < migrations.VERSION:
        migrations.migrate_postgres(_Database(connection), version)
        connection.execute("UPDATE store_version SET version = %s", (migrations.VERSION,))
    if version == 0:
        _compress_spans(connection)


def _compress_spans(connection: Connection) -> None:
    """Only with lz4, which not every build has. The default method costs more than the rest of an insert."""
    sql = "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    if connection.execute(sql).fetchone():
        connection.execute(
            "ALTER TABLE inbox_spans ALTER body SET STORAGE EXTENDED, ALTER body SET COMPRESSION lz4"
        )
