"""`loudly fit`: say from a job's runs whether it needs a CodeAgent at all."""

import argparse
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from loudly import settings
from loudly.cli import filters, flags
from loudly.cli.fit.text import format_text, writeup_of
from loudly.cli.output import UsageError, complain, note, print_json, screen_width
from loudly.cli.reading import Reading
from loudly.store.base import EVERY_RUN, Filter
from loudly.studies import writeups
from loudly.studies.fit.run_summary import RunSummary, summarise
from loudly.studies.fit.verdict import Fit, fit_job
from loudly.trace.report import Report
from loudly.trace.run import Run

_JOBS_NAMED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    add = parser.add_argument
    filters.add_arguments(parser)
    add("--as-job", type=flags.name, metavar="JOB", help="take all the runs as one job of this name")
    add("--no-sandbox", action="store_true", help="assume that you cannot sandbox code in production")
    add(
        "--emit-script",
        nargs="?",
        const="-",
        metavar="FILE",
        help="draft a script that replaces the agent (default: to stdout)",
    )
    add("--prompts", nargs="+", metavar="FILE", help="judge from a prompt history, with no runs")
    flags.add_save(parser)
    flags.add_format(parser)
    parser.epilog = (
        "Exits 1 when a drafted script differs from a run, and 2 on wrong usage or unreadable input."
    )


def run(args: argparse.Namespace) -> int:
    if args.author is not None and not args.save:
        raise UsageError("--author is for the write-up: add --save")
    wanted = _besides_job(args)
    if args.prompts:
        if wanted != EVERY_RUN:
            raise UsageError("--prompts reads no runs: of the filters it takes only --job")
        if args.sources or args.from_format or args.emit_script is not None:
            raise UsageError("--prompts reads no runs: it takes no SOURCE, --from or --emit-script")
        from loudly.cli.fit import prompts

        args.job = args.as_job or args.job
        return prompts.run(args)
    author = writeups.author(args.author) if args.save else None
    reading = filters.reading(args.sources, args.from_format, replace(wanted, job=args.job), any_job=True)
    summaries, runs = _read(reading, args)
    if reading.none_kept:
        raise UsageError(filters.NO_MATCH)
    fits = [fit_job(job, summaries[job], no_sandbox=args.no_sandbox) for job in sorted(summaries)]
    if args.emit_script is not None and len(fits) > 1:
        raise UsageError(f"--emit-script drafts one job, and there are {len(fits):,}: choose with --job")
    if args.format == "text" and fits:
        # A script on stdout must stand alone there, so that it can be piped into a file.
        stream = sys.stderr if args.emit_script == "-" else sys.stdout
        print("\n\n".join(format_text(fit, screen_width()) for fit in fits), file=stream)
    documents: list[dict[str, Any]] = msgspec.to_builtins(fits)
    for fit, document in zip(fits, documents, strict=True):
        if args.emit_script is not None:
            document["script"] = _emit(fit, runs, args)
        if author:
            document["saved"] = _save(fit, author, args)
    if args.format == "json":
        print_json(reading.document({"jobs": documents}))
    if len(fits) > 1 and all(fit.verdict == "too-few-runs" for fit in fits):
        note("if these runs all do one job, say so with --as-job JOB")
    scripts = [document["script"] for document in documents if "script" in document]
    if reading.unreadable or not all(script and script["source"] for script in scripts):
        return 2
    return 1 if any(script["mismatches"] for script in scripts) else 0


def _besides_job(args: argparse.Namespace) -> Filter:
    """`_read` applies the job itself, so that it can suggest another."""
    return replace(filters.wanted(args), job=None)


def _read(reading: Reading, args: argparse.Namespace) -> tuple[dict[str, list[RunSummary]], list[Run]]:
    summaries: defaultdict[str, dict[str, RunSummary]] = defaultdict(dict)
    runs, others = {}, set()
    for job, summary, kept in reading.map(partial(_gist, args.job, args.emit_script is not None)):
        if summary is None:
            others.add(job)
            continue
        # A run that is given twice is one piece of evidence.
        summaries[args.as_job or job][summary.id] = summary
        if kept:
            runs[summary.id] = kept
    if others and not summaries:
        named = sorted(others)[:_JOBS_NAMED]
        hint = settings.suggestion(args.job, sorted(others)) or f"the jobs include {', '.join(named)}"
        among = "" if _besides_job(args) == EVERY_RUN else " that meets the filters"
        raise UsageError(f"there is no run of the job `{args.job}`{among}: {hint}")
    return {job: list(found.values()) for job, found in summaries.items()}, list(runs.values())


def _gist(job: str | None, keep: bool, run: Run, report: Report) -> tuple[str, RunSummary | None, Run | None]:
    if job is not None and run.start.job != job:
        return run.start.job, None, None
    summary = summarise(run, report)
    return summary.job, summary, run if keep and not summary.left_out else None


def _emit(fit: Fit, runs: list[Run], args: argparse.Namespace) -> dict[str, Any] | None:
    # With no sandbox, a fixed job needs its script all the more.
    if fit.needs not in ("script", "direct-call"):
        complain(f"--emit-script needs the verdict script or direct-call, not {fit.verdict}")
        return None
    from loudly.cli.fit import script

    return script.emit(fit.job, runs, args)


def _save(fit: Fit, author: str, args: argparse.Namespace) -> str:
    from loudly.studies import provenance

    argv = ["fit", *args.sources, *(["--no-sandbox"] if args.no_sandbox else [])]
    job = args.job if args.as_job else fit.job
    for flag, value in (("--from", args.from_format), ("--job", job), ("--as-job", args.as_job)):
        if value is not None:
            argv.append(f"{flag}={value}")
    argv += filters.as_flags(_besides_job(args))
    path = writeups.save(writeup_of(fit, author, provenance.versions(), provenance.command_line(argv)))
    note(str(path), "saved")
    return str(path)
