"""The job and the weeks that the pages of tools and trends ask about."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from starlette.requests import Request

from loudly.store.base import Filter, Store, Tallies, Weeks
from loudly.studies.dates import week_end, week_holding, week_start, weeks_between
from loudly.studies.studied_runs import StoredRuns
from loudly.trace.report import Report
from loudly.trace.trials import is_trial
from loudly.web.pages import one_of, refuse, refuse_value
from loudly.web.templating import url

# Epoch time starts on a Thursday.
_FIRST_MONDAY = 4 * 86_400


@dataclass(frozen=True)
class Selection:
    """Tallies are by week, so each date stands for its whole week in UTC. `until` is included."""

    job: str | None
    since: date | None
    until: date | None
    # Whether the runs of `compare` and `review` count.
    trials: bool

    @property
    def filter(self) -> Filter:
        first, last = self.weeks
        return Filter(
            job=self.job,
            since=week_start(first) if first else None,
            until=week_end(last) if last else None,
            trials=self.trials,
        )

    @property
    def weeks(self) -> tuple[str, str]:
        """The first and the last Monday. Empty for an open end."""
        first, last = (_monday(day) if day else "" for day in (self.since, self.until))
        return first, last

    def url(self, *parts: str, **query: Any) -> str:
        own: dict[str, Any] = {
            "job": self.job,
            "since": self.since,
            "until": self.until,
            "trials": "1" if self.trials else None,
        }
        return url(*parts, **own | query)

    @property
    def span(self) -> Weeks:
        return weeks_between(self.filter.since, self.filter.until)

    def totals(self, store: Store) -> Tallies:
        return store.tallies(self.job, self.span, summed=True, trials=self.trials)

    def undated_runs(self, store: Store) -> int:
        return store.runs_by_week(self.job, trials=self.trials).get("", 0)

    def trials_left_out(self, store: Store) -> int:
        return StoredRuns(store, trials=self.trials).trials_left_out(self.job, self.span)


class SelectedRuns(StoredRuns):
    """Answers from tallies that are already read. Examples cost a run each: only `tools` get them."""

    def __init__(
        self, store: Store, selection: Selection, tallies: Tallies, tools: Collection[str] = ()
    ) -> None:
        super().__init__(store, trials=selection.trials)
        self._tallies, self._tools = tallies, tools

    def tallies(self, job: str | None) -> Tallies:
        return self._tallies

    def reports(self, filter: Filter, limit: int) -> list[Report]:
        if filter.tool not in self._tools:
            return []
        return super().reports(filter, limit)


def selection_of(request: Request) -> Selection:
    since, until = _day(request, "since"), _day(request, "until")
    if since and until and until < since:
        refuse(request, "The date in until must be no earlier than the one in since.")
    job = request.query_params.get("job") or None
    return Selection(job, since, until, trials=one_of(request, "trials", ("0", "1")) == "1" or is_trial(job))


def _day(request: Request, name: str) -> date | None:
    text = request.query_params.get(name, "").strip()
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        refuse_value(request, name, "a date such as 2026-01-05", text)
        return None


def _monday(day: date) -> str:
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
    return week_holding(max(midnight, _FIRST_MONDAY))
