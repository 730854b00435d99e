"""`loudly list`: a line a run."""

import argparse
from functools import partial
from typing import NamedTuple

from loudly.checking.sources import EmptyStore, Sources
from loudly.cli import filters, flags
from loudly.cli.output import note, print_json, use_color
from loudly.cli.reading import LeftOut, Reading, Selection, note_undated
from loudly.render.documents import report_document
from loudly.render.table import format_runs
from loudly.render.text import plural, short_id
from loudly.store.base import EVERY_RUN, Filter, count_undated
from loudly.store.opening import open_store
from loudly.trace.report import Report
from loudly.trace.run import Run


class _Listing(NamedTuple):
    reports: list[Report]
    matches: int
    total: int
    # At least the ids that a listed one could be mistaken for, once shortened.
    alike: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    flags.add_format(parser)
    parser.add_argument("--limit", type=flags.positive, metavar="N", help="list only the newest N runs")
    filters.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wanted = filters.wanted(args)
    reading = Reading(Sources(args.sources, format=args.from_format), selection=Selection(), noted_runs=0)
    read = _from_sources if args.sources else _from_store
    listed, matches, total, alike = read(reading, wanted, args.limit)
    if args.format == "json":
        print_json(reading.document({"runs": [report_document(report) for report in listed]}))
    elif listed:
        print(format_runs(listed, among=alike, files=bool(args.sources), color=use_color()))
    note_undated(reading.undated)
    if len(listed) < matches:
        note(f"these are the newest {len(listed):,} of {matches:,} runs")
    elif not listed and total and wanted != EVERY_RUN:
        note(f"no run meets the filters, out of {plural(total, 'run')}")
    return 2 if reading.unreadable else 0


def _from_sources(reading: Reading, wanted: Filter, limit: int | None) -> _Listing:
    # Not by the reading's own selection: a short id must also differ from those of the runs left out.
    found = list(reading.map(partial(_selected, Selection(wanted, wanted.left_out_undated()))))
    matches = [report for report, left_out in found if not left_out]
    matches.sort(key=lambda report: -(report.started or 0))
    reading.undated = sum(left_out.is_undated for _, left_out in found if left_out)
    return _Listing(matches[:limit], len(matches), len(found), [report.id for report, _ in found])


def _selected(selection: Selection, run: Run, report: Report) -> tuple[Report, LeftOut | None]:
    return report, selection.leaves_out(run, report)


def _from_store(reading: Reading, wanted: Filter, limit: int | None) -> _Listing:
    store = open_store()
    listed, damaged = store.reports(wanted, limit), store.damaged()
    if not (total := store.count() + len(damaged)):
        note(str(EmptyStore(store.location)))
    reading.undated = count_undated(store, wanted)
    matches = len(listed)
    if matches == limit:
        matches = total if wanted == EVERY_RUN else store.count(wanted)
        if damaged and wanted == EVERY_RUN:
            # Those older than the last row were not asked for.
            damaged = store.damaged(since_run=listed[-1].id)
    for each in damaged:
        reading.fail(each)
    shortened = {short.removesuffix("...") for each in listed if (short := short_id(each.id)) != each.id}
    return _Listing(listed, matches, total, list(store.starting_with(shortened)))
