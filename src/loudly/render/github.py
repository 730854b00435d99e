"""Findings as GitHub Actions workflow commands, which show as annotations."""

from collections.abc import Iterator, Mapping, Sequence

from loudly import settings
from loudly.render.lessons import Lessons
from loudly.render.places import annotation_lines, project_path
from loudly.render.text import safe
from loudly.trace.errors import Unreadable
from loudly.trace.findings import Finding
from loudly.trace.report import Report


def workflow_commands(
    reports: Sequence[Report],
    unreadable: Sequence[Unreadable],
    gaps: Sequence[str],
    lapses: Mapping[str, Finding] | None = None,
    lessons: Lessons | None = None,
) -> Iterator[str]:
    """One line each. `gaps` are the lines that say what could not be checked. `lapses` are by job."""
    for report in reports:
        for finding in report.findings:
            text = "\n".join(annotation_lines(finding, report, lessons))
            yield _command(finding.severity, finding.rule, text, report.source)
    for job, finding in (lapses or {}).items():
        text = f"{finding.message}\nhelp: {finding.help}"
        yield _command(finding.severity, finding.rule, text, str(settings.review_source(job)))
    for error in unreadable:
        yield _command("error", "unreadable", str(error), error.source)
    if gaps:
        yield _command("notice", "not checked", "\n".join(gaps))


def _command(level: str, title: str, text: str, source: str = "-") -> str:
    file = "" if source == "-" else f"file={_property(project_path(source).as_posix())},"
    return f"::{level} {file}title={_property(f'loudly {title}')}::{_data(text)}"


def _data(text: str) -> str:
    """`safe` has spelled out every other line break. The runner also obeys an older form, `##[command]`."""
    return safe(text).replace("%", "%25").replace("\n", "%0A").replace("##[", "## [")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
