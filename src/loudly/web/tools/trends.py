"""Workarounds and other signs week by week, for all runs, a job or a tool."""

from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from loudly.render.text import one_line, plural
from loudly.studies.trend import words
from loudly.studies.trend.weekly import MAX_WEEKS, Line, Series, Trend, stored_trend
from loudly.web.pages import one_of, page, store_of, whole_number
from loudly.web.tools.charts import Chart, Week, chart
from loudly.web.tools.selection import Selection, selection_of
from loudly.web.tools.steps import ANY_WORKAROUND

# A figure such as "~12,500" is twice as wide as a rate.
_MOST_MEASURES_SPELLED = 6


@dataclass(frozen=True)
class Drawing:
    trend: Trend
    per_run: bool
    selection: Selection

    def changes(self, series: Series) -> dict[str, str]:
        texts: dict[str, list[str]] = {}
        for change in words.changes_of(self.trend, series):
            # One change reaches each job when that job next runs, which may be weeks apart.
            jobs = (
                f" in {plural(len(change.jobs), 'job')}"
                if len(self.trend.jobs) > 1 and not series.job
                else ""
            )
            texts.setdefault(change.week, []).append(words.change_text(change) + jobs)
        return {week: one_line("; ".join(each), 300) for week, each in texts.items()}

    def weeks(self, series: Series, rule: str, line: Line) -> list[Week]:
        weeks = []
        figures = (self.trend.weeks, series.runs, line.findings, line.per_run, *words.line_cells(line))
        for monday, runs, count, rate, count_text, rate_text in zip(*figures, strict=True):
            said = (
                words.gap_text(runs) if rate is None else f"{plural(count, 'finding')}, {rate_text} per run"
            )
            link = self.selection.url(
                "tools", "steps", job=series.job, tool=series.tool, rule=rule, since=monday, until=monday
            )
            weeks.append(
                Week(
                    monday=monday,
                    value=rate if self.per_run or rate is None else count,
                    figure=rate_text if self.per_run else count_text,
                    title=f"Week of {monday}: {said}",
                    link=link if count else None,
                )
            )
        return weeks

    def chart(self, series: Series, rule: str, height: int) -> Chart:
        return chart(self.weeks(series, rule, _lines(series)[rule]), self.changes(series), height)

    def measure_chart(self, series: Series, row: words.MeasureRow, height: int) -> Chart:
        weeks = []
        figures = (self.trend.weeks, series.runs, row.measure.known_runs, row.measure.per_run, row.cells)
        for monday, runs, known, value, cell in zip(*figures, strict=True):
            said = f"{cell}, known for {known:,} of {plural(runs, 'run')}" if runs else "no runs"
            weeks.append(Week(monday, value, cell, f"Week of {monday}: {said}", None))
        return chart(weeks, self.changes(series), height, _MOST_MEASURES_SPELLED)


def _lines(series: Series) -> dict[str, Line]:
    return {ANY_WORKAROUND: series.workarounds, **series.signs}


def trends_page(request: Request) -> HTMLResponse:
    selection, tool = selection_of(request), request.query_params.get("tool") or None
    weeks, per_run = whole_number(request, "weeks", MAX_WEEKS), one_of(request, "unit", ("count",)) is None
    store = store_of(request)
    found = stored_trend(
        store,
        job=selection.job,
        weeks=weeks,
        since=selection.filter.since,
        last_week=selection.span.last,
        trials=selection.trials,
    )
    series = next((each for each in (found.overall, *found.tools) if each.tool == tool), None)
    return page(
        request,
        "trends.html",
        selection=selection,
        tool=tool,
        jobs=store.jobs(),
        weeks=weeks,
        max_weeks=MAX_WEEKS,
        unit=None if per_run else "count",
        trend=found,
        trials_left_out=selection.trials_left_out(store),
        series=series,
        lines=_lines(series) if series else {},
        drawing=Drawing(found, per_run, selection),
        words=words,
        workarounds=ANY_WORKAROUND,
    )


routes = [Route("/trends", trends_page)]
