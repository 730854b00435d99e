"""From trials to figures and a verdict.

A greedy model repeats itself exactly, so the repeats of a task are averaged, and intervals and tests count
tasks. An unknown figure is left out. A difference is paired by task when the arms share at least half of
the smaller arm's tasks. Otherwise it may come from the tasks as well as from the arms.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import combinations
from operator import attrgetter
from statistics import fmean

import msgspec

from loudly.render.text import plural
from loudly.rules.analysis.contents import is_partial
from loudly.studies.compare import intervals
from loudly.studies.compare.intervals import Estimate
from loudly.studies.compare.verdict import Table, decide, gaps
from loudly.trace.events import Event, Outcome
from loudly.trace.report import Report
from loudly.trace.run import Run

SHARES = ("right", "finished")
_MEASURES = (*SHARES, "steps", "tokens", "cost", "seconds", "review_characters")
_FAILED = ("gave-up", "stopped", "crashed", "interrupted")


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """One arm on one task, once. None is unknown."""

    arm: str
    # Trials with the same text here are repeats, or pairs. Empty when unknown.
    task: str
    run_id: str
    outcome: Outcome
    reason: str = ""
    right: bool | None = None
    steps: int | None = None
    tokens: int | None = None
    tokens_estimated: bool = False
    cost: float | None = None
    seconds: float | None = None
    review_characters: int | None = None
    # The rules with a finding, and those that could not judge the run.
    rules: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()

    @property
    def finished(self) -> bool | None:
        return None if self.outcome in ("running", "unknown") else self.outcome == "success"


class ArmFigures(msgspec.Struct, kw_only=True):
    name: str
    trials: int
    tasks: int
    measures: dict[str, Estimate]
    tokens_estimated: bool
    # By rule, the share of runs with a finding.
    failure_modes: dict[str, Estimate]


class Difference(msgspec.Struct, kw_only=True):
    """The first arm minus the second."""

    first: str
    second: str
    paired: bool
    measures: dict[str, Estimate]


class Comparison(msgspec.Struct, kw_only=True):
    winner: str | None
    verdict: str
    # Without a winner, what it would take to name one.
    needed: list[str]
    arms: list[ArmFigures]
    differences: list[Difference]
    notes: list[str]


def trial_of(arm: str, task: str, run: Run, report: Report, right: bool | None) -> Trial:
    return Trial(
        arm=arm,
        task=task,
        run_id=report.id,
        outcome=report.outcome,
        reason=report.reason,
        right=right,
        steps=report.steps,
        tokens=report.tokens,
        tokens_estimated=report.tokens_estimated,
        cost=report.cost,
        seconds=report.seconds,
        review_characters=_review_characters(run),
        rules=tuple(sorted({finding.rule for finding in report.findings})),
        not_checked=tuple(sorted({gap.rule for gap in report.not_checked})),
    )


def compare(trials: Iterable[Trial]) -> Comparison:
    """Arms keep the order of their first trials. With fewer than two, there are figures but no winner."""
    arms = _by_arm(list(trials))
    rules = sorted({rule for own in arms.values() for trial in own for rule in trial.rules})
    tables = {name: {key: _by_task(own, attrgetter(key)) for key in _MEASURES} for name, own in arms.items()}
    winner, verdict, needed = decide(tables)
    return Comparison(
        winner=winner,
        verdict=verdict,
        needed=needed,
        arms=[_arm(name, own, tables[name], rules) for name, own in arms.items()],
        differences=[_difference(first, second, arms, tables) for first, second in combinations(arms, 2)],
        notes=[note for name, own in arms.items() for note in _notes(name, own)],
    )


def _review_characters(run: Run) -> int | None:
    """Each step's code, else its tool calls, else its reply; and the answer."""
    if {"content", "answer"} & set(run.start.lacks):
        return None
    parts: list[tuple[Event, str]] = [(run.answer, run.answer.text)] if run.answer else []
    calls = [call.start for call in run.calls if call.start.step not in run.steps]
    for step in run.steps.values():
        if step.code:
            parts.append((step.code, step.code.code))
        elif step.calls:
            calls += [call.start for call in step.calls]
        elif "tool-calls" in run.start.lacks:
            return None
        else:
            parts += [(model, model.reply) for model in step.models if model.purpose == "step"]
    parts += [(call, call.tool + json.dumps(call.arguments, ensure_ascii=False)) for call in calls]
    if not parts or any(is_partial(event) for event, _ in parts):
        return None
    return sum(len(text) for _, text in parts)


def _by_arm(trials: list[Trial]) -> dict[str, list[Trial]]:
    judged = {trial.task for trial in trials if trial.right is not None and trial.task}
    arms: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        # Left out, its failures would make an arm look better.
        is_wrong = trial.right is None and trial.outcome in _FAILED and trial.task in judged
        # Runs of unknown tasks may all be repeats of one, and pair with nothing.
        task = trial.task or f"\0{trial.arm}"
        right = False if is_wrong else trial.right
        arms[trial.arm].append(msgspec.structs.replace(trial, task=task, right=right))
    return arms


def _by_task(trials: list[Trial], read: Callable[[Trial], float | None]) -> dict[str, float]:
    values: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if (value := read(trial)) is not None and math.isfinite(value):
            values[trial.task].append(value)
    return {task: fmean(repeats) for task, repeats in values.items()}


def _arm(name: str, trials: list[Trial], table: Table, rules: list[str]) -> ArmFigures:
    def figure(key: str) -> Estimate:
        values = list(table[key].values())
        return intervals.share(values) if key in SHARES else intervals.mean(values, floor=0)

    def failures(rule: str) -> Estimate:
        checked = [t for t in trials if rule in t.rules or rule not in t.not_checked]
        return intervals.share(list(_by_task(checked, lambda trial: rule in trial.rules).values()))

    return ArmFigures(
        name=name,
        trials=len(trials),
        tasks=len({trial.task for trial in trials}),
        measures={key: figure(key) for key in _MEASURES},
        tokens_estimated=any(trial.tokens_estimated for trial in trials),
        failure_modes={rule: failures(rule) for rule in rules},
    )


def _difference(
    first: str, second: str, arms: dict[str, list[Trial]], tables: dict[str, Table]
) -> Difference:
    ours, theirs = ({trial.task for trial in arms[name]} for name in (first, second))
    paired = 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    def figure(key: str) -> Estimate:
        one, other = tables[first][key], tables[second][key]
        if paired:
            return (intervals.paired_shares if key in SHARES else intervals.mean)(gaps(one, other))
        unpaired = intervals.unpaired_shares if key in SHARES else intervals.unpaired_means
        return unpaired(list(one.values()), list(other.values()))

    return Difference(
        first=first, second=second, paired=paired, measures={key: figure(key) for key in _MEASURES}
    )


def _notes(name: str, trials: list[Trial]) -> Iterable[str]:
    if crashed := [trial for trial in trials if trial.outcome == "crashed"]:
        cause = next((f" The first cause: {trial.reason[:200]}" for trial in crashed if trial.reason), "")
        yield f"{name} crashed in {len(crashed):,} of {plural(len(trials), 'trial')}.{cause}"
    if nameless := sum(trial.task.startswith("\0") for trial in trials):
        yield f"{name} has {plural(nameless, 'run')} of unknown task, counted as one task."
    unknown = {key: sum(getattr(trial, key) is None for trial in trials) for key in _MEASURES}
    if partly := [f"{key.replace('_', ' ')} in {n:,}" for key, n in unknown.items() if 0 < n < len(trials)]:
        yield f"Unknown, and left out, of the {len(trials):,} trials of {name}: {', '.join(partly)}."
