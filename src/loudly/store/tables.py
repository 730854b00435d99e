"""Runs, findings, tools and their tallies, in SQL that SQLite and PostgreSQL share.

A run's key is its `place`, an integer that rises with its start. So "newest first" and a range of dates are
walks along a key, in every table and in the search index. The caller holds the transaction.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec.structs import astuple

from loudly.store.base import EVERY_WEEK, Filter, Tallies, WeeklyFindings, WeeklyRuns, WeeklyTool, Weeks
from loudly.store.keys import LATEST, name_key, storable
from loudly.store.rows import Rows
from loudly.store.terms import wanted_terms
from loudly.store.words import Clause, Query, query_of
from loudly.trace.events import ToolSpec
from loudly.trace.findings import Finding
from loudly.trace.report import Report

_PLACES_A_MICROSECOND = 256
_NO_LIMIT = 2**62
_Row = TypeVar("_Row", WeeklyRuns, WeeklyFindings, WeeklyTool)
# Each tally has a twin without the job, so that a sum over all jobs does not grow with their number.
_OF_ALL_JOBS = "_of_all_jobs"
# Trials are in a third table, and in neither of those two.
_OF_TRIALS = "_of_trials"


def _tally(table: str, keys: str, sums: dict[str, str], source: str, trial: int) -> str:
    """Adds the runs at `{places}` to a tally, or takes them out. Its first parameter is the sign."""
    return (
        f"INSERT INTO {table} ({keys}, {', '.join(sums)}) "
        f"SELECT {keys}, {', '.join(f'sign * {value}' for value in sums.values())} "
        f"FROM (SELECT CAST(? AS BIGINT) AS sign) AS change, {source} WHERE {{places}} AND trial = {trial} "
        f"GROUP BY sign, {keys} "
        f"ON CONFLICT ({keys}) DO UPDATE SET {', '.join(f'{s} = {table}.{s} + excluded.{s}' for s in sums)}"
    )


def _sums(table: str, tally: tuple[str, ...], first: str) -> dict[str, str]:
    """The tally's columns from `first` on add up the table's columns of the same names."""
    return {name: f"COALESCE(SUM({table}.{name}), 0)" for name in tally[tally.index(first) :]}


TALLIES = {
    table + suffix: _tally(
        table + suffix, f"{by}, {keys}", {"runs": "COUNT(DISTINCT place)", **sums}, source, trial
    )
    for table, keys, sums, source in (
        ("weekly_runs", "outcome", _sums("runs", WeeklyRuns._fields, "coded"), "runs"),
        (
            "weekly_findings",
            "rule, tool, habit",
            {"findings": "COUNT(*)", **_sums("findings", WeeklyFindings._fields, "places")},
            "runs JOIN findings USING (place)",
        ),
        (
            "weekly_tools",
            "tool, spec_hash",
            _sums("tools", WeeklyTool._fields, "calls"),
            "runs JOIN tools USING (place)",
        ),
    )
    for suffix, by, trial in (("", "week, job", 0), (_OF_ALL_JOBS, "week", 0), (_OF_TRIALS, "week, job", 1))
}
SHARED_TABLES = ("runs", "findings", "tools", "specs", *TALLIES)
# After runs were taken out.
DROP_UNUSED = [
    *(f"DELETE FROM {table} WHERE runs = 0" for table in TALLIES),
    "DELETE FROM specs WHERE hash NOT IN (SELECT spec_hash FROM weekly_tools WHERE runs <> 0 "
    "UNION ALL SELECT spec_hash FROM weekly_tools_of_trials WHERE runs <> 0)",
]


def _tallied(table: str, columns: Sequence[str], trials: bool, *, by_job: bool = True) -> str:
    """What to select a tally's `columns` from. Without `by_job`, the job is not among them."""
    source = table if by_job else table + _OF_ALL_JOBS
    if not trials:
        return source
    names = ", ".join(name for name in columns if by_job or name != "job")
    return f"(SELECT {names} FROM {source} UNION ALL SELECT {names} FROM {table}{_OF_TRIALS})"


