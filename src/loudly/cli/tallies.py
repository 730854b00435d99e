"""What `tools` and `trend` share: which runs they ask about, and how they say what was left out."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager

from loudly.checking.sources import EmptyStore, Sources
from loudly.cli import flags, time_flags
from loudly.cli.output import note
from loudly.cli.reading import Reading
from loudly.store.opening import open_store
from loudly.studies.studied_runs import LooseRuns, Runs, StoredRuns, gist

NO_MATCH = "no run meets the filters: `loudly list` shows each run's job and time"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    flags.add_job(parser)
    parser.add_argument(
        "--since",
        type=time_flags.since,
        metavar="WHEN",
        help=f"only runs from that week on: {time_flags.WHEN}",
    )


@contextmanager
def asked_runs(args: argparse.Namespace) -> Iterator[tuple[Runs, Reading]]:
    reading = Reading(Sources(args.sources, format=args.from_format))
    if args.sources:
        with closing(LooseRuns(reading.map(gist))) as runs:
            yield runs, reading
        return
    store = open_store()
    for each in store.damaged():
        reading.fail(each)
    if not store.count():
        note(str(EmptyStore(store.location)))
    yield StoredRuns(store), reading
