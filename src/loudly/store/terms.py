"""The labels that a filter finds a run by. Those of a search are in `words`."""

from loudly.store.base import Filter
from loudly.store.keys import digest, habit_key, name_key
from loudly.store.legacy_imports import content_key, is_legacy_import
from loudly.store.tool_rows import called_in_code
from loudly.trace.report import Report
from loudly.trace.run import Run


def terms_of(run: Run, report: Report) -> set[str]:
    tools = {call.start.tool for call in run.calls} | {f.tool for f in report.findings if f.tool}
    tools.update(called_in_code(run))
    return {
        _label("job", report.job),
        _label("outcome", report.outcome),
        *(_label("rule", finding.rule) for finding in report.findings),
        *(_label("habit", repr(habit_key(finding))) for finding in report.findings),
        *(_label("tool", tool) for tool in tools),
        *(_label("failed", call.start.tool) for call in run.calls if call.result and not call.result.ok),
        *(_label("nudged", nudge.finding.tool) for nudge in report.nudges if nudge.finding.tool),
        *(_tag_label(key, value) for key, given in report.tags.items() for value in (given, None)),
        *(_label("legacy", key) for key in (("", content_key(run)) if is_legacy_import(run) else ())),
    }


def wanted_terms(filter: Filter) -> set[str]:
    """A run meets a filter, its times and words aside, when it has all of these among its terms."""
    named = {"job": filter.job, "outcome": filter.outcome, "rule": filter.rule, "tool": filter.tool}
    named |= {"failed": filter.failed_tool, "nudged": filter.nudged_tool, "legacy": filter.legacy_import}
    if filter.habit is not None:
        key = (filter.rule, name_key(filter.tool or ""), filter.habit)
        named |= {"rule": None, "tool": None, "habit": repr(key)}
    labels = {_label(kind, name) for kind, name in named.items() if name is not None}
    return labels | {_tag_label(*tag) for tag in filter.tags}


def _tag_label(key: str, value: str | None) -> str:
    return _label("tag", digest(ascii((key, value))))


def _label(kind: str, name: str) -> str:
    # No word holds the sign, so no text can pass for a label.
    return "§" + digest(f"{kind}:{name_key(name)}")
