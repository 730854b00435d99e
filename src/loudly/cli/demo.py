"""`loudly demo`: real agents with scripted replies, and what loudly makes of each."""

import argparse

from loudly.cli import flags
from loudly.cli.output import UsageError, note, print_json, use_color
from loudly.render.documents import report_document, runs_document
from loudly.render.terminal import format_figures, format_finding, trouble
from loudly.render.text import one_line, paint, safe
from loudly.settings import store_folder
from loudly.trace.events import Nudge
from loudly.trace.report import Report
from loudly.trace.runfile import read_run

_PREFACE = "Real CodeAgents use real tools in a scratch folder. The model's replies are scripted."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_format(parser)
    parser.epilog = "The runs are kept with your own, under job names that start with `demo-`."


def run(args: argparse.Namespace) -> int:
    as_text = args.format == "text"
    if as_text:
        print(_PREFACE, flush=True)
    else:
        note(_PREFACE)
    # Here, so that `--help` and the preface do not wait for smolagents to load.
    from loudly.adapters.smolagents.demo import play, why_no_sandbox

    if why := why_no_sandbox():
        note(f"no sandbox here, so smolagents' own interpreter runs the demo's fixed scripts: {why}")
    elif as_text:
        print("Their code runs in loudly's sandbox, unless a title says otherwise.", flush=True)
    reports = []
    for number, (scene, report) in enumerate(play(), 1):
        if not report.path.is_file():
            raise UsageError(f"cannot keep runs in {store_folder()}: set LOUDLY_DIR to a writable folder")
        reports.append(report)
        if as_text:
            _print_run(f"{number}. {scene.title}", scene.task, report)
    if as_text:
        stopped = sum(report.outcome == "stopped" for report in reports)
        print(
            f"\nloudly stopped {stopped} of {len(reports)} runs, and kept them all: `loudly list` has them."
        )
        print(f"Next, see the last one step by step: {paint('loudly show last', 'bold', use_color())}")
    else:
        print_json(runs_document([report_document(report) for report in reports]))
    return 0


def _print_run(title: str, task: str, report: Report) -> None:
    color = use_color()
    recorded = read_run(report.path)
    lines = [
        paint(f"task: {task}", "dim", color),
        f"{paint(report.outcome, trouble(report), color)} after {format_figures(report)}",
    ]
    if recorded.answer:
        lines.insert(1, paint(f"answer: {one_line(recorded.answer.text)}", "dim", color))
    for nudge in (event for event in recorded.events if isinstance(event, Nudge)):
        lines += [
            f"after step {nudge.step} the model was told:",
            *(f"  {safe(line)}" for line in nudge.text.split("\n")),
        ]
    for finding in report.findings:
        lines += format_finding(finding, recorded, color=color).split("\n")
    print(f"\n{paint(title, 'bold', color)}", *(f"   {line}" for line in lines), sep="\n", flush=True)
