"""The walk through a run, a step at a time. It talks on stderr, which leaves stdout to the result."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from loudly.cli.output import use_color
from loudly.cli.review.marks import Marks, numbers_named
from loudly.cli.review.tasks import Judged
from loudly.render.lessons import Lessons
from loudly.render.step import format_step
from loudly.render.terminal import format_figures, format_finding, format_not_checked, format_verdict
from loudly.render.text import one_line, paint
from loudly.studies.review.verdict import WHOLE_RUN, findings_at
from loudly.trace.findings import Finding

_PROMPT = "Enter: next, b: back, t: note, f: false alarm, q: quit > "
_WORDS = {"": "n", "next": "n", "back": "b", "note": "t", "false": "f", "quit": "q"}


class Quit(Exception):
    """The reviewer left before the end."""


def at_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def say(*blocks: str) -> None:
    print("", "\n\n".join(blocks), sep="\n", file=sys.stderr, flush=True)


def ask(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    # Bytes, so that one stray byte from the keyboard does not end the review.
    line = sys.stdin.buffer.readline()
    if not line:
        raise Quit
    return line.decode(sys.stdin.encoding, "replace").strip()


def choose(question: str, choices: Sequence[str]) -> str:
    """There is no default, so that one Enter too many decides nothing."""
    while True:
        typed = ask(f"{question} ({', '.join(choices)}; q: quit) > ").lower()
        if typed in ("q", "quit"):
            raise Quit
        if typed and len(meant := [choice for choice in choices if choice.startswith(typed)]) == 1:
            return meant[0]


def walk(judged: Judged, marks: Marks, earlier: Lessons) -> None:
    """Fills `marks` as it goes, so that they outlast an interruption."""
    pages, place = [*judged.run.steps, WHOLE_RUN], 0
    while place < len(pages):
        step = pages[place]
        findings = findings_at(step, judged.run, judged.report)
        say(*_page(step, judged, marks, earlier))
        place = max(place + _move(step, findings, marks), 0)


def _page(step: int, judged: Judged, marks: Marks, earlier: Lessons) -> list[str]:
    run, report = judged.run, judged.report
    color = use_color() and sys.stderr.isatty()
    if step == WHOLE_RUN:
        ending = [format_verdict(report, color=color), format_figures(report), *format_not_checked([report])]
        blocks = [
            paint("the whole run", "bold", color),
            "\n".join(ending),
            judged.line(marks.dismissed(report)),
        ]
    else:
        blocks = [format_step(run, replace(report, findings=[]), step, color=color)]
    for number, finding in findings_at(step, run, report).items():
        mark = ", a false alarm" if number in marks.false_alarms else ""
        text = format_finding(finding, run, color=color, lessons=earlier)
        blocks.append(f"[finding {number}{mark}] {text}")
    blocks += [f"your note: {one_line(text)}" for at, text in marks.notes if at == step]
    return [*blocks, ""]


def _move(step: int, findings: dict[int, Finding], marks: Marks) -> int:
    """Takes notes and false alarms until the reviewer turns the page: 1 is forwards, -1 back."""
    while True:
        typed = ask(_PROMPT)
        word, _, rest = typed.partition(" ")
        match _WORDS.get(word.lower(), word.lower()), rest.strip():
            case "n", "":
                return 1
            case "b", "":
                return -1
            case "q", "":
                raise Quit
            case "t", text:
                if text := text or ask("Markdown note > "):
                    marks.notes.append((step, text))
                    say("Noted.")
            case "f", name:
                _toggle_false_alarm(name.removeprefix("alarm").strip(), findings, marks)
            case _:
                say(f"That is no command, and was not kept. As a note it is: t {one_line(typed)}")


def _toggle_false_alarm(name: str, findings: dict[int, Finding], marks: Marks) -> None:
    if not findings:
        say("There is no finding here.")
        return
    listed = ", ".join(f"{number}: {one_line(finding.rule)}" for number, finding in findings.items())
    name = name or (str(min(findings)) if len(findings) == 1 else ask(f"which? ({listed}) > "))
    numbers = numbers_named(name, findings)
    if not numbers:
        say(f"Nothing was marked. The findings here are {listed}.")
    marks.false_alarms ^= numbers
    for number in sorted(numbers):
        now = f"is a false alarm (`f {number}` undoes that)" if number in marks.false_alarms else "stands"
        say(f"Finding {number} {now}.")
