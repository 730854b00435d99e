"""`loudly review`: its flags, and which of its five modes they ask for."""

import argparse
from importlib import import_module

from loudly.cli import agent_flags, flags
from loudly.cli.output import UsageError
from loudly.cli.review.marks import note_flag
from loudly.studies.review.verdict import VERDICTS

# By the flag that picks a mode: its module, and the further flags that it takes.
_MODES = {
    None: (
        "person",
        ("trace", "task_number", "note", "false_alarm", "verdict", "lesson", "author", *agent_flags.SANDBOX),
    ),
    "add": ("add", ("agent", "answer", "tolerance", "pattern", "function", "every")),
    "run": ("unattended", agent_flags.SANDBOX),
    "due": ("due", ("imports",)),
    "lessons": ("lessons", ()),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [JOB] [--add RUN | --run | --due | --lessons [WORDS]] [OPTIONS]"
    parser.add_argument("words", nargs="*", metavar="JOB", help="the job of a [[review]] in loudly.toml")
    flags.add_format(parser)
    flags.add_from(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--add", metavar="RUN", help="make a known-answer task from this run")
    for flag, text in (
        ("--run", "only check the answers; does not count as a review"),
        ("--due", "name the jobs that need a review"),
        ("--lessons", "list the lessons; words after it search them"),
    ):
        add(flag, action="store_const", const=True, help=text)

    review = parser.add_argument_group("a review", "With --verdict, nothing is asked.")
    add = review.add_argument
    add("--trace", metavar="RUN", help=f"review this run, and start none: {flags.RUN}")
    add("--task-number", type=flags.positive, metavar="N", help="which of the job's tasks, from 1")
    add(
        "--note",
        type=note_flag,
        action="append",
        metavar="STEP=TEXT",
        help="a note on a step, in Markdown, or with 0 on the whole run; repeatable",
    )
    add(
        "--false-alarm",
        action="append",
        metavar="FINDING",
        help="a finding to dismiss: its number, RULE or RULE:TOOL; repeatable",
    )
    add("--verdict", choices=VERDICTS, help="your verdict on the run")
    add("--lesson", metavar="TEXT", help="what the next reader should know")
    flags.add_author(review)

    add = parser.add_argument_group("with --add").add_argument
    add("--agent", metavar="FILE.py:NAME", help="the agent, or a function that returns one")
    add("--answer", metavar="TEXT", help="the right answer (default: the run's own)")
    add("--tolerance", metavar="X", help="match as a number, within this distance or a share such as 1%%")
    add("--pattern", metavar="REGEX", help="match by this pattern")
    add("--function", metavar="FILE.py:NAME", help="match by your function of the answer")
    add("--every", metavar="PERIOD", help="how long a review holds: 12h, 14d, 2w (default: 30d)")
    agent_flags.add_sandbox(parser)
    parser.epilog = (
        "Exits 1 on a wrong answer, a new kind of finding (--run) or a review that is "
        "due (--due), and 2 on wrong usage, a task that crashed or a review that was left unfinished."
    )


def run(args: argparse.Namespace) -> int:
    picked = next((flag for flag in _MODES if flag and getattr(args, flag) is not None), None)
    module, own = _MODES[picked]
    for owner, (_, names) in _MODES.items():
        for name in names:
            if name not in own and getattr(args, name) is not None:
                why = f"does not go with --{picked}" if picked else f"needs --{owner}"
                raise UsageError(f"--{name.replace('_', '-')} {why}")
    if args.from_format and args.add is None and args.trace is None:
        raise UsageError("--from needs --add or --trace")
    if len(args.words) > 1 and picked in (None, "add"):
        raise UsageError("name one job: a name with spaces needs quotes")
    return int(import_module(f"loudly.cli.review.{module}").run(args))
