"""The tool report as Markdown, for a ticket."""

from loudly.cli.tools.text import all_clear, rarer_habits
from loudly.render.markdown import fence_for, literal, prose
from loudly.render.text import cut, safe
from loudly.studies.tools.report import HABITS_WITH_EXAMPLES, ToolReport
from loudly.studies.tools.words import HEADS, KEY, figures, headline, nudged, place, sentence

_LONGEST_CODE_LINE = 300


def format_markdown(report: ToolReport) -> str:
    lines = ["# Tool report", "", prose(headline(report))]
    if report.tools:
        names = [literal(tool.tool).replace("|", "\\|") for tool in report.tools]
        rows = [[name, *figures(tool)] for name, tool in zip(names, report.tools, strict=True)]
        table = [HEADS, ["---", *["--:"] * (len(HEADS) - 1)], *rows]
        lines += ["", *(f"| {' | '.join(row)} |" for row in table), "", *KEY]
    for tool in report.tools:
        if tool.habits or tool.nudges:
            lines += ["", f"## {literal(tool.tool)}"]
        if tool.nudges:
            lines += ["", nudged(tool)]
        for habit in tool.habits[:HABITS_WITH_EXAMPLES]:
            lines += ["", f"### {prose(sentence(tool, habit))}"]
            for best in habit.examples[:1]:
                spot = f", line {best.finding.line}" if best.finding.line else ""
                lines += ["", prose(f"`{habit.rule}` in {place(best)}{spot}: {best.finding.message}")]
                if best.code:
                    code = "\n".join(cut(line, _LONGEST_CODE_LINE) for line in safe(best.code).split("\n"))
                    fence = fence_for(code)
                    lines += ["", f"From line {best.first_line}:"] if best.first_line > 1 else []
                    lines += ["", f"{fence}python", code, fence]
                lines += ["", f"**Change:** {prose(best.finding.help)}"]
            if others := habit.examples[1:]:
                lines += ["", prose(f"Also in {'; '.join(map(place, others))}.")]
        lines += rarer_habits(tool)
    return "\n".join(lines + all_clear(report))
