"""Tools, ranked by the trouble that they cause, with each one's habits."""

from functools import partial
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from loudly.render.text import cut, safe
from loudly.studies.tools import words
from loudly.studies.tools.report import Example, tool_report
from loudly.web.pages import page, store_of
from loudly.web.tools.selection import SelectedRuns, selection_of
from loudly.web.tools.steps import NO_HABIT, steps_page

# Other tools open their habits on a page of their own.
_TOOLS_WITH_HABITS = 8
_LONGEST_PIECE = 400
# What the list of steps shows for each of `words.figures`.
_BEHIND = ("calls", "findings", "calls", "failures", "hidden_failures", "calls", "refetches", "tokens")


class CodeLine(NamedTuple):
    number: int
    before: str
    marked: str = ""
    after: str = ""


def tools_page(request: Request) -> HTMLResponse:
    store, selection = store_of(request), selection_of(request)
    chosen = request.query_params.get("tool") or None
    tallies, asked = selection.totals(store), selection.filter
    report_of = partial(tool_report, job=asked.job, since=asked.since, until=asked.until)
    report = report_of(SelectedRuns(store, selection, tallies))
    ranking = [tool for tool in report.tools if chosen in (None, tool.tool)]
    troubled = [tool.tool for tool in ranking if tool.habits or tool.nudges]
    opened = set(troubled[:_TOOLS_WITH_HABITS])
    tallies = tallies._replace(
        tools=[row for row in tallies.tools if row.tool in opened],
        findings=[row for row in tallies.findings if row.tool in opened],
    )
    return page(
        request,
        "tools.html",
        selection=selection,
        chosen=chosen,
        jobs=store.jobs(),
        undated=selection.undated_runs(store),
        trials_left_out=selection.trials_left_out(store),
        report=report,
        ranking=[(tool, zip(words.figures(tool), _BEHIND, strict=True)) for tool in ranking],
        opened=report_of(SelectedRuns(store, selection, tallies, opened)).tools,
        unopened=len(troubled) - len(opened),
        words=words,
        no_habit=NO_HABIT,
        lines_of=_lines,
    )


def _lines(example: Example) -> list[CodeLine]:
    lines = []
    for number, text in enumerate(example.code.split("\n"), example.first_line):
        pieces = [text]
        if number == example.finding.line:
            start, end = example.finding.columns or (len(text) - len(text.lstrip()), len(text))
            pieces = [text[:start], text[start:end], text[end:]]
        lines.append(CodeLine(number, *(cut(safe(piece), _LONGEST_PIECE) for piece in pieces)))
    return lines


routes = [Route("/tools", tools_page), Route("/tools/steps", steps_page)]
