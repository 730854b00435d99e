"""The shared tables on SQLite: writing runs one by one, and searching with FTS5."""

from collections.abc import Iterable

from loudly.store.rows import Rows
from loudly.store.tables import DROP_UNUSED, TALLIES, Tables, places_for, records
from loudly.store.words import Clause, Query

_TALLIES_OF_ONE = [tally.format(places="place = ?") for tally in TALLIES.values()]


class SqliteTables(Tables):
    def insert(self, rows: Rows, stored: float) -> None:
        """Of a run that is not there. `stored` is when the store got it."""
        place, execute = self._free_place(rows, stored), self.db.execute
        for table, values in records(rows, place, stored):
            execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
        for spec in rows.specs.items():
            execute("INSERT INTO specs VALUES (?, ?) ON CONFLICT DO NOTHING", spec)
        for tally in _TALLIES_OF_ONE:
            execute(tally, (1, place))
        execute("INSERT INTO terms (rowid, body) VALUES (?, ?)", (place, " ".join([*rows.terms, rows.words])))

    def remove(self, run_ids: Iterable[str]) -> None:
        execute = self.db.execute
        places = [p for each in run_ids for (p,) in execute("SELECT place FROM runs WHERE id = ?", (each,))]
        for place in sorted(places):
            for tally in _TALLIES_OF_ONE:
                execute(tally, (-1, place))
            execute("DELETE FROM terms WHERE rowid = ?", (place,))
            for table in ("findings", "tools", "runs"):
                execute(f"DELETE FROM {table} WHERE place = ?", (place,))
        if places:
            for statement in DROP_UNUSED:
                execute(statement)

    def searching(self, query: Query) -> tuple[str, list[str]]:
        match = " OR ".join(f"({' AND '.join(map(_match, clauses))})" for clauses in query)
        return "SELECT rowid AS place FROM terms WHERE terms MATCH ?", [match]

    def _free_place(self, rows: Rows, stored: float) -> int:
        sql = "SELECT 1 FROM runs WHERE place = ?"
        return next(place for place in places_for(rows, stored) if not list(self.db.execute(sql, (place,))))


def _match(clause: Clause) -> str:
    return f'("{clause.word}" OR "{clause.id_start}"*)' if clause.id_start else f'"{clause.word}"'
