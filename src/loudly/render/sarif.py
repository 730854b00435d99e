"""Findings as SARIF 2.1.0, for code scanning."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from loudly import settings
from loudly.render.lessons import Lessons
from loudly.render.places import annotation_lines, project_path
from loudly.render.text import one_line
from loudly.rules.registry import RULES, rule_page, rule_summary
from loudly.trace.errors import Unreadable
from loudly.trace.findings import Finding
from loudly.trace.report import Report

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a message, braces would make a placeholder and brackets a link.
_PLAIN = str.maketrans({"{": "{{", "}": "}}", "[": "\\[", "]": "\\]"})


def sarif_document(
    reports: Sequence[Report],
    unreadable: Sequence[Unreadable],
    gaps: Sequence[str],
    lapses: Mapping[str, Finding] | None = None,
    lessons: Lessons | None = None,
) -> dict[str, Any]:
    """`gaps` are the lines that say what could not be checked. `lapses` are by job."""
    notifications: list[dict[str, Any]] = [
        {"level": "error", "message": _message(str(error)), "locations": [_location(error.source)]}
        for error in unreadable
    ]
    if gaps:
        notifications.append({"level": "note", "message": _message(*gaps)})
    driver = {"name": "loudly", "version": version("loudly"), "rules": [_rule(name) for name in RULES]}
    results = [result for report in reports for result in _results(report, lessons)]
    results += [_lapse(job, finding) for job, finding in (lapses or {}).items()]
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": not unreadable, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(name: str) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": rule_summary(name)},
        "fullDescription": {"text": rule_summary(name)},
        "help": {"text": rule_page(name), "markdown": rule_page(name)},
        "defaultConfiguration": {"level": RULES[name].severity},
    }


def _results(report: Report, lessons: Lessons | None) -> Iterator[dict[str, Any]]:
    seen: Counter[object] = Counter()
    for finding in report.findings:
        # Neither wording, counts nor the file's name: a new version or a moved file keeps the alert.
        identity = (report.id, finding.rule, finding.tool)
        seen[identity] += 1
        yield _result(finding, (*identity, seen[identity]), report.source) | {
            "message": _message(*annotation_lines(finding, report, lessons)),
            "properties": {
                "run": report.id,
                "job": report.job,
                "step": finding.step,
                "tool": finding.tool,
                "events": list(finding.events),
            },
        }


def _lapse(job: str, finding: Finding) -> dict[str, Any]:
    return _result(finding, (job, finding.rule), str(settings.review_source(job))) | {
        "message": _message(finding.message, f"help: {finding.help}"),
        "properties": {"job": job},
    }


def _result(finding: Finding, identity: tuple[object, ...], source: str) -> dict[str, Any]:
    fingerprint = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    return {
        "ruleId": finding.rule,
        # SARIF's "unknown", for a run that was stopped by a rule of someone else's.
        "ruleIndex": list(RULES).index(finding.rule) if finding.rule in RULES else -1,
        "level": finding.severity,
        "locations": [_location(source)],
        # GitHub reads only the second key. Left to itself it would hash line 1 for every finding.
        "partialFingerprints": {"loudly/v1": fingerprint, "primaryLocationLineHash": f"{fingerprint}:1"},
    }


def _message(*lines: str) -> dict[str, str]:
    return {"text": "\n".join(map(one_line, lines)).translate(_PLAIN)}


def _location(source: str) -> dict[str, Any]:
    path = project_path(source)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    # Code scanning wants a line, and a finding belongs to a run rather than to a line of its file.
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}}
