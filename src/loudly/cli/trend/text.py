"""The trend for a terminal: a chart of all runs, then a table for each job and tool."""

from loudly.render.text import figure, figure_table, one_line, paint
from loudly.studies.trend.weekly import Series, Trend
from loudly.studies.trend.words import (
    KEY,
    MEASURES_KEY,
    change_text,
    changes_of,
    gap_text,
    line_cells,
    measure_rows,
    method_text,
    verdict_text,
)

_BAR = 20
_SERIES_SHOWN = 10
_LABEL_WIDTH, _WEEK_WIDTH = 24, 7


def format_trend(trend: Trend, width: int, color: bool = False) -> str:
    overall = trend.overall
    lines = [*_chart(trend, color), "", paint(verdict_text(overall), "bold", color)]
    if overall.verdict.before is not None:
        lines.append(method_text(overall))
    sections = [("all runs" if overall.job is None else f"job {overall.job}", overall)]
    if len(trend.jobs) > 1:
        sections += [(f"job {series.job}", series) for series in trend.jobs[:_SERIES_SHOWN]]
    sections += [(f"tool {series.tool}", series) for series in trend.tools[:_SERIES_SHOWN]]
    for title, series in sections:
        lines += ["", paint(f"== {one_line(title, 100)}", "bold", color), *_table(trend, series, width)]
        if series is not overall and series.verdict.verdict != "too-few-runs":
            lines.append(verdict_text(series))
    lines += ["", KEY, MEASURES_KEY]
    if max(len(trend.jobs), len(trend.tools)) > _SERIES_SHOWN:
        lines.append(
            f"Only the {_SERIES_SHOWN} jobs and tools with most findings are here: see --format json."
        )
    return "\n".join(lines)


def _chart(trend: Trend, color: bool) -> list[str]:
    overall, rates = trend.overall, trend.overall.workarounds.per_run
    counts, shown_rates = line_cells(overall.workarounds)
    rows = zip(trend.weeks, map(figure, overall.runs), counts, shown_rates, strict=True)
    head, *body = figure_table([("WEEK OF", "RUNS", "WORKAROUNDS", "PER RUN"), *rows])
    highest = max(rate or 0 for rate in rates)
    lines = [paint(head, "bold", color)]
    for week, row, runs, rate in zip(trend.weeks, body, overall.runs, rates, strict=True):
        bar = "#" * max(round(_BAR * rate / highest), 1) if rate else ""
        if rate is None:
            bar = gap_text(runs)
        changes = "; ".join(change_text(change) for change in trend.changes if change.week == week)
        lines.append(f"{row}  {bar:<{_BAR}}  {one_line(changes and f'* {changes}', 200)}".rstrip())
    return lines


def _table(trend: Trend, series: Series, width: int) -> list[str]:
    changed = {change.week for change in changes_of(trend, series)}
    rows = [
        ["week of", *("*" * (week in changed) + week[5:] for week in trend.weeks)],
        ["runs", *map(figure, series.runs)],
        *([row.name, *row.cells] for row in measure_rows(series)),
    ]
    for name, line in {"workarounds": series.workarounds, **series.signs}.items():
        counts, rates = line_cells(line)
        rows += [[one_line(name, _LABEL_WIDTH), *counts], ["  per run", *rates]]
    week_width = max(_WEEK_WIDTH, *(len(cell) + 2 for row in rows for cell in row[1:]))
    fit = max((width - _LABEL_WIDTH) // week_width, 1)
    lines: list[str] = []
    for first in range(1, len(trend.weeks) + 1, fit):
        lines += [""] * bool(lines) + figure_table([[row[0], *row[first : first + fit]] for row in rows])
    return lines
