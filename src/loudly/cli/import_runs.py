"""`loudly import`: put runs from elsewhere into the store."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from loudly.checking.sources import Sources
from loudly.cli import flags
from loudly.cli.output import UsageError, note, print_json
from loudly.cli.reading import Reading
from loudly.render.text import one_line, plural
from loudly.settings import store_folder
from loudly.store.admission import with_start
from loudly.store.legacy_imports import has_legacy_imports, legacy_import_of
from loudly.store.opening import open_store
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser, default="the runs recorded here, if --store names another store")
    flags.add_format(parser)
    flags.add_job(parser, "the job to put these runs under (default: each run's own)")


def run(args: argparse.Namespace) -> int:
    if not args.sources and Path(open_store().location).resolve() == store_folder().resolve():
        raise UsageError("name what to import: files, folders, or - for stdin")
    # A store that is out of reach is said once, and not for every run.
    is_upgraded = has_legacy_imports(open_store())
    reading = Reading(Sources(args.sources, format=args.from_format, local=not args.sources))
    runs, misread = [], 0
    for result in reading.map(partial(_add, args.job, is_upgraded)):
        if isinstance(result, Unreadable):
            reading.fail(result)
        else:
            misread += result.pop("misread", False)
            runs.append(result)
    if misread:
        note(
            f"the store keeps an earlier loudly's reading of {plural(misread, 'run')}. "
            "For today's reading, import into a new store"
        )
    if args.format == "json":
        print_json(reading.document({"runs": runs}))
    else:
        print(_summary(runs, reading))
    return 2 if reading.unreadable else 0


def _add(job: str | None, is_upgraded: bool, run: Run, _: Report) -> dict[str, Any] | Unreadable:
    if job is not None:
        run = with_start(run, job=job)
    try:
        if is_upgraded and (old := legacy_import_of(run, open_store())):
            return {"id": old.id, "source": run.source, "job": old.start.job, "added": False, "misread": True}
        stored = open_store().add(run)
    except Unreadable as error:
        if error.source == open_store().location:
            return Unreadable(run.source, f"cannot store run {run.id}: {error}")
        cause = f"the store's copy of run {run.id} cannot be read ({error}): delete it and import again"
        return Unreadable(run.source, cause)
    except OSError as error:
        # The fault is the folder's, so every later run would fail in the same way.
        raise UsageError(
            f"cannot write to {open_store().location}: {error.strerror or error}. "
            "The runs imported so far are kept, and the same command adds the rest"
        ) from None
    return {"id": stored.id, "source": run.source, "job": stored.job, "added": stored.added}


def _summary(runs: list[dict[str, Any]], reading: Reading) -> str:
    added = sum(each["added"] for each in runs)
    parts = [f"Imported {plural(added, 'run')} into {open_store().location}."]
    if known := len(runs) - added:
        parts.append(f"It already had {plural(known, 'run')}.")
    return one_line(" ".join([*parts, *reading.remarks()]))
