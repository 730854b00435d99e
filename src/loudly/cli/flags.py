"""Flags that several commands share."""

import argparse
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from loudly import settings
from loudly.cli.output import UsageError
from loudly.importers.registry import FORMATS
from loudly.rules.registry import learn_project_rules, validate
from loudly.settings.tags import parse_tag
from loudly.trace.findings import Finding

RUN = "a file, - for stdin, a run id or its prefix, or `last`"

_LIMITS = ("repeats", "max_tokens", "max_seconds", "max_cost", "prices", "writes", "expect_write", "polls")
_OPTIONS = (*_LIMITS, "select", "ignore", "stop_on", "warn", "rules")


def add_sources(parser: argparse.ArgumentParser, default: str = "every run in the store") -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help=f"a file, a folder, - for stdin, a run id or its prefix, or `last` (default: {default})",
    )
    add_from(parser)


def add_from(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--from",
        dest="from_format",
        metavar="FORMAT",
        help=f"read files as {', '.join(FORMATS)} or a plug-in's format (default: told from their content)",
    )


def add_store(parser: argparse.ArgumentParser) -> None:
    """`main` adds it, and runs the command inside `using_store`."""
    text = "a folder, or a postgresql:// URL (default: $LOUDLY_STORE, else the project's store)"
    parser.add_argument("--store", type=_store, metavar="STORE", help=text)


def _store(text: str) -> str:
    # Usually an unset shell variable, and `prune` must not take it for the default store.
    if not text.strip():
        raise argparse.ArgumentTypeError("expected a folder or a postgresql:// URL")
    return text


def add_format(parser: argparse.ArgumentParser, *more: str) -> None:
    text = "how to print the result (default: text)"
    parser.add_argument("--format", choices=("text", "json", *more), default="text", help=text)


def add_job(parser: argparse._ActionsContainer, text: str = "only runs of this job") -> None:
    parser.add_argument("--job", type=name, metavar="JOB", help=text)


def add_tag(parser: argparse._ActionsContainer, text: str) -> None:
    parser.add_argument("--tag", type=_tag, action="append", metavar="KEY=VALUE", help=text)


def _tag(text: str) -> tuple[str, str | None]:
    try:
        return parse_tag(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_author(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--author", metavar="NAME", help="the write-up's author (default: git's user.name)")


def add_save(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save", action="store_true", help="keep the result as a write-up, beside the reviews"
    )
    add_author(parser)


def add_fail_on(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        default="error",
        help="the lowest severity that exits 1 (default: error)",
    )


def exit_code(findings: Iterable[Finding], fail_on: str) -> int:
    return int(any(finding.severity in ("error", fail_on) for finding in findings))


def add_watch_options(parser: argparse.ArgumentParser) -> None:
    """The limits of `watch`, and the choice of rules. `watch_options` reads them back."""
    group = parser.add_argument_group("rules", "These override a run's own options, and loudly.toml.")
    add = group.add_argument
    add(
        "--repeats",
        type=_repeats,
        action=_AddRepeats,
        metavar="N",
        help="how many repeats make a loop (default: 3), also by tool name or glob: 3,click=10",
    )
    add("--max-tokens", type=positive, metavar="N", help="the most tokens that a run may use")
    add("--max-seconds", type=seconds, metavar="S", help="the longest that a run may take")
    add("--max-cost", type=dollars, metavar="USD", help="the most that a run may cost, in US dollars")
    add_prices(group)
    add("--expect-write", action=argparse.BooleanOptionalAction, help="the job needs a write to be done")
    for flag, metavar, text in (
        ("--writes", "TOOL,...", "tools that save, send or change something: names or globs"),
        ("--polls", "TOOL,...", "tools that are meant to be called repeatedly: names or globs"),
        ("--select", "RULE,...", "use only these rules"),
        ("--ignore", "RULE[:TOOL],...", "leave these rules out, or only their findings on a tool"),
        ("--stop-on", "RULE[:TOOL],...", "raise these rules' warnings to errors, which stop a live run"),
        ("--warn", "RULE[:TOOL],...", "lower these rules' errors to warnings; budgets still stop a run"),
    ):
        add(flag, type=names, action="extend", metavar=metavar, help=text)
    add_rules(group)


def add_prices(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--prices",
        type=prices,
        action=_Merge,
        metavar="MODEL=IN,OUT[,CACHED[,WRITTEN]]",
        help="a model's price in dollars per million tokens, or the option `prices` as JSON; repeatable",
    )


class _Merge(argparse.Action):
    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        setattr(args, self.dest, (getattr(args, self.dest) or {}) | value)


def add_rules(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--rules", type=Path, action="append", metavar="FILE.py", help="your own rules; repeatable"
    )


def stated(args: argparse.Namespace, keys: Iterable[str]) -> dict[str, Any]:
    return {key: getattr(args, key) for key in keys if getattr(args, key) is not None}


def watch_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as keywords of `watch`. Raises SettingsError for a wrong one."""
    given = stated(args, _OPTIONS)
    # Worker processes may be the ones to meet a job, and this process must know the rules that they report.
    learn_project_rules()
    validate(settings.load(given).options)
    # An empty `select` means every rule, but on a command line it is usually an unset shell variable.
    if args.select == []:
        raise UsageError("--select names no rule: `loudly rule` lists them")
    return given


def _repeats(text: str) -> dict[str, int]:
    entries = (entry.rpartition("=") for entry in text.split(","))
    return {tool.strip() if equals else "*": positive(times) for tool, equals, times in entries}


class _AddRepeats(argparse.Action):
    """The flag may be given again for further tools. A number alone stays a number."""

    def __call__(self, parser: Any, args: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        earlier = {"*": args.repeats} if isinstance(args.repeats, int) else args.repeats or {}
        table = earlier | values
        args.repeats = table["*"] if table.keys() == {"*"} else table


def positive(text: str) -> int:
    try:
        number = int(text)
    except ValueError:
        number = 0
    if number < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return number


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


def dollars(text: str) -> float:
    with suppress(ValueError):
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    raise argparse.ArgumentTypeError(f"expected US dollars above 0, such as 0.50, not {text!r}")


def prices(text: str) -> dict[str, Any]:
    model, _, listed = text.rpartition("=")
    parts = ("input", "output", "cached", "cache_written")
    with suppress(ValueError):
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        if model and 2 <= len(rates := [float(rate) for rate in listed.split(",")]) <= len(parts):
            return {model: dict(zip(parts, rates, strict=False))}
    raise argparse.ArgumentTypeError(f"expected dollars a million tokens, such as my-model=1,4, not {text!r}")


def name(text: str) -> str:
    # A blank one is usually an unset shell variable.
    if not text.strip():
        raise argparse.ArgumentTypeError(f"expected a name, not {text!r}")
    return text


def names(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
