"""The methods of `Store` that the shared tables answer, whichever database holds them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from loudly.store.base import EVERY_RUN, EVERY_WEEK, Filter, Tallies, WeeklyRuns, Weeks
from loudly.trace.report import Report

if TYPE_CHECKING:
    from loudly.store.tables import Tables

_T = TypeVar("_T")


class IndexedStore(ABC):
    @abstractmethod
    def _ask(self, question: "Callable[[Tables], _T]") -> _T:
        """The answer as of one moment, and of this process's rules."""

    @abstractmethod
    def _source(self, run_id: str) -> str:
        """Where the run is, for messages."""

    def reports(self, filter: Filter = EVERY_RUN, limit: int | None = None, offset: int = 0) -> list[Report]:
        found = self._ask(lambda tables: tables.reports(filter, limit, offset))
        return [replace(report, source=self._source(report.id)) for report in found]

    def tasks(self, run_ids: Sequence[str]) -> dict[str, str]:
        return self._ask(lambda tables: tables.tasks(run_ids))

    def count(self, filter: Filter = EVERY_RUN, at_most: int | None = None) -> int:
        return self._ask(lambda tables: tables.count(filter, at_most))

    def jobs(self) -> list[str]:
        return self._ask(lambda tables: tables.jobs())

    def runs_by_week(self, job: str | None = None, *, trials: bool = True) -> dict[str, int]:
        return self._ask(lambda tables: tables.runs_by_week(job, trials=trials))

    def tallies(
        self, job: str | None = None, weeks: Weeks = EVERY_WEEK, *, summed: bool = False, trials: bool = True
    ) -> Tallies:
        return self._ask(lambda tables: tables.tallies(job, weeks, summed=summed, trials=trials))

    def weekly_runs(self, job: str | None, weeks: Weeks, *, trials: bool = True) -> list[WeeklyRuns]:
        return self._ask(lambda tables: tables.weekly_runs(job, weeks, trials=trials))

    def tools_before(self, week: str, job: str | None = None, *, trials: bool = True) -> Tallies:
        return self._ask(lambda tables: tables.tools_before(week, job, trials=trials))
