"""The runs that a study asks about: the store's, or named files' in an index of their own in memory."""

import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Protocol

from loudly.store.base import Filter, Store, Tallies, Weeks
from loudly.store.folder.tables import SqliteTables
from loudly.store.keys import digest
from loudly.store.migrations import migrate_sqlite_index
from loudly.store.rows import Rows, rows_of
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run


class Runs(Protocol):
    # Whether the runs of `compare` and `review` count.
    trials: bool

    def trials_left_out(self, job: str | None, weeks: Weeks) -> int: ...

    def tallies(self, job: str | None) -> Tallies: ...

    def reports(self, filter: Filter, limit: int) -> list[Report]: ...

    def code(self, report: Report) -> dict[int, str]:
        """Of the steps that the run's findings point at."""


class StoredRuns:
    def __init__(self, store: Store, *, trials: bool = False) -> None:
        self._store, self.trials = store, trials
        self._code: dict[str, dict[int, str]] = {}

    def tallies(self, job: str | None) -> Tallies:
        return self._store.tallies(job, trials=self.trials)

    def trials_left_out(self, job: str | None, weeks: Weeks) -> int:
        return 0 if self.trials else _count_trials(self._store, job, weeks)

    def reports(self, filter: Filter, limit: int) -> list[Report]:
        return self._store.reports(replace(filter, trials=self.trials), limit)

    def code(self, report: Report) -> dict[int, str]:
        if report.id not in self._code:
            try:
                self._code[report.id] = _cited_code(self._store.read(report.id), report)
            except Unreadable:
                # Pruned since the index named it.
                return {}
        return self._code[report.id]


class StudiedRun(NamedTuple):
    """All that the studies need of one run."""

    rows: Rows
    source: str
    code: dict[int, str]


def studied_run(run: Run, report: Report) -> StudiedRun:
    return StudiedRun(rows_of(run, report, searchable=False), report.source, _cited_code(run, report))


class InMemoryRuns:
    """A run that is in two files counts once. Call `close` when done."""

    def __init__(self, runs: Iterable[StudiedRun], *, trials: bool = False) -> None:
        self.trials = trials
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        migrate_sqlite_index(self._db, 0)
        self._tables = SqliteTables(self._db)
        self._kept: dict[str, tuple[str, str, dict[int, str]]] = {}
        for rows, source, code in runs:
            key = digest(rows.report)
            if key not in self._kept:
                self._kept[key] = rows.id, source, code
                # Two files may give different runs one id, so the index knows each by its key.
                rows.report = rows.report.replace('"source":""', f'"source":"{key}"', 1)
                rows.id = key
                self._tables.insert(rows, len(self._kept))
        self._code = {(run_id, source): code for run_id, source, code in self._kept.values()}

    def tallies(self, job: str | None) -> Tallies:
        return self._tables.tallies(job, trials=self.trials)

    def trials_left_out(self, job: str | None, weeks: Weeks) -> int:
        return 0 if self.trials else _count_trials(self._tables, job, weeks)

    def are_all_trials(self) -> bool:
        return not self._tables.runs_by_week(None, trials=False)

    def reports(self, filter: Filter, limit: int) -> list[Report]:
        found = self._tables.reports(replace(filter, trials=self.trials), limit, 0)
        return [replace(report, source=self._kept[report.source][1]) for report in found]

    def code(self, report: Report) -> dict[int, str]:
        return self._code[report.id, report.source]

    def close(self) -> None:
        self._db.close()


def within(tallies: Tallies, weeks: Weeks) -> Tallies:
    return tallies._replace(
        runs=[row for row in tallies.runs if weeks.first <= row.week <= weeks.last],
        findings=[row for row in tallies.findings if weeks.first <= row.week <= weeks.last],
        tools=[row for row in tallies.tools if weeks.first <= row.week <= weeks.last],
    )


def _count_trials(index: Store | SqliteTables, job: str | None, weeks: Weeks) -> int:
    every, others = index.runs_by_week(job), index.runs_by_week(job, trials=False)
    return sum(
        runs - others.get(week, 0) for week, runs in every.items() if weeks.first <= week <= weeks.last
    )


def _cited_code(run: Run, report: Report) -> dict[int, str]:
    steps = (run.steps.get(finding.step or 0) for finding in report.findings)
    return {step.number: step.code.code for step in steps if step and step.code}
