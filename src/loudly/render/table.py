"""Many runs, a line each."""

import time
from collections import Counter

from loudly.render.terminal import trouble
from loudly.render.text import aligned, duration, figure, one_line, paint, short_id
from loudly.trace.cost.bill import dollars
from loudly.trace.report import Report

_HEADS = ("RUN", "STARTED", "JOB", "OUTCOME", "STEPS", "CALLS", "TOKENS", "COST", "TIME", "FINDINGS")
_FIGURES = ("STEPS", "CALLS", "TOKENS", "COST", "TIME")


def format_runs(reports: list[Report], *, among: list[str], files: bool = False, color: bool = False) -> str:
    """Ids are shortened only where that still tells them apart from all those `among`.

    With `files`, each row ends in its file, since only a stored run can be named by its id.
    """
    shared = Counter(map(short_id, set(among)))
    rows = [_row(report, shorten=shared[short_id(report.id)] < 2) for report in reports]
    heads: tuple[str, ...] = _HEADS
    if files:
        heads += ("FILE",)
        rows = [(*row, one_line(report.source)) for row, report in zip(rows, reports, strict=True)]
    table = [heads, *rows]
    if all(report.cost is None for report in reports):
        at = heads.index("COST")
        table = [row[:at] + row[at + 1 :] for row in table]
    head, *body = aligned(table, [at for at, name in enumerate(table[0]) if name in _FIGURES])
    lines = [paint(line, trouble(report), color) for line, report in zip(body, reports, strict=True)]
    return "\n".join([paint(head, "bold", color), *lines])


def _row(report: Report, *, shorten: bool) -> tuple[str, ...]:
    return (
        short_id(report.id) if shorten else one_line(report.id),
        _local_time(report.started),
        one_line(report.job, 28),
        report.outcome,
        figure(report.steps),
        figure(report.tool_calls),
        figure(report.tokens, estimated=report.tokens_estimated),
        dollars(report.cost, estimated=report.cost_estimated),
        duration(report.seconds),
        one_line(", ".join(dict.fromkeys(finding.rule for finding in report.findings))),
    )


def _local_time(seconds: float | None) -> str:
    try:
        return "?" if seconds is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return "?"
