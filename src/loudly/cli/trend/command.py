"""`loudly trend`: workarounds and other signs, week by week."""

import argparse

import msgspec

from loudly.cli import filters, flags, tallies
from loudly.cli.output import UsageError, note, print_json, screen_width, use_color
from loudly.cli.trend.text import format_trend
from loudly.render.text import plural
from loudly.store.base import EVERY_RUN
from loudly.studies.dates import weeks_between
from loudly.studies.studied_runs import within
from loudly.studies.trend.weekly import MAX_WEEKS, WEEKS, trend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    tallies.add_arguments(parser)
    parser.add_argument(
        "--weeks",
        type=flags.positive,
        metavar="N",
        help=f"how many weeks, up to the newest run's (default: {WEEKS})",
    )
    flags.add_format(parser)


def run(args: argparse.Namespace) -> int:
    if (args.weeks or 0) > MAX_WEEKS:
        raise UsageError(f"--weeks can be at most {MAX_WEEKS}")
    with tallies.asked_runs(args) as (runs, reading):
        # From the first, since the trend counts what lies before its weeks.
        so_far = within(runs.tallies(args.job), weeks_between(None, args.until)._replace(first=""))
        found = trend(so_far, job=args.job, weeks=args.weeks, since=args.since)
        trials = tallies.trials_left_out(runs, args)
    if args.format == "json":
        print_json(reading.document(msgspec.to_builtins(found) | {"trials_left_out": trials}))
    elif found.weeks:
        print(format_trend(found, screen_width(), use_color()))
    if found.undated_runs:
        note(f"left out {plural(found.undated_runs, 'run')} with no known time, which `loudly tools` counts")
    if found.earlier_runs:
        note(f"left out {plural(found.earlier_runs, 'earlier run')}: see --weeks and --since")
    if not (found.weeks or found.undated_runs or trials) and filters.wanted(args) != EVERY_RUN:
        note(filters.NO_MATCH)
    return 2 if reading.unreadable else 0
