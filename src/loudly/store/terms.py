"""The words and labels that a run can be found by."""

import re

from loudly.store.base import Filter
from loudly.store.keys import digest, habit_key, name_key
from loudly.store.tool_rows import called_in_code
from loudly.trace.report import Report
from loudly.trace.run import Run

MAX_SEARCHED_CHARACTERS = 10_000
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{1,64}")


def terms_of(run: Run, report: Report) -> set[str]:
    texts = [run.start.task, run.answer.text if run.answer else "", *(f.message for f in report.findings)]
    texts += [f"{key} {value}" for key, value in report.tags.items()]
    tools = {call.start.tool for call in run.calls} | {f.tool for f in report.findings if f.tool}
    tools.update(called_in_code(run))
    return {
        _label("job", report.job),
        _label("outcome", report.outcome),
        *(_label("rule", finding.rule) for finding in report.findings),
        *(_label("habit", repr(habit_key(finding))) for finding in report.findings),
        *(_label("tool", tool) for tool in tools),
        *(_tag_label(key, value) for key, given in report.tags.items() for value in (given, None)),
        *(word for text in texts for word in _words(text[:MAX_SEARCHED_CHARACTERS])),
    }


def wanted_terms(filter: Filter) -> set[str]:
    """A run meets a filter, its times aside, when it has all of these among its terms."""
    named = {"job": filter.job, "outcome": filter.outcome, "rule": filter.rule, "tool": filter.tool}
    if filter.habit is not None:
        key = (filter.rule, name_key(filter.tool or ""), filter.habit)
        named |= {"rule": None, "tool": None, "habit": repr(key)}
    labels = {_label(kind, name) for kind, name in named.items() if name is not None}
    return _words(filter.words) | labels | {_tag_label(*tag) for tag in filter.tags}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _tag_label(key: str, value: str | None) -> str:
    return _label("tag", digest(ascii((key, value))))


def _label(kind: str, name: str) -> str:
    # No word holds the sign, so no text can pass for a label.
    return "§" + digest(f"{kind}:{name_key(name)}")
