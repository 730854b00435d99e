"""`loudly prune`: delete old runs, after saying which."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from loudly.cli import flags, time_flags
from loudly.cli.output import UsageError, confirmed, note, print_json
from loudly.outlets.otlp.delivery_notes import delete_notes
from loudly.render.text import one_line, plural, short_id
from loudly.settings import store_folder
from loudly.store.base import Filter, Store
from loudly.store.folder import FolderStore
from loudly.store.opening import open_store
from loudly.studies.review.draft import unsaved
from loudly.trace.report import Report

_JOBS_NAMED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--older-than",
        type=time_flags.ago,
        required=True,
        metavar="AGE",
        help="required: an age such as 12h, 30d or 8w",
    )
    flags.add_job(parser)
    add("--yes", action="store_true", help="delete without asking")
    add("--dry-run", action="store_true", help="say what would be deleted, and delete nothing")
    flags.add_format(parser)
    parser.epilog = "A run's age counts from its end or, if it has no known time, from when it was stored."


def run(args: argparse.Namespace) -> int:
    store = open_store()
    old = store.reports(Filter(job=args.job, ended_before=args.older_than))
    old = _without_drafts(old, store)
    for damaged in store.damaged():
        note(f"{damaged} (its age is unknown, so it stays)")
    stream = sys.stdout if args.format == "text" else sys.stderr
    print(_plan(old, store.location), file=stream, flush=True)
    deleted: list[str] = []
    if old:
        if not args.dry_run and (args.yes or confirmed("Delete them for good?")):
            try:
                deleted = store.delete(report.id for report in old)
            except OSError as error:
                raise UsageError(f"cannot delete from {store.location}: {error.strerror or error}") from None
            _forget_deliveries(store, deleted)
        print(f"Deleted {plural(len(deleted), 'run')}." if deleted else "Nothing was deleted.", file=stream)
    if args.format == "json":
        runs = [{"id": report.id, "job": report.job, "started": report.started} for report in old]
        print_json({"runs": runs, "deleted": deleted})
    return 0


def _without_drafts(old: list[Report], store: Store) -> list[Report]:
    """A draft cannot be saved without its run."""
    drafted = {draft.run for draft in unsaved(store.drafts).drafts}
    for run_id in (report.id for report in old if report.id in drafted):
        note(f"run {short_id(run_id)} stays until its draft review is saved or discarded, on /reviews")
    return [report for report in old if report.id not in drafted]


def _forget_deliveries(store: Store, run_ids: list[str]) -> None:
    """A run that is still in a folder keeps its notes there, or the next export would send it again."""
    for folder in {store_folder(), *([Path(store.location)] if isinstance(store, FolderStore) else [])}:
        kept = FolderStore(folder)
        delete_notes(folder, [run_id for run_id in run_ids if not kept.path(run_id).exists()])


def _plan(old: list[Report], location: str) -> str:
    if not old:
        return one_line(f"No run in {location} is that old.")
    jobs = Counter(report.job for report in old)
    lines = [one_line(f"{plural(len(old), 'run')} to delete from {location}:")]
    lines += [f"{count:>9,}  {one_line(job, 60)}" for job, count in jobs.most_common(_JOBS_NAMED)]
    if len(jobs) > _JOBS_NAMED:
        lines.append(f"and the runs of {plural(len(jobs) - _JOBS_NAMED, 'more job')}")
    if undated := sum(report.started is None for report in old):
        lines.append(f"For {plural(undated, 'run')} with no known time, the age counts from the import.")
    return "\n".join(lines)
