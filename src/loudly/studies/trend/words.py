"""How the trend is worded, in a terminal or a page."""

from collections.abc import Callable
from typing import NamedTuple

from loudly.render.text import duration, figure, percent
from loudly.studies.trend.measures import Measure
from loudly.studies.trend.weekly import Change, Line, Series, Trend
from loudly.trace.cost.bill import dollars

KEY = "A rule's figures count its findings. -: no run could show one. *: a tool changed."
MEASURES_KEY = "?: unknown. ~: from only those of the week's runs where it is known."


class MeasureRow(NamedTuple):
    name: str
    measure: Measure
    cells: list[str]


def method_text(series: Series) -> str:
    if len(cuts := set(series.later_from_by_job.values())) == 1:
        return f"It compares the weeks from {cuts.pop()} with those before, each job with itself."
    return "It compares the later half of each job's runs with the earlier half."


def measure_rows(series: Series) -> list[MeasureRow]:
    def row(name: str, measure: Measure, spell: Callable[[float], str]) -> MeasureRow:
        weeks = zip(series.runs, measure.known_runs, measure.per_run, strict=True)
        cells = [
            ("?" if runs else "-") if value is None else "~" * (known < runs) + spell(value)
            for runs, known, value in weeks
        ]
        return MeasureRow(name, measure, cells)

    if series.measures is None:
        return []
    return [
        row("runs that succeed", series.measures.success, percent),
        row("tokens per run", series.measures.tokens, lambda tokens: figure(round(tokens))),
        row("cost per run", series.measures.cost, dollars),
        row("time per run", series.measures.seconds, duration),
    ]


def gap_text(runs: int) -> str:
    """Why a week has no figure."""
    return "no code to read" if runs else "no runs"


def changes_of(trend: Trend, series: Series) -> list[Change]:
    return [
        change
        for change in trend.changes
        if series.tool in (None, change.tool) and series.job in (None, *change.jobs)
    ]


def verdict_text(series: Series) -> str:
    return f"{series.verdict.verdict.replace('-', ' ').capitalize()}: {series.verdict.reason}."


def change_text(change: Change) -> str:
    return f"{change.tool}: new {' and '.join(change.parts)}"


def line_cells(line: Line) -> tuple[list[str], list[str]]:
    weeks = zip(line.findings, line.per_run, strict=True)
    return ["-" if rate is None else figure(count) for count, rate in weeks], list(map(_rate, line.per_run))


def _rate(rate: float | None) -> str:
    return "-" if rate is None else "<0.01" if 0 < rate < 0.005 else f"{rate:.2f}"