class Database(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Iterable[Any]:
        """Parameters are written `?`."""


class Tables(ABC):
    """A database adds its way to write runs, and to look up terms and words."""

    def __init__(self, db: Database) -> None:
        self.db = db

    @abstractmethod
    def searching(self, query: Query) -> tuple[str, list[Any]]:
        """A SELECT of the `place` of each run that is found, and its parameters. Terms count as words."""

    def having(self, terms: set[str]) -> tuple[str, list[Any]]:
        """The same for the runs with all these terms. A database may have a quicker way."""
        return self.searching([list(map(Clause, sorted(terms)))])

    def reports(self, filter: Filter, limit: int | None, offset: int) -> list[Report]:
        """Their `source` is the store's to fill in."""
        places, values = self._places(filter)
        found = self.db.execute(
            "SELECT runs.place, report, finding "
            f"FROM ({places} ORDER BY place DESC LIMIT ? OFFSET ?) AS page "
            "JOIN runs ON runs.place = page.place LEFT JOIN findings ON findings.place = page.place "
            "ORDER BY page.place DESC, number",
            (*values, _bounded(limit), _bounded(offset)),
        )
        reports: dict[int, Report] = {}
        for place, report, finding in found:
            if place not in reports:
                reports[place] = msgspec.json.decode(report, type=Report)
            if finding is not None:
                reports[place].findings.append(msgspec.json.decode(finding, type=Finding))
        return list(reports.values())

    def tasks(self, run_ids: Iterable[str]) -> dict[str, str]:
        sql = "SELECT task FROM runs WHERE id = ?"
        return {each: task for each in run_ids for (task,) in self.db.execute(sql, (storable(each),))}

    def count(self, filter: Filter, at_most: int | None) -> int:
        if replace(filter, job=None, outcome=None, trials=True) == Filter():
            where, values = _equal(job=filter.job, outcome=filter.outcome)
            source = _tallied("weekly_runs", ("job", "outcome", "runs"), filter.trials)
            sql = f"SELECT COALESCE(SUM(runs), 0) FROM {source} AS tally WHERE {where}"
        else:
            places, values = self._places(filter)
            sql = f"SELECT COUNT(*) FROM ({places} LIMIT ?) AS found"
            values.append(_bounded(at_most))
        [(count,)] = self.db.execute(sql, values)
        return min(int(count), _bounded(at_most))

    def jobs(self) -> list[str]:
        sql = "SELECT DISTINCT job FROM weekly_runs UNION SELECT job FROM weekly_runs_of_trials"
        return sorted(job for (job,) in self.db.execute(sql))

    def runs_by_week(self, job: str | None, *, trials: bool = True) -> dict[str, int]:
        where, values = _equal(job=job)
        source = _tallied("weekly_runs", ("week", "job", "runs"), trials, by_job=job is not None)
        sql = f"SELECT week, SUM(runs) FROM {source} AS tally WHERE {where} GROUP BY week ORDER BY week"
        return {week: int(runs) for week, runs in self.db.execute(sql, values)}

    def weekly_runs(self, job: str | None, weeks: Weeks, *, trials: bool = True) -> list[WeeklyRuns]:
        return self._tally_rows("weekly_runs", WeeklyRuns, job, weeks, False, trials)

    def tallies(
        self, job: str | None, weeks: Weeks = EVERY_WEEK, *, summed: bool = False, trials: bool = True
    ) -> Tallies:
        asked = (job, weeks, summed, trials)
        runs = self._tally_rows("weekly_runs", WeeklyRuns, *asked)
        findings = self._tally_rows("weekly_findings", WeeklyFindings, *asked)
        tools = self._tally_rows("weekly_tools", WeeklyTool, *asked)
        return Tallies(runs, findings, tools, self._specs(tools))

    def _tally_rows(
        self, table: str, row: type[_Row], job: str | None, weeks: Weeks, summed: bool, trials: bool
    ) -> list[_Row]:
        values: list[Any]
        where, values = _equal(job=job)
        columns = row._fields
        tally = _tallied(table, columns, trials, by_job=not summed or job is not None)
        source = f"FROM {tally} AS tally WHERE {where} AND week BETWEEN ? AND ?"
        figures = columns.index("runs")
        keys = ", ".join(columns[2:figures])
        if summed:
            # PostgreSQL's sum of integers is a decimal.
            sums = ", ".join(f"CAST(SUM({name}) AS BIGINT)" for name in columns[figures:])
            sql = f"SELECT MIN(week), '', {keys}, {sums} {source} GROUP BY {keys} ORDER BY 1, {keys}"
        else:
            sql = f"SELECT * {source} ORDER BY week, job, {keys}"
        return list(map(row._make, self.db.execute(sql, (*values, *weeks))))

    def tools_before(self, week: str, job: str | None, *, trials: bool = True) -> Tallies:
        where, values = _equal(job=job)
        source = _tallied("weekly_tools", WeeklyTool._fields, trials)
        found = self.db.execute(
            f"SELECT tally.* FROM (SELECT MAX(week) AS week, job, tool FROM {source} AS earlier "
            f"WHERE {where} AND week <> '' AND week < ? AND spec_hash <> '' GROUP BY job, tool) AS latest "
            f"JOIN {source} AS tally USING (week, job, tool) WHERE spec_hash <> '' ORDER BY 1, 2, 3, 4",
            (*values, week),
        )
        tools = list(map(WeeklyTool._make, found))
        return Tallies([], [], tools, self._specs(tools))

    def _specs(self, tools: list[WeeklyTool]) -> dict[str, ToolSpec]:
        return {
            key: msgspec.json.decode(spec, type=ToolSpec)
            for key in sorted({row.spec_hash for row in tools})
            for (spec,) in self.db.execute("SELECT spec FROM specs WHERE hash = ?", (key,))
        }

    def _places(self, filter: Filter) -> tuple[str, list[Any]]:
        source, where = "runs", ["1 = 1"]
        values: list[Any] = []
        terms = wanted_terms(filter)
        query = [[*map(Clause, sorted(terms)), *clauses] for clauses in query_of(filter.words)]
        if terms or query:
            select, values = self.searching(query) if query else self.having(terms)
            source = f"({select}) AS matched"
        if not filter.trials:
            where.append("place NOT IN (SELECT place FROM runs WHERE trial = 1)")
        if filter.undated:
            where.append("place < 0")
        if filter.since is not None or filter.until is not None:
            where.append("place >= ? AND place < ?")
            values += [_place(filter.since or 0), _place(LATEST if filter.until is None else filter.until)]
        if filter.ended_before is not None:
            where.append("place IN (SELECT place FROM runs WHERE ended < ? AND outcome <> 'running')")
            values.append(filter.ended_before)
        return f"SELECT place FROM {source} WHERE {' AND '.join(where)}", values


def records(rows: Rows, place: int, stored: float) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The rows that are one run's alone, each with its table."""
    ended = stored if rows.ended is None else rows.ended
    values = (place, rows.id, rows.job, rows.outcome, rows.week, rows.started, ended, rows.report)
    yield "runs", (*values, rows.coded, rows.worked_around, rows.task, *rows.figures, rows.trial)
    for number, finding in enumerate(rows.findings):
        yield "findings", (place, number, *astuple(finding))
    for tool in rows.tools:
        yield "tools", (place, *astuple(tool))


def places_for(rows: Rows, stored: float) -> Iterator[int]:
    """Without end. A run takes the first that is free."""
    # Runs with no known time lie below 0, in the order in which they were stored.
    first = _place(stored) - _place(LATEST) - 2**32 if rows.started is None else _place(rows.started)
    scatter, room = zlib.crc32(rows.id.encode()), _PLACES_A_MICROSECOND
    while True:
        yield first + scatter % room
        scatter, room = zlib.crc32(rows.id.encode(), scatter), min(room * 2, 2**31)


def _place(seconds: float) -> int:
    return round(min(max(seconds, 0), LATEST) * 1e6) * _PLACES_A_MICROSECOND


def _bounded(number: int | None) -> int:
    return _NO_LIMIT if number is None else min(max(number, 0), _NO_LIMIT)


def _equal(**columns: str | None) -> tuple[str, list[Any]]:
    given = {name: name_key(value) for name, value in columns.items() if value is not None}
    return " AND ".join(["1 = 1", *(f"{name} = ?" for name in given)]), list(given.values())
