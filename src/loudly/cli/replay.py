"""`loudly replay`: a run's recorded replies again, and the first step that differs."""

import argparse
import sys
from contextlib import redirect_stdout

from loudly.checking.sources import Sources
from loudly.cli import agent_flags, flags
from loudly.cli.output import UsageError, note, print_json

_EXIT_CODES = {"same": 0, "differs": 1, "cannot-replay": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help=flags.RUN)
    flags.add_from(parser)
    flags.add_format(parser)
    add("--agent", metavar="FILE.py:NAME", help="call this agent's tools in place of the recorded results")
    add(
        "--writes",
        type=flags.names,
        action="extend",
        metavar="TOOL,...",
        help="with --agent: tools not to call again",
    )
    add("--live-writes", action="store_true", help="call the agent's write tools too")
    add("--workspace", metavar="DIR", help="the code works in a copy of this folder")
    agent_flags.add_sandbox(parser)
    parser.epilog = "Exits 1 on a difference, and 2 on wrong usage or a run that cannot be replayed."


def run(args: argparse.Namespace) -> int:
    if not args.agent and (args.live_writes or args.writes):
        raise UsageError("--writes and --live-writes need --agent: without it no tool is called")
    if args.live_writes and args.writes:
        raise UsageError("--live-writes calls every tool: leave out --writes")
    # Here, so that `--help` and a slip in the flags do not wait for smolagents to load.
    from loudly.adapters.smolagents.loading import load_agent
    from loudly.adapters.smolagents.replay.replaying import replay

    recorded = Sources([args.run], format=args.from_format).one()
    for text in recorded.notes:
        note(f"{recorded.source}: {text}")
    # What a tool prints is no result of ours.
    with redirect_stdout(sys.stderr):
        result = replay(
            recorded,
            load_agent(args.agent) if args.agent else None,
            writes=args.writes,
            live_writes=args.live_writes,
            workspace=args.workspace,
            sandbox=agent_flags.sandbox_options(args),
        )
    if args.format == "json":
        print_json(result.document())
    else:
        print(result)
    return _EXIT_CODES[result.verdict]
