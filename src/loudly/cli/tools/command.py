"""`loudly tools`: rank tools by the trouble that they caused, or check them before any run."""

import argparse
import re
from pathlib import Path
from typing import Any

import msgspec

from loudly.checking.walking import exists
from loudly.cli import filters, flags, tallies
from loudly.cli.output import UsageError, note, print_json, use_color
from loudly.cli.tools.text import format_text
from loudly.cli.tools.ticket import format_markdown
from loudly.render.documents import finding_document
from loudly.render.text import plural
from loudly.store.base import EVERY_RUN
from loudly.store.opening import open_store
from loudly.studies.tools.report import ToolReport, tool_report
from loudly.trace.findings import Finding

_NAMED = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SOURCE such as FILE.py, FILE.py:NAME or MODULE:NAME is checked before any run. "
        "Exits 1 on a finding at or above --fail-on, and 2 on wrong usage or unreadable input."
    )
    tallies.add_arguments(parser)
    flags.add_format(parser, "markdown")
    parser.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        help="the lowest severity that exits 1 (default: error for tools to check, none for runs)",
    )


def run(args: argparse.Namespace) -> int:
    if code := [source for source in args.sources if _is_code(source)]:
        if len(code) < len(args.sources) or filters.wanted(args) != EVERY_RUN or args.from_format:
            raise UsageError(f"{code[0]} holds tools to check: it takes no runs, filters or --from")
        from loudly.cli.tools import check

        return check.run(args)
    with tallies.asked_runs(args) as (runs, reading):
        report = tool_report(runs, job=args.job, since=args.since, until=args.until)
        trials = tallies.trials_left_out(runs, args)
    if args.format == "json":
        print_json(reading.document(_document(report) | {"trials_left_out": trials}))
    elif report.runs:
        print(format_markdown(report) if args.format == "markdown" else format_text(report, use_color()))
    if not (report.runs or trials) and filters.wanted(args) != EVERY_RUN:
        note(filters.NO_MATCH)
    if report.undated_runs:
        flag = "--until" if args.since is None else "--since"
        note(f"{flag} leaves out {plural(report.undated_runs, 'run')} with no known time")
    if reading.unreadable:
        return 2
    if args.fail_on is None:
        return 0
    warned = args.fail_on == "warning"
    return int(any(tool.runs_with_findings if warned else tool.runs_with_errors for tool in report.tools))


def _document(report: ToolReport) -> dict[str, Any]:
    """An example's finding has the keys that `check` gives it."""
    document: dict[str, Any] = msgspec.to_builtins(report)
    for tool in document["tools"]:
        for example in (each for habit in tool["habits"] for each in habit["examples"]):
            example["finding"] = finding_document(msgspec.convert(example["finding"], Finding))
    return document


def _is_code(source: str) -> bool:
    if source.endswith(".py"):
        return not Path(source).is_dir()
    return bool(_NAMED.fullmatch(source)) and not exists(source) and not open_store().matching(source)
