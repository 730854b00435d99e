"""`loudly review [JOB]`: a person reads one run, and it is written up only if they reach the end."""

import argparse
import shlex
from datetime import UTC, datetime
from pathlib import Path

from loudly.cli import agent_flags
from loudly.cli.output import UsageError, note, print_json
from loudly.cli.review.marks import Marks, check_notes, mark_false_alarms
from loudly.cli.review.tasks import (
    Judged,
    ended_run,
    judge_stored,
    pick_task,
    read_writeups,
    run_task,
    tasks_of,
)
from loudly.cli.review.walk import Quit, ask, at_terminal, choose, say, walk
from loudly.render.text import one_line, safe
from loudly.settings import SettingsError
from loudly.studies import writeups
from loudly.studies.review.precedents import precedents
from loudly.studies.review.verdict import VERDICTS, suggested_verdict
from loudly.studies.review.writeup import writeup_of

_NO_TERMINAL = (
    f"there is no terminal to ask in: give --verdict {'|'.join(VERDICTS)}, and as needed "
    "--lesson TEXT, --note STEP=TEXT, --false-alarm FINDING and --author NAME. "
    "To check answers with no review, use --run"
)


def run(args: argparse.Namespace) -> int:
    sandbox = agent_flags.sandbox_options(args)
    if args.trace is not None and sandbox:
        raise UsageError("--trace runs no code: leave out the sandbox's flags")
    stored = None if args.trace is None else ended_run(args.trace, args.from_format)
    task = pick_task(args.words, args.task_number, stored)
    # Whatever can refuse does so before the run, which costs time and tokens.
    if args.verdict is None and not at_terminal():
        raise UsageError(_NO_TERMINAL)
    marks = Marks(notes=args.note or [], verdict=args.verdict, lesson=args.lesson, author=_author(args))
    judged = judge_stored(task, stored) if stored else run_task(task, sandbox)
    writeup = None
    try:
        check_notes(marks, judged.run)
        mark_false_alarms(marks, args.false_alarm or [], judged.report)
        if marks.verdict is None:
            _interview(judged, marks)
        writeup = _writeup(judged, marks)
        path = writeups.save(writeup)
    except BaseException as error:
        if writeup and (saved := writeups.saved_as(writeup)):
            say(one_line(f"The review is in {saved}: commit it."))
        else:
            _print_resume_command(judged, marks, args.trace, args.from_format)
        if isinstance(error, Quit):
            return 2
        raise
    _print_review(judged, marks, path, args.format)
    return int(not judged.judgement.right or marks.verdict == "wrong")


def _author(args: argparse.Namespace) -> str | None:
    """None where it can still be asked for."""
    try:
        return writeups.author(args.author)
    except SettingsError:
        if args.verdict:
            raise
        return None


def _interview(judged: Judged, marks: Marks) -> None:
    say(one_line(f"review of {judged.task.job}: {judged.task.task}"), judged.line())
    walk(judged, marks, precedents(read_writeups()))
    false_alarms = marks.dismissed(judged.report)
    say(f"The check says: {suggested_verdict(judged.report, judged.judgement, false_alarms)}.")
    marks.verdict = choose("your verdict", VERDICTS)
    if marks.lesson is None:
        marks.lesson = ask("the lesson (Enter: none) > ")
    while not marks.author:
        marks.author = ask("your name > ")


def _writeup(judged: Judged, marks: Marks) -> writeups.Writeup:
    run, report = judged.run, judged.report
    opinion, now = marks.opinion(report), datetime.now(UTC)
    return writeup_of(run, report, judged.task, judged.judgement, opinion, now)


def _print_resume_command(judged: Judged, marks: Marks, trace: str | None, from_format: str | None) -> None:
    # A file is named as it was given. `last` may soon be another run.
    source = trace if trace and (trace == "-" or Path(trace).exists()) else judged.run.id
    number = tasks_of([judged.task.job]).index(judged.task) + 1
    words = ["loudly", "review", judged.task.job, "--task-number", str(number), "--trace", source]
    command = shlex.join([*words, "--from", from_format] if from_format else words)
    say("No review was recorded. This takes it up again, with your notes:")
    say(safe(f"  {command} {marks.as_flags()}".rstrip()))


def _print_review(judged: Judged, marks: Marks, path: Path, output_format: str) -> None:
    false_alarms = marks.dismissed(judged.report)
    if judged.run.start.origin != "loudly":
        note("this run was imported, so --due cannot tell when the job's tools, prompt or model change")
    if output_format == "json":
        said = {"verdict": marks.verdict, "lesson": marks.lesson or None, "author": marks.author}
        print_json({"review": judged.document(false_alarms) | said | {"path": str(path)}})
    else:
        print(judged.line(false_alarms))
        print(one_line(f"Verdict: {marks.verdict}. The review is in {path}: commit it."))
