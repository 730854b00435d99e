"""`loudly show`: one run on one screen, one step in full, or the evidence for a prompt."""

import argparse
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from loudly.checking.sources import Sources
from loudly.cli import flags, review_hooks
from loudly.cli.output import UsageError, print_json, screen_width, use_color
from loudly.cli.reading import Reading
from loudly.render.documents import run_document
from loudly.render.evidence import MIN_TOKENS, evidence
from loudly.render.lessons import Lessons, kind_of
from loudly.render.outline import format_outline
from loudly.render.step import format_step, no_such_step
from loudly.render.text import one_line, paint, plural, short_id
from loudly.settings import store_folder
from loudly.settings.folders import run_file
from loudly.store.opening import open_store
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run

_EVIDENCE_TOKENS = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser, default="last")
    flags.add_format(parser, "evidence")
    parser.add_argument("--step", type=flags.positive, metavar="N", help="show this step in full")
    parser.add_argument("--all", action="store_true", help="show every step, repeats included")
    parser.add_argument(
        "--max-tokens",
        type=flags.positive,
        metavar="N",
        help=f"the most tokens that --format evidence prints (default: {_EVIDENCE_TOKENS})",
    )


def run(args: argparse.Namespace) -> int:
    if args.max_tokens and args.format != "evidence":
        raise UsageError("--max-tokens sizes the evidence: add --format evidence")
    if args.step and args.format == "evidence":
        raise UsageError("--format evidence picks its own steps: leave --step out")
    reading = Reading(Sources(args.sources or ["last"], format=args.from_format))
    lessons = review_hooks.lessons_of(review_hooks.optional_writeups())
    if args.format == "evidence":
        _print_evidence(reading, args.max_tokens or _EVIDENCE_TOKENS)
    elif args.format == "json":
        runs = [
            run_document(shown, report, args.step, lessons) for shown, report in _having(reading, args.step)
        ]
        print_json(reading.document({"runs": runs}))
    else:
        _print_text(reading, args, lessons)
    return 2 if reading.unreadable else 0


def _print_text(reading: Reading, args: argparse.Namespace, lessons: Lessons) -> None:
    for index, (shown, report) in enumerate(_having(reading, args.step)):
        if index:
            print()
        if args.step:
            print(format_step(shown, report, args.step, color=use_color()))
        else:
            print(format_outline(shown, report, width=screen_width(), whole=args.all, color=use_color()))
            # A store's location leaves its password out.
            commands = _next_commands(shown, report, open_store().location if args.store else "")
            if lines := [paint(one_line(f"next: {each}"), "dim", use_color()) for each in commands]:
                print("", *lines, sep="\n")
        kinds = dict.fromkeys(kind_of(each) for each in report.findings if args.step in (None, each.step))
        for kind in filter(lessons.__contains__, kinds):
            for label, text in lessons[kind].labelled():
                print(paint(one_line(f"{label} on {kind}:"), "bold", use_color()), text)


def _next_commands(run: Run, report: Report, store: str) -> list[str]:
    """`store` is what they need as `--store`."""
    if run.source == "-":
        return []
    name = shlex.quote(_stored_name(run) or run.source)
    where = f" --store {shlex.quote(store)}" if store and run.source.startswith(f"{store}#") else ""
    commands = [f"loudly check {name}{where}"] if report.findings else []
    if run.steps:
        step = next((each.step for each in report.findings if each.step in run.steps), max(run.steps))
        commands.append(f"loudly show {name} --step {step}{where}")
    return commands


def _stored_name(run: Run) -> str | None:
    """The shortest id that finds the run, if it is in the store that commands work on."""
    with suppress(Unreadable):
        store = open_store()
        # In another folder than the project's, the file's path is better: it needs no `--store`.
        is_here = PurePath(run.source) == run_file(store_folder(), run.id)
        if run.source == f"{store.location}#{run.id}" or (is_here and store.location == str(store_folder())):
            return short_id(run.id) if store.matching(short_id(run.id)) == [run.id] else run.id
    return None


def _print_evidence(reading: Reading, max_tokens: int) -> None:
    runs = list(reading)
    # The limit is for all that is printed, so runs share it.
    if max_tokens < MIN_TOKENS * len(runs):
        raise UsageError(
            f"evidence for {plural(len(runs), 'run')} needs --max-tokens {MIN_TOKENS * len(runs)} or more"
        )
    for shown, report in runs:
        print(evidence(shown, report, max_tokens // len(runs)), end="")


def _having(reading: Reading, step: int | None) -> Iterator[tuple[Run, Report]]:
    """The runs that have this step. One that lacks it is an error, which hides none of the others."""
    for shown, report in reading:
        if step is None or step in shown.steps:
            yield shown, report
            continue
        reading.fail(Unreadable(shown.source, no_such_step(shown, step)))
