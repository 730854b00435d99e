"""`loudly run`: one task, done by a watched agent whose code runs in the sandbox."""

import argparse
import sys

from loudly.cli import agent_flags, live
from loudly.cli.output import UsageError
from loudly.decoding import decode_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="what the agent is to do, or - to read that from stdin")
    live.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    options, task = live.checked_options(args), _task(args.task)
    agent = live.confined_agent(args, options, agent_flags.job_of(args.agent or (args.tools or ["run"])[0]))
    return live.follow(agent, lambda: agent.run(task), args)


def _task(given: str) -> str:
    task = given
    if given == "-":
        try:
            task = decode_text(sys.stdin.buffer.read()) if sys.stdin else ""
        except UnicodeError:
            raise UsageError("the task on stdin is neither UTF-8 nor UTF-16") from None
    if not task.strip():
        raise UsageError("the task is empty")
    return task.strip()
