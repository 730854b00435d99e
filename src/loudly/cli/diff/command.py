"""`loudly diff`: where two runs part, and what changed."""

import argparse

from loudly.checking.sources import Sources
from loudly.cli import flags
from loudly.cli.diff.text import format_diff
from loudly.cli.output import UsageError, complain, note, print_json, screen_width, use_color
from loudly.rules.stored_run import check_run
from loudly.studies.diff.side_by_side import TooLong, diff_runs
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=f"one run: {flags.RUN}")
    parser.add_argument("b", metavar="B", help="the run to compare with it")
    flags.add_from(parser)
    flags.add_format(parser)
    parser.add_argument("--all", action="store_true", help="show every change in full")
    parser.epilog = "Exits 0 whether or not they differ, and 2 on wrong usage or unreadable input."


def run(args: argparse.Namespace) -> int:
    if args.a == args.b == "-":
        raise UsageError("stdin can hold only one of the two runs")
    a, b = _one_run(args.a, args.from_format), _one_run(args.b, args.from_format)
    if a is None or b is None:
        return 2
    try:
        diff = diff_runs(*a, *b)
    except TooLong as error:
        raise UsageError(str(error)) from None
    if args.format == "json":
        print_json(diff)
    else:
        print(format_diff(diff, width=screen_width(), whole=args.all, color=use_color()))
    return 0


def _one_run(name: str, format: str | None) -> tuple[Run, Report] | None:
    """None when it cannot be read. That is said here, so that it hides no fault of the other run."""
    try:
        found = Sources([name], format=format).one()
    except Unreadable as error:
        complain(str(error))
        return None
    report = check_run(found)
    for text in report.notes:
        note(f"{report.source}: {text}")
    return found, report
