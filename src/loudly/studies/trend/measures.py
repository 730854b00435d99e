"""How runs went, week by week: the share that succeed, and their tokens, cost and time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from loudly.store.base import WeeklyRuns

# These say neither that a run succeeded nor that it did not.
_UNDECIDED = ("unknown", "running", "interrupted")


@dataclass(frozen=True, kw_only=True)
class Measure:
    # The runs for which it is known. The rest are over those alone, and None where there are none.
    known_runs: list[int]
    total: list[float | None]
    per_run: list[float | None]


@dataclass(frozen=True, kw_only=True)
class Measures:
    success: Measure
    tokens: Measure
    # In US dollars.
    cost: Measure
    seconds: Measure


def measures(rows: list[WeeklyRuns], weeks: list[str]) -> Measures:
    """A run that is still going has not spent all that it will, so it is in none of them."""
    ended = [row for row in rows if row.outcome != "running"]
    decided = [row for row in rows if row.outcome not in _UNDECIDED]
    return Measures(
        success=_measure(((r.week, r.runs if r.outcome == "success" else 0, r.runs) for r in decided), weeks),
        tokens=_measure(((r.week, r.tokens, r.with_tokens) for r in ended), weeks),
        cost=_measure(((r.week, r.microdollars, r.with_cost) for r in ended), weeks, parts=1_000_000),
        seconds=_measure(((r.week, r.ms, r.with_time) for r in ended), weeks, parts=1000),
    )


def _measure(rows: Iterable[tuple[str, int, int]], weeks: list[str], parts: int | None = None) -> Measure:
    """A row is a week, a sum and its number of runs. So many `parts` of a sum make one unit."""
    sums: Counter[str] = Counter()
    known: Counter[str] = Counter()
    for week, amount, runs in rows:
        sums[week] += amount
        known[week] += runs
    totals = {week: amount / parts if parts else amount for week, amount in sums.items() if known[week]}
    return Measure(
        known_runs=[known[week] for week in weeks],
        total=[totals.get(week) for week in weeks],
        per_run=[totals[week] / known[week] if week in totals else None for week in weeks],
    )
