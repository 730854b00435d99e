"""`loudly compare` on agents: make the trials, and tell how far they are."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from loudly.cli import agent_flags
from loudly.cli.compare.report import print_comparison
from loudly.cli.output import UsageError, confirmed, note
from loudly.render.text import duration, figure, one_line
from loudly.studies.compare.arms import Arm
from loudly.studies.compare.design import design_of
from loudly.studies.compare.experiment import Budget, Experiment
from loudly.studies.compare.journal import Journal
from loudly.studies.compare.results import Trial, compare
from loudly.studies.compare.tasks import Task


def compare_trials(args: argparse.Namespace, arms: list[Arm], tasks: list[Task], times: int) -> int:
    for arm in arms:
        if arm.remark:
            note(arm.remark)
    budget = Budget(args.budget_tokens, args.budget_seconds)
    if not args.yes:
        _confirm_writes(arms, times * len(tasks))
    design = design_of(
        arms,
        tasks,
        model=agent_flags.model_choice(args),
        sandbox=agent_flags.sandbox_options(args),
        max_steps=args.max_steps,
        short_prompt=args.short_prompt,
    )
    with Journal(design, fresh=args.fresh) as journal:
        experiment = Experiment(arms, tasks, times, budget, journal)
        # A call that was given up on may still print, between trials too.
        with redirect_stdout(sys.stderr):
            _carry_out(experiment)
        print_comparison(compare(experiment.trials()), arms[0].setup.job, args)
        if not experiment.out_of:
            journal.discard()
    return 0


def _confirm_writes(arms: Sequence[Arm], trials: int) -> None:
    writing = [arm for arm in arms if arm.writes]
    if not writing:
        return
    writes = ", ".join(dict.fromkeys(write for arm in writing for write in arm.writes))
    if not confirmed(f"Up to {trials * len(writing)} trials may each repeat, for real: {writes}. Go ahead?"):
        raise UsageError("no trial was made")


def _carry_out(experiment: Experiment) -> None:
    planned = experiment.planned
    if experiment.results:
        note(f"going on after {len(experiment.results)} of {planned} trials; --fresh starts over")
    try:
        for slot in experiment.pending():
            arm = one_line(experiment.arms[slot.arm].name)
            trial = experiment.run_trial(slot)
            place = f"[{len(experiment.results)}/{planned}] {arm}, task {slot.task + 1}"
            print(f"{place}: {_summary(trial)}", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        note(f"{len(experiment.results)} of {planned} trials are kept, and the same command goes on")
        raise
    if experiment.out_of:
        note(
            f"the budget of {experiment.out_of} ends this after {len(experiment.trials())} of {planned} "
            f"trials, the same on each arm. With a larger --budget-{experiment.out_of} it goes on"
        )
    note(f"the runs are under the jobs {', '.join(map(experiment.job_of, experiment.arms))}")


def _summary(trial: Trial) -> str:
    verdict = {True: "right", False: "wrong", None: "not judged"}[trial.right]
    tokens = "" if trial.tokens is None else f"{figure(trial.tokens)} tokens, "
    trouble = "" if trial.outcome == "success" else f" ({trial.outcome}: {one_line(trial.reason, 80)})"
    return f"{verdict}, {tokens}{duration(trial.seconds)}{trouble}"
