"""`loudly fuzz`: where an executor differs from CPython."""

import argparse
import math
import textwrap
from collections.abc import Callable
from typing import Any

from loudly.cli import flags
from loudly.cli.output import UsageError, note, print_json
from loudly.render.text import one_line, plural, safe
from loudly.sandbox.fuzz.campaign import Report, fuzz
from loudly.sandbox.fuzz.grouping import Fault, group
from loudly.sandbox.fuzz.process import CannotStart
from loudly.sandbox.fuzz.programs import Outcome

_DEFAULT_SECONDS, _PROGRESS_SECONDS = 50, 5
# How long past its limit a step may go before the executor is killed.
_GRACE_SECONDS = 2
# The system's timers take little more.
_LONGEST_STEP = 10**6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    executors = "stock, sandbox, or your own factory as FILE.py:NAME or MODULE:NAME (default: sandbox)"
    add("--executor", default="sandbox", metavar="WHICH", help=executors)
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same programs (default: 0)")
    add("--programs", type=flags.positive, metavar="N", help="stop after this many programs")
    limit = f"stop after this long (default: {_DEFAULT_SECONDS}, or no limit with --programs)"
    add("--budget-seconds", type=flags.seconds, metavar="S", help=limit)
    add(
        "--step-seconds",
        type=flags.seconds,
        default=1,
        metavar="S",
        help="the cap on one step's code (default: 1)",
    )
    flags.add_format(parser)
    parser.epilog = "Exits 1 on a difference, and 2 on wrong usage or an executor that cannot be started."


def run(args: argparse.Namespace) -> int:
    if args.executor not in ("stock", "sandbox") and ":" not in args.executor:
        raise UsageError(
            f"--executor takes stock, sandbox, FILE.py:NAME or MODULE:NAME, not {args.executor!r}"
        )
    if args.step_seconds > _LONGEST_STEP:
        raise UsageError(f"--step-seconds can be at most {_LONGEST_STEP:,}")
    try:
        report = fuzz(
            "loudly.adapters.smolagents.fuzz_targets:ExecutorTarget",
            [args.executor, args.step_seconds],
            seed=args.seed,
            programs=args.programs,
            seconds=args.budget_seconds or (None if args.programs else _DEFAULT_SECONDS),
            step_timeout=args.step_seconds + _GRACE_SECONDS,
            progress=_progress(),
        )
    except CannotStart as error:
        raise UsageError(f"cannot start the executor: {error}") from None
    faults = group(report.differences)
    if report.unrepeatable:
        note(f"{plural(report.unrepeatable, 'difference')} did not show again, and could not be shrunk")
    if args.format == "json":
        print_json(_document(args, report, faults))
    else:
        for fault in faults:
            print(_text(fault), end="\n\n")
        print(f"{one_line(args.executor)}, seed {args.seed}: {_tally(report)}")
    return 1 if faults else 0


def _progress() -> Callable[[Report], None]:
    last = -math.inf

    def show(report: Report) -> None:
        nonlocal last
        if report.seconds - last >= _PROGRESS_SECONDS:
            last = report.seconds
            note(_tally(report), "fuzzing")

    return show


def _tally(report: Report) -> str:
    faults = plural(len(group(report.differences)), "distinct fault")
    differences = plural(len(report.differences), "difference")
    return f"{plural(report.programs, 'program')} in {report.seconds:.0f} s, {differences}, {faults}"


def _text(fault: Fault) -> str:
    found = fault.example
    lines = [f"{found.kind}: {one_line(fault.cause)} ({plural(fault.count, 'program')})"]
    for number, step in enumerate(found.program, 1):
        if len(found.program) > 1:
            lines.append(f"  step {number}")
        lines += [f"{n:>4} | {line}" for n, line in enumerate(safe(step.source).split("\n"), 1)]
    sides = f"CPython:  {_outcome_text(found.expected)}\nexecutor: {_outcome_text(found.got)}"
    return "\n".join([*lines, textwrap.indent(sides, "  ")])


def _outcome_text(outcome: Outcome) -> str:
    parts = [f"prints {outcome.prints!r}"] if outcome.prints else []
    if outcome.error_type is not None:
        place = f" on line {outcome.line}" if outcome.line else ""
        parts.append(f"{outcome.error_type}{place}: {outcome.message}".removesuffix(": "))
    elif outcome.value not in (None, "None"):
        parts.append(f"gives {outcome.value}")
    return one_line(", ".join(parts), 300) or "runs and prints nothing"


def _document(args: argparse.Namespace, report: Report, faults: list[Fault]) -> dict[str, Any]:
    def side(outcome: Outcome) -> dict[str, Any]:
        return {key: getattr(outcome, key) for key in ("prints", "value", "error_type", "line", "message")}

    return {
        "executor": args.executor,
        "seed": args.seed,
        "programs": report.programs,
        "programs_skipped": report.skipped,
        "seconds": round(report.seconds, 1),
        "faults": [
            {
                "kind": fault.example.kind,
                "cause": fault.cause,
                "count": fault.count,
                "steps": [step.source for step in fault.example.program],
                "expected": side(fault.example.expected),
                "got": side(fault.example.got),
            }
            for fault in faults
        ],
    }
