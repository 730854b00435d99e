"""`loudly resume`: go on with a stopped or crashed run, with its code in the sandbox."""

import argparse
from typing import TYPE_CHECKING, Any

from loudly.cli import live
from loudly.cli.output import UsageError, note
from loudly.recorder.tagging import tagged

if TYPE_CHECKING:
    from loudly.trace.events import RunStart

_CARRIED = ("writes", "expect_write", "polls")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN", help="a run file, a run id or its prefix, or `last`")
    live.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options = live.checked_options(args)
    # Here, so that `--help` and a slip in the flags do not wait for smolagents to load.
    from loudly.adapters.smolagents.resume.resuming import prepare
    from loudly.adapters.smolagents.watcher import Watcher
    from loudly.rerun.chain import chain_of

    runs = chain_of(args.source)
    start = runs[-1].start
    agent = live.confined_agent(args, _carried(start) | options, start.job)
    resumed_run = prepare(agent, runs, lambda text: note(text, "warning"))
    setup = Watcher.of(agent).setup
    if start.workspace and not (setup and setup.workspace):
        # A path in a run file is not trusted to open a folder to the code.
        raise UsageError(f"the run worked in {start.workspace}: name its folder with --workspace")
    # The old run's tags win over the agent's, but not over the flags.
    with tagged(options.get("tags")):
        return live.follow(agent, resumed_run, args)


def _carried(start: "RunStart") -> dict[str, Any]:
    """What the old run knew of the job. Its budgets are left behind."""
    return {"job": start.job} | {key: value for key in _CARRIED if (value := getattr(start.options, key))}
