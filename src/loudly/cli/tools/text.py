"""The tool report for a terminal."""

from loudly.render.terminal import format_finding
from loudly.render.text import figure_table, one_line, paint, plural
from loudly.studies.tools.report import HABITS_WITH_EXAMPLES, Example, ToolReport, ToolTrouble
from loudly.studies.tools.words import ALL_CLEAR, HEADS, KEY, figures, headline, nudged, place, sentence
from loudly.trace import events as ev
from loudly.trace.run import Run


def format_text(report: ToolReport, color: bool = False) -> str:
    lines = [one_line(headline(report))]
    if report.tools:
        rows = [[one_line(tool.tool, 40), *figures(tool)] for tool in report.tools]
        head, *body = figure_table([[head.upper() for head in HEADS], *rows])
        lines += ["", paint(head, "bold", color), *body, "", *(paint(key, "dim", color) for key in KEY)]
    for tool in report.tools:
        if tool.habits or tool.nudges:
            lines += ["", paint(f"== {one_line(tool.tool, 100)}", "bold", color)]
        if tool.nudges:
            lines.append(nudged(tool))
        for habit in tool.habits[:HABITS_WITH_EXAMPLES]:
            lines += ["", paint(one_line(sentence(tool, habit)), "bold", color)]
            lines += [format_finding(best.finding, _run_of(best), color=color) for best in habit.examples[:1]]
            if others := habit.examples[1:]:
                lines.append(f"also: {'; '.join(map(place, others))}")
        lines += rarer_habits(tool)
    return "\n".join(lines + all_clear(report))


def rarer_habits(tool: ToolTrouble) -> list[str]:
    more = len(tool.habits) - HABITS_WITH_EXAMPLES
    return ["", f"And {plural(more, 'rarer habit')}: see `--format json`."] if more > 0 else []


def all_clear(report: ToolReport) -> list[str]:
    if any(tool.habits for tool in report.tools):
        return []
    return ["", ALL_CLEAR]


def _run_of(example: Example) -> Run:
    """Just enough of the run to print the finding as `check` does."""
    step, code = example.finding.step, "\n" * (example.first_line - 1) + example.code
    start = ev.RunStart(version=ev.FORMAT_VERSION, run_id=example.run, job="")
    return Run([start, ev.StepStart(step=step), ev.Code(step=step, code=code)])
