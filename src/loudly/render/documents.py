"""Reports and runs as JSON data. Scripts rely on these keys: add to them, and never rename one."""

from typing import Any

import msgspec

from loudly.render.lessons import Lessons, precedent_for
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Run


def finding_document(finding: Finding, lessons: Lessons | None = None) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        "help": finding.help,
        "step": finding.step,
        "line": finding.line,
        "tool": finding.tool,
        "events": list(finding.events),
        "habit": finding.habit,
        "count": finding.count,
        "waste": finding.waste and msgspec.structs.asdict(finding.waste),
    } | precedent_for(finding, lessons).document()


def report_document(report: Report, lessons: Lessons | None = None) -> dict[str, Any]:
    return {
        "id": report.id,
        "source": report.source,
        "job": report.job,
        "tags": report.tags,
        "outcome": report.outcome,
        "reason": report.reason,
        "steps": report.steps,
        "tool_calls": report.tool_calls,
        "tokens": report.tokens,
        "tokens_estimated": report.tokens_estimated,
        "cost": report.cost,
        "cost_estimated": report.cost_estimated,
        "started": report.started,
        "seconds": report.seconds,
        "findings": [finding_document(finding, lessons) for finding in report.findings],
        "nudges": len(report.nudges),
        "not_checked": msgspec.to_builtins(report.not_checked),
        "notes": report.notes,
    }


def runs_document(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """What `check` prints, for a command that reads no sources."""
    return {"runs": runs, "unreadable": [], "skipped": []}


def run_document(
    run: Run, report: Report, step: int | None = None, lessons: Lessons | None = None
) -> dict[str, Any]:
    """The report, with the outline and events of the whole run or of one step."""
    return report_document(report, lessons) | {
        "outline": [
            {
                "step": each.number,
                "agents": list(each.agents),
                "status": each.status,
                "tokens": each.tokens,
                "cost": run.bill.by_step.get(each.number),
            }
            for each in run.steps.values()
            if step in (None, each.number)
        ],
        "nudged": [
            {"event": each.event, "heeded": each.heeded, "finding": finding_document(each.finding)}
            for each in report.nudges
            if step in (None, each.finding.step)
        ],
        "events": [msgspec.to_builtins(event) for event in run.events if step in (None, event.step)],
    }
