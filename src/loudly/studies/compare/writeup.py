"""A comparison as tables, and as a write-up beside the lessons."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from loudly.render.markdown import prose
from loudly.render.text import duration, plural
from loudly.studies.compare.intervals import Estimate
from loudly.studies.compare.results import SHARES, Comparison
from loudly.studies.writeups import Writeup, fenced, inline, redacted
from loudly.trace.cost.bill import dollars

_LABELS = {
    "right": "right answers",
    "finished": "ended in success",
    "steps": "steps",
    "tokens": "tokens",
    "cost": "cost",
    "seconds": "time",
    "review_characters": "characters to review",
}
LEGEND = (
    "Figures are for one run, with 95% intervals over tasks; ? is unknown, and ~ is estimated. "
    "To review: each step's code (else its tool calls, else its reply) and the answer."
)
_METHOD = (
    "The repeats of a task are averaged, and each task counts once. Shares have Wilson's interval and means "
    "have Student's. A winner beats every other arm on the tasks with a known answer that they share. Either "
    "it is right more often, by a paired sign-flip test; or it is right more than half the time, at worst 10 "
    "points behind, and at least 10% cheaper on the tasks that both solve, in tokens or, where those are "
    "unknown, in time. Equal arms get a winner at most 5% of the time."
)


def tables(comparison: Comparison, name: Callable[[str], str]) -> list[list[list[str]]]:
    """Each table is its rows, the heads first. `name` makes a name fit to show."""
    arms = comparison.arms
    if not arms:
        return []
    names = [name(arm.name) for arm in arms]
    figures = [["arm", *names], ["trials", *(f"{a.trials:,} on {plural(a.tasks, 'task')}" for a in arms)]]
    is_priced = any(arm.measures["cost"].value is not None for arm in arms)
    labels = {key: label for key, label in _LABELS.items() if key != "cost" or is_priced}
    for key, label in labels.items():
        marks = ["~" if key in ("tokens", "cost") and arm.tokens_estimated else "" for arm in arms]
        figures.append([label, *(m + _cell(a.measures[key], key) for m, a in zip(marks, arms, strict=True))])
    found = [figures]
    if rules := arms[0].failure_modes:
        rows = [[name(rule), *(_cell(arm.failure_modes[rule], "right") for arm in arms)] for rule in rules]
        found.append([["runs with a finding", *names], *rows])
    for pair in comparison.differences:
        basis = "paired by task" if pair.paired else "unpaired: the tasks differ too"
        rows = [[_LABELS[key], _cell(pair.measures[key], key, signed=True)] for key in labels]
        found.append([["difference", f"{name(pair.first)} minus {name(pair.second)} ({basis})"], *rows])
    return found


def writeup_of(
    comparison: Comparison, *, author: str, job: str, versions: dict[str, str], command: str
) -> Writeup:
    names = " vs ".join(arm.name for arm in comparison.arms)
    title, now = redacted(f"Comparison: {names}"), datetime.now(UTC).replace(microsecond=0)
    parts = ["## Verdict", _prose(comparison.verdict)]
    if comparison.needed:
        parts += ["## What would be needed", "\n".join(f"- {_prose(need)}" for need in comparison.needed)]
    parts += ["## Numbers", *map(_markdown, tables(comparison, inline)), LEGEND.replace("~", "`~`")]
    if comparison.notes:
        parts.append("\n".join(f"- {_prose(note)}" for note in comparison.notes))
    parts += ["## Method", _METHOD, "## To repeat it", fenced(command, "sh")]
    parts.append("Versions: " + ", ".join(inline(f"{key} {value}") for key, value in versions.items()))
    arms = [{"name": redacted(arm.name), **msgspec.to_builtins(arm.measures)} for arm in comparison.arms]
    return Writeup(
        kind="compare",
        slug=redacted(f"{now:%Y-%m-%d}-compare-{names}"),
        title=title,
        author=author,
        date=now,
        job=redacted(job),
        verdict="no-winner" if comparison.winner is None else redacted(comparison.winner),
        meta={"command": redacted(command), "versions": versions, "arms": arms},
        body="\n\n".join(parts),
    )


def _cell(estimate: Estimate, key: str, *, signed: bool = False) -> str:
    def number(value: float) -> str:
        size = abs(value)
        if key in SHARES:
            text = f"{size * 100:.0f}" if signed else f"{size:.0%}"
        elif key == "cost":
            text = dollars(size)
        else:
            text = duration(size) if key == "seconds" else f"{size:,.{1 if key == 'steps' else 0}f}"
        has_sign = signed and any(digit in text for digit in "123456789")
        return ("-" if value < 0 else "+") + text if has_sign else text

    if estimate.value is None:
        return "?"
    value = number(estimate.value) + (" points" if signed and key in SHARES else "")
    if estimate.low is None or estimate.high is None:
        return f"{value} (one task)"
    return f"{value} ({number(estimate.low)} to {number(estimate.high)})"


def _prose(text: str) -> str:
    return prose(redacted(text))


def _markdown(rows: list[list[str]]) -> str:
    lines = [
        [cell.replace("|", "\\|") for cell in row] for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
