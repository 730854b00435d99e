"""`loudly check`: the findings of runs, and an exit code for CI."""

import argparse
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct

from loudly.cli import filters, flags, review_hooks
from loudly.cli.output import complain, print_json, use_color
from loudly.cli.reading import Reading
from loudly.render.documents import finding_document, report_document
from loudly.render.grouped_findings import GroupedFindings
from loudly.render.lacks import format_lacks, lacks_that_matter
from loudly.render.lessons import Lessons
from loudly.render.terminal import format_counts, format_finding, format_not_checked, format_verdict
from loudly.render.text import one_line, paint, plural, short_id
from loudly.trace.cost.bill import dollars
from loudly.trace.events import Lack
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Run


class _Checked(Struct, frozen=True):
    """All that is kept of a run."""

    report: Report
    lacks: tuple[Lack, ...]
    # Only for a job with a known-answer task.
    start_and_tools: Run | None


class _Texts(Struct, frozen=True):
    """A run as it is printed on its own. Empty where there is nothing to say."""

    heading: str = ""
    findings: tuple[str, ...] = ()

    def whole(self) -> str:
        return "\n\n".join([self.heading, *self.findings, ""]) if self.heading else ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    flags.add_format(parser, "sarif", "github")
    flags.add_fail_on(parser)
    parser.add_argument("--all", action="store_true", help="print every finding, without grouping")
    filters.add_arguments(parser)
    flags.add_watch_options(parser)
    parser.epilog = "Exits 1 on a finding at or above --fail-on, and 2 on wrong usage or unreadable input."


def run(args: argparse.Namespace) -> int:
    given = flags.watch_options(args)
    tasks, writeups = review_hooks.known_tasks(), review_hooks.optional_writeups()
    lessons = review_hooks.lessons_of(writeups)
    reading = filters.reading(args.sources, args.from_format, filters.wanted(args), given, all_notes=args.all)
    condensed = partial(_condensed, args.format == "text", use_color(), lessons, {task.job for task in tasks})
    runs = _print_findings(reading.map(condensed), grouped=args.format == "text" and not args.all)
    reviewed = [each.start_and_tools for each in runs if each.start_and_tools]
    lapses = review_hooks.lapsed_jobs(tasks, writeups, reviewed, given)
    _print_result(runs, lapses, lessons, reading, args.format)
    if reading.none_kept:
        complain("no run meets the filters, so nothing was checked")
    if reading.unreadable or reading.none_kept:
        return 2
    return flags.exit_code(_findings(runs, lapses), args.fail_on)


def _print_findings(found: Iterable[tuple[_Checked, _Texts]], *, grouped: bool) -> list[_Checked]:
    runs, groups, texts = [], GroupedFindings(color=use_color()), _Texts()
    for checked, texts in found:
        runs.append(checked)
        if grouped:
            groups.add(checked.report, texts.findings)
        else:
            print(texts.whole(), end="")
    if grouped:
        print(groups.format() + "\n" if len(runs) > 1 else texts.whole(), end="")
    return runs


def _condensed(
    as_text: bool, color: bool, lessons: Lessons, reviewed: set[str], checked: Run, report: Report
) -> tuple[_Checked, _Texts]:
    start = review_hooks.start_and_tools(checked) if report.job in reviewed else None
    kept = _Checked(report, lacks_that_matter(checked), start)
    if not as_text or not (report.findings or report.outcome not in ("success", "unknown")):
        return kept, _Texts()
    title = paint(one_line(f"run {short_id(report.id)} ({report.job}), from {report.source}"), "bold", color)
    findings = (format_finding(finding, checked, color=color, lessons=lessons) for finding in report.findings)
    return kept, _Texts(f"{title}\n{format_verdict(report, color=color)}", tuple(findings))


def _findings(runs: list[_Checked], lapses: dict[str, Finding]) -> list[Finding]:
    return [*(finding for each in runs for finding in each.report.findings), *lapses.values()]


def _print_result(
    runs: list[_Checked], lapses: dict[str, Finding], lessons: Lessons, reading: Reading, format: str
) -> None:
    if format == "json":
        print_json(_document(runs, lapses, lessons, reading))
        return
    reports = [each.report for each in runs]
    gaps = format_not_checked(reports) + format_lacks([each.lacks for each in runs])
    if format == "sarif":
        from loudly.render.sarif import sarif_document

        print_json(sarif_document(reports, reading.unreadable, gaps, lapses, lessons))
        return
    if format == "github":
        from loudly.render.github import workflow_commands

        for line in workflow_commands(reports, reading.unreadable, gaps, lapses, lessons):
            print(line)
    else:
        for finding in lapses.values():
            print(format_finding(finding, None, color=use_color()), end="\n\n")
    if reports:
        summary = _summary(reports, _findings(runs, lapses), reading, partly=bool(gaps))
        print(*(gaps if format == "text" else ()), summary, sep="\n")


def _document(
    runs: list[_Checked], lapses: dict[str, Finding], lessons: Lessons, reading: Reading
) -> dict[str, Any]:
    """A lapse goes with its job's latest run, where scripts look for findings. Failing one, under `jobs`."""
    documents: list[dict[str, Any]] = [
        report_document(each.report, lessons) | {"lacks": each.lacks} for each in runs
    ]
    latest = {each["job"]: each for each in sorted(documents, key=lambda each: each["started"] or 0)}
    jobs = []
    for job, finding in lapses.items():
        if job in latest:
            latest[job]["findings"].append(finding_document(finding))
        else:
            jobs.append({"job": job, "findings": [finding_document(finding)]})
    return reading.document({"runs": documents, "jobs": jobs})


def _summary(reports: list[Report], findings: list[Finding], reading: Reading, *, partly: bool) -> str:
    counts = format_counts(findings)
    if not counts:
        counts = "no findings from the rules that could be checked" if partly else "no findings"
    return " ".join(
        [f"Checked {plural(len(reports), 'run')}: {counts}.", *_cost(reports), *reading.remarks()]
    )


def _cost(reports: list[Report]) -> list[str]:
    costs = [report.cost for report in reports if report.cost is not None]
    if len(reports) < 2 or not costs:
        return []
    total = dollars(sum(costs), estimated=any(report.cost_estimated for report in reports))
    if len(costs) == len(reports):
        return [f"They cost {total}."]
    return [f"{len(costs):,} cost {total}, and the cost of {len(reports) - len(costs):,} is unknown."]
