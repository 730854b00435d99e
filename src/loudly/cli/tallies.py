"""What `tools` and `trend` share: which runs they ask about, and how they say what was left out."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from loudly.checking.sources import EmptyStore
from loudly.cli import filters, flags
from loudly.cli.output import note
from loudly.cli.reading import Reading
from loudly.store.base import EVERY_RUN
from loudly.store.opening import open_store
from loudly.studies.studied_runs import LooseRuns, Runs, StoredRuns, gist


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    filters.add_arguments(parser, since="only runs from that week on")


@contextmanager
def asked_runs(args: argparse.Namespace) -> Iterator[tuple[Runs, Reading]]:
    wanted = filters.wanted(args)
    # Tallies are by job and week, so the studies apply those two. Any other filter needs the runs themselves.
    is_tallied = replace(wanted, job=None, since=None) == EVERY_RUN
    reading = filters.reading(
        args.sources, args.from_format, EVERY_RUN if is_tallied else replace(wanted, since=None)
    )
    if args.sources or not is_tallied:
        with closing(LooseRuns(reading.map(gist))) as runs:
            yield runs, reading
        return
    store = open_store()
    for each in store.damaged():
        reading.fail(each)
    if not store.count():
        note(str(EmptyStore(store.location)))
    yield StoredRuns(store), reading
