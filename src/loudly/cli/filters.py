"""The flags that choose runs, for `list`, `check`, `tools`, `trend`, `fit` and `export`."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, get_args

from loudly import settings
from loudly.checking.sources import Sources
from loudly.cli import flags, time_flags
from loudly.cli.output import UsageError
from loudly.cli.reading import Reading, Selection
from loudly.rules.registry import validate
from loudly.settings.tags import spell_tag
from loudly.store.base import EVERY_RUN, Filter, Store, count_undated
from loudly.trace.events import Outcome

NO_MATCH = "no run meets the filters: `loudly list` shows each run's job and time"

_NAMES = ("job", "outcome", "rule", "tool")
_NOTED_RUNS = 3


def add_arguments(parser: argparse.ArgumentParser, *, weekly: bool = False) -> None:
    group = parser.add_argument_group("filters", "A run must meet all that are given.")
    flags.add_job(group)
    add = group.add_argument
    add(
        "--search",
        type=_search,
        metavar="WORDS",
        help="only runs with all these words anywhere, or whose id starts with this",
    )
    add("--outcome", choices=get_args(Outcome), help="only runs with this outcome")
    add("--rule", type=flags.name, metavar="RULE", help="only runs with a finding of this rule")
    add(
        "--tool",
        type=flags.name,
        metavar="TOOL",
        help="only runs that called this tool, or have a finding on it",
    )
    flags.add_tag(group, "only runs with this tag; a bare KEY takes any value; repeatable")
    since, until = "that started from then on", "that started before then; a date includes its day"
    if weekly:
        since, until = "from that week on", "up to the end of that week"
    # Weeks are in UTC, where a local Monday may still be a Sunday.
    zone = UTC if weekly else None
    add(
        "--since",
        type=partial(time_flags.since, days_in=zone),
        metavar="WHEN",
        help=f"only runs {since}: {time_flags.WHEN}",
    )
    add("--until", type=partial(time_flags.until, days_in=zone), metavar="WHEN", help=f"only runs {until}")


def _search(text: str) -> str:
    from loudly.store.words import SEARCH_RULE, is_search

    if not is_search(text):
        raise argparse.ArgumentTypeError(f"expected {SEARCH_RULE}")
    return text


def wanted(args: argparse.Namespace) -> Filter:
    if args.rule is not None:
        own = tuple(getattr(args, "rules", None) or ())
        validate(settings.Options(select=(args.rule,), rules=own))
    if args.since is not None and args.until is not None and args.since >= args.until:
        raise UsageError("--since must be earlier than --until")
    named = {name: getattr(args, name) for name in (*_NAMES, "since", "until")}
    return Filter(**named, tags=tuple(args.tag or ()), words=args.search or "")


def reading(
    names: Sequence[str],
    format: str | None,
    filter: Filter,
    options: Mapping[str, Any] | None = None,
    *,
    local: bool = False,
    all_notes: bool = False,
    any_job: bool = False,
) -> Reading:
    """Of the runs in these sources that meet the filter. With `any_job`, the caller applies its job."""
    kept = replace(filter, job=None) if any_job else filter
    noted_runs = None if all_notes else _NOTED_RUNS
    # The index has the findings and outcomes under the runs' own options, and others may change them.
    indexed = replace(kept, outcome=None, rule=None, tool=None) if options else kept

    def narrow(store: Store) -> set[str]:
        reports = store.reports(indexed)
        if indexed == kept:
            made.undated = count_undated(store, filter)
        elif undated := indexed.left_out_undated():
            reports += store.reports(undated)
        return {report.id for report in reports}

    sources = Sources(names, format=format, local=local, narrow=None if kept == EVERY_RUN else narrow)
    made = Reading(sources, options, Selection(kept, filter.left_out_undated()), noted_runs)
    return made


def as_flags(filter: Filter) -> list[str]:
    """The flags that choose the same runs again. An age has become a time."""
    given = [(name, getattr(filter, name)) for name in _NAMES]
    given += [("search", filter.words or None)]
    given += [("tag", spell_tag(*tag)) for tag in filter.tags]
    for name, moment in (("since", filter.since), ("until", filter.until)):
        if moment is not None:
            given.append((name, datetime.fromtimestamp(max(moment, 0), UTC).isoformat(timespec="seconds")))
    return [f"--{name}={value}" for name, value in given if value is not None]
