"""A finding's file and text for the tools of CI, which know files and not runs."""

from pathlib import Path

from loudly.render.lessons import Lessons, precedent_for
from loudly.render.text import one_line, short_id
from loudly.trace.findings import Finding
from loudly.trace.report import Report


def project_path(source: str) -> Path:
    """Relative to the working folder where it lies within it, as a repository's files are named."""
    path, here = Path(source), Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path


def annotation_lines(finding: Finding, report: Report, lessons: Lessons | None) -> list[str]:
    """The message, the place in the run, what to change, and what reviews said."""
    place = [f"run {short_id(report.id)} ({report.job})"]
    if finding.step is not None:
        place.append(f"step {finding.step}")
    if finding.line is not None:
        place.append(f"line {finding.line}")
    earlier = [f"{label}: {text}" for label, text in precedent_for(finding, lessons).labelled()]
    return [finding.message, one_line(", ".join(place)), f"help: {finding.help}", *earlier]
