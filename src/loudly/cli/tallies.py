"""What `tools` and `trend` share: which runs they ask about, and how they say what was left out."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from loudly.checking.sources import EmptyStore
from loudly.cli import filters, flags
from loudly.cli.output import note
from loudly.cli.reading import Reading
from loudly.render.text import plural
from loudly.store.base import EVERY_RUN
from loudly.store.opening import open_store
from loudly.studies.dates import weeks_between
from loudly.studies.studied_runs import InMemoryRuns, Runs, StoredRuns, studied_run
from loudly.trace.trials import is_trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    filters.add_arguments(parser, weekly=True)
    parser.add_argument("--trials", action="store_true", help="also count the runs of `compare` and `review`")


@contextmanager
def asked_runs(args: argparse.Namespace) -> Iterator[tuple[Runs, Reading]]:
    wanted = filters.wanted(args)
    # Tallies are by job and week, so the studies apply those. Any other filter needs the runs themselves.
    timeless = replace(wanted, since=None, until=None)
    is_tallied = replace(timeless, job=None) == EVERY_RUN
    reading = filters.reading(args.sources, args.from_format, EVERY_RUN if is_tallied else timeless)
    trials = args.trials or is_trial(args.job, dict(wanted.tags))
    if args.sources or not is_tallied:
        with closing(InMemoryRuns(reading.map(studied_run), trials=trials)) as runs:
            # To name nothing but trials is to ask for them.
            runs.trials |= bool(args.sources) and runs.are_all_trials()
            yield runs, reading
        return
    store = open_store()
    for each in store.damaged():
        reading.fail(each)
    if not store.count():
        note(str(EmptyStore(store.location)))
    yield StoredRuns(store, trials=trials), reading


def trials_left_out(runs: Runs, args: argparse.Namespace) -> int:
    """Says how many, too."""
    count = runs.trials_left_out(args.job, weeks_between(args.since, args.until))
    if count:
        note(f"left out {plural(count, 'trial')} of `compare` and `review`: --trials counts them")
    return count
