"""One run on one screen: the verdict, the findings, then a line a step."""

from itertools import groupby

from loudly.render.nudges import format_nudges
from loudly.render.rows import Row, folded, merged, rows_of
from loudly.render.terminal import format_figures, format_not_checked, trouble, verdict
from loudly.render.text import Style, cells, cut, figure, one_line, paint, plural, short_id, wrapped
from loudly.settings.tags import spell_tag
from loudly.trace.cost.bill import Bill, dollars
from loudly.trace.events import Answer
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Run

_MAX_ROWS = 24
_MAX_FINDINGS = 5
_ROWS_AT_EACH_END = 5
_STATUS_STYLES: dict[str, Style] = {"error": "error", "retry": "warning", "open": "warning"}


def format_outline(
    run: Run, report: Report, *, width: int = 110, whole: bool = False, color: bool = False
) -> str:
    """With `whole`, nothing is folded or left out."""
    findings = report.findings
    flagged = list(dict.fromkeys(finding.step for finding in findings if finding.step in run.steps))
    rows = list(rows_of(run))
    if not whole:
        rows = _elided(list(folded(rows)), set(flagged[:_MAX_FINDINGS]))
    head = [
        *_labelled(*verdict(report), trouble(report) or "bold", width, color),
        *wrapped(one_line(f"run {short_id(run.id)} ({report.job}): {format_figures(report)}"), width),
    ]
    if report.tags:
        head += wrapped(one_line(f"tags: {', '.join(spell_tag(*tag) for tag in report.tags.items())}"), width)
    if run.start.resumes:
        head.append(one_line(f"resumes: run {short_id(run.start.resumes)}", width))
    if run.start.task:
        head.append(one_line(f"task: {run.start.task}", width))
    if run.answer:
        head.append(one_line(_answer_line(run.answer), width))
    blocks = [
        head,
        _finding_lines(findings, len(findings) if whole else _MAX_FINDINGS, width, color),
        [
            cut(line, width)
            for line in format_nudges(report.nudges, len(report.nudges) if whole else _MAX_FINDINGS)
        ],
        _table(rows, run.bill, set(flagged), width, color),
        [part for line in format_not_checked([report]) for part in wrapped(line, width)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _answer_line(answer: Answer) -> str:
    if "omitted" in answer.marks:
        return "answer: (not recorded)"
    if answer.after_stop:
        # Its first paragraph repeats the verdict, and would fill the line.
        return "answer (after the stop): " + answer.text.split("\n\n", 1)[-1]
    return f"answer{' (made up)' if answer.made_up else ''}: {answer.text}"


def _labelled(label: str, text: str, style: Style, width: int, color: bool) -> list[str]:
    first, *rest = wrapped(f"{label} {one_line(text, 300)}", width)
    return [paint(first[: len(label)], style, color) + first[len(label) :], *rest]


def _finding_lines(findings: list[Finding], most: int, width: int, color: bool) -> list[str]:
    lines = []
    for finding in findings[:most]:
        place = "" if finding.step is None else f", step {finding.step}"
        label = one_line(f"{finding.rule} [{finding.severity}{place}]:")
        lines += _labelled(label, finding.message, finding.severity, width, color)
    if len(findings) > most:
        lines.append(f"... and {plural(len(findings) - most, 'more finding')}")
    return lines


def _elided(rows: list[Row], flagged: set[int | None]) -> list[Row]:
    """Keeps both ends and the steps with findings. Each gap becomes a row, so the tokens still add up."""
    if len(rows) <= _MAX_ROWS:
        return rows

    def is_kept(item: tuple[int, Row]) -> bool:
        index, row = item
        return min(index, len(rows) - 1 - index) < _ROWS_AT_EACH_END or not flagged.isdisjoint(row.steps)

    shown: list[Row] = []
    for kept, items in groupby(enumerate(rows), is_kept):
        stretch = [row for _, row in items]
        if kept or len(stretch) == 1:
            shown += stretch
        else:
            steps = sum(len(row.steps) for row in stretch)
            what = plural(steps, "step") if steps else plural(len(stretch), "line")
            shown.append(merged(stretch, f"... {what} left out (--all shows them)"))
    return shown


def _table(rows: list[Row], bill: Bill, flagged: set[int | None], width: int, color: bool) -> list[str]:
    if not rows:
        return []
    numbers = [_step_range(row.steps) for row in rows]
    tokens = [
        figure(row.tokens, estimated=row.estimated) if row.steps or row.tokens is not None else ""
        for row in rows
    ]
    title = "tokens"
    if any(cost is not None for cost in bill.by_call.values()):
        costs = [_cost(row, bill) if spent else "" for row, spent in zip(rows, tokens, strict=True)]
        room = max(map(len, ["cost", *costs]))
        title += f"  {'cost':>{room}}"
        tokens = [f"{spent}  {cost:>{room}}" for spent, cost in zip(tokens, costs, strict=True)]
    left, middle = max(map(len, ["step", *numbers])), max(map(len, [title, *tokens]))
    head = f"  {'step':>{left}}  {title:>{middle}}  status  "
    lines = [paint(head + "what happened", "dim", color)]
    for row, number, spent in zip(rows, numbers, tokens, strict=True):
        mark = " " if flagged.isdisjoint(row.steps) else "!"
        status = paint(f"{row.status:<6}", _STATUS_STYLES.get(row.status), color)
        story = _story(row, width - len(head))
        lines.append(f"{mark} {number:>{left}}  {spent:>{middle}}  {status}  {story}".rstrip())
    return lines


def _cost(row: Row, bill: Bill) -> str:
    parts = [bill.by_step[step] for step in row.steps if step in bill.by_step]
    parts += [bill.by_call[call] for call in row.model_calls if call in bill.by_call]
    return dollars(sum(filter(None, parts)) if parts and None not in parts else None, estimated=row.estimated)


def _step_range(steps: tuple[int, ...]) -> str:
    return "" if not steps else str(steps[0]) if len(steps) == 1 else f"{min(steps)}-{max(steps)}"


def _story(row: Row, width: int) -> str:
    indent = "  " * min(row.depth, 6)
    room = width - len(indent)
    action, effect = one_line(row.action), one_line(row.effect)
    if not effect:
        return indent + cut(action, room)
    action = cut(action, max(room // 2, room - cells(effect) - len(" -> ")))
    return indent + cut(f"{action} -> {effect}", room)
