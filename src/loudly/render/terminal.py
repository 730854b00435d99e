"""Findings and verdicts, as a person meets them in a terminal."""

from collections import Counter
from collections.abc import Iterable

from loudly.render.content import output_gist
from loudly.render.lessons import Lessons, precedent_for
from loudly.render.nudges import format_nudge_counts
from loudly.render.text import (
    Style,
    cells,
    code_lines,
    cut,
    duration,
    figure,
    one_line,
    paint,
    plural,
    safe,
    short_id,
)
from loudly.trace.cost.bill import dollars
from loudly.trace.events import Answer
from loudly.trace.findings import Finding
from loudly.trace.report import Report, count_nudges
from loudly.trace.run import Run

_CODE_WIDTH = 100
_LINES_BEFORE = 2
_LINES_WITHOUT_SPOT = 4


def format_finding(
    finding: Finding, run: Run | None, *, color: bool = False, lessons: Lessons | None = None
) -> str:
    """Rule and message, place, the agent's own code with the spot underlined, then what to change.

    A finding on a whole job has no run, and so no place.
    """
    label = paint(f"{one_line(finding.rule)}:", finding.severity, color)
    lines = [
        f"{label} {one_line(finding.message)} {paint(f'[{finding.severity}]', finding.severity, color)}",
    ]
    if run:
        lines += [f"  {paint('-->', 'dim', color)} {_place(finding, run)}", *_excerpt(finding, run, color)]
    if (waste := finding.waste) and waste.cost:
        lines.append(f"{paint('cost:', 'bold', color)} about {dollars(waste.cost)} wasted")
    if finding.help:
        lines.append(f"{paint('help:', 'bold', color)} {one_line(finding.help)}")
    for name, text in precedent_for(finding, lessons).labelled():
        lines.append(f"{paint(f'{name}:', 'bold', color)} {text}")
    return "\n".join(lines)


def format_verdict(report: Report, *, color: bool = False) -> str:
    label, reason = verdict(report)
    return f"{paint(label, trouble(report) or 'bold', color)} {one_line(reason, 300)}".rstrip()


def verdict(report: Report) -> tuple[str, str]:
    """The outcome, and the words after it. They repeat no finding, and hide no error."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if report.outcome == "stopped":
        for finding in errors:
            if report.reason == f"{finding.rule}: {finding.message}":
                return "stopped", f"by {finding.rule}"
    elif errors:
        return f"{report.outcome}, with {plural(len(errors), 'error')}:", report.reason
    return f"{report.outcome}:" if report.reason else report.outcome, report.reason


def format_figures(report: Report) -> str:
    """Such as "3 steps, 3 tool calls, 1,210 tokens, 2.0 s"."""
    counts = ((report.steps, "step"), (report.tool_calls, "tool call"))
    parts = [f"{noun}s unknown" if number is None else plural(number, noun) for number, noun in counts]
    tokens = figure(report.tokens, estimated=report.tokens_estimated)
    parts.append("tokens unknown" if report.tokens is None else f"{tokens} tokens")
    if report.cost is not None:
        parts.append(dollars(report.cost, estimated=report.cost_estimated))
    if report.seconds is not None:
        parts.append(duration(report.seconds))
    if report.nudges:
        parts.append(format_nudge_counts(*count_nudges(report.nudges)))
    return ", ".join(parts)


def format_counts(findings: Iterable[Finding]) -> str:
    """Such as "1 error, 2 warnings". Empty when there are none."""
    severities = [finding.severity for finding in findings]
    return ", ".join(plural(severities.count(level), level) for level in sorted(set(severities)))


def format_not_checked(reports: list[Report]) -> list[str]:
    """Which rules could not judge, and why: each cause once, however many runs share it."""
    runs = Counter(gap for report in reports for gap in dict.fromkeys(report.not_checked))
    rules: dict[tuple[str, str, int], list[str]] = {}
    for gap, count in runs.items():
        rules.setdefault((gap.reason, gap.help, count), []).append(gap.rule)
    lines = []
    for (reason, remedy, count), names in rules.items():
        where = f" in {plural(count, 'run')}" if len(reports) > 1 else ""
        lines.append(one_line(f"not checked{where}: {', '.join(names)}: {reason}"))
        if remedy:
            lines.append(f"  help: {one_line(remedy)}")
    return lines


def trouble(report: Report) -> Style | None:
    if report.outcome in ("stopped", "crashed") or any(f.severity == "error" for f in report.findings):
        return "error"
    return "warning" if report.findings or report.outcome in ("gave-up", "interrupted") else None


def _place(finding: Finding, run: Run) -> str:
    parts = [f"run {short_id(run.id)}"]
    if finding.step is not None:
        step = run.steps.get(finding.step)
        owner = f" (in {' > '.join(step.agents)})" if step and step.agents else ""
        parts.append(f"step {finding.step}{owner}")
    if finding.line is not None:
        parts.append(f"line {finding.line}")
    return one_line(", ".join(parts))


def _excerpt(finding: Finding, run: Run, color: bool) -> list[str]:
    """The agent's code, and its words where the code alone would not show the fault."""
    step = run.steps.get(finding.step or 0)
    answer = next((e for e in run.events if isinstance(e, Answer) and e.id in finding.events), None)
    code = step.code.code if step and step.code and not (answer and answer.made_up) else ""
    lines = _code_excerpt(finding, code, color) if code.strip() else []
    if answer:
        label, words = "answer", answer.text
    elif step and step.models and not step.code and not step.calls:
        label, words = "reply", step.models[-1].reply
    elif step and step.end and not (step.end.error or step.calls or finding.line):
        label, words = "output", output_gist(step.end.output)
    else:
        return lines
    if words.strip():
        indent = " " * (lines[0].count(" ") if lines else 3)
        lines.append(f"{indent}{paint('=', 'dim', color)} {label}: {one_line(words, _CODE_WIDTH)}")
    return lines


def _code_excerpt(finding: Finding, code: str, color: bool) -> list[str]:
    source = code_lines(code.rstrip())
    spot = finding.line if finding.line and 1 <= finding.line <= len(source) else None
    first = max(spot - _LINES_BEFORE, 1) if spot else 1
    last = spot or min(len(source), _LINES_WITHOUT_SPOT)
    rows = [("", "")]
    rows += [(str(n), cut(_shown(source[n - 1]), _CODE_WIDTH)) for n in range(first, last + 1)]
    if spot:
        line, carets = _underlined(source[spot - 1], finding.columns)
        rows[-1:] = [(str(spot), line), ("", paint(carets, finding.severity, color))]
    elif len(source) > last:
        rows.append(("", f"... {plural(len(source) - last, 'more line')}"))
    gutter = len(str(last)) + 1
    return [f"{paint(f'{number:>{gutter}} |', 'dim', color)} {text}".rstrip() for number, text in rows]


def _underlined(line: str, columns: tuple[int, int] | None) -> tuple[str, str]:
    """The line, scrolled to the spot where it is long, and the carets to go under it."""
    start, end = columns or (len(line) - len(line.lstrip()), len(line.rstrip()))
    before, spot, after = _shown(line[:start]), _shown(line[start:end]), _shown(line[end:])
    if cells(before) > _CODE_WIDTH // 2 and cells(before + spot) > _CODE_WIDTH:
        before = "..." + before[-(_CODE_WIDTH // 4) :]
    shown = cut(before + spot + after, _CODE_WIDTH)
    return shown, " " * cells(before) + "^" * max(min(cells(spot), cells(shown) - cells(before)), 1)


def _shown(code: str) -> str:
    return safe(code).replace("\t", "    ")
