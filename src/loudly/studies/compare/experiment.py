"""Runs each task on each arm, round after round, within a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from loudly import settings
from loudly.adapters.smolagents.launching import Ending
from loudly.rules.checker import check_run
from loudly.settings.folders import run_file
from loudly.studies.compare.arms import Arm
from loudly.studies.compare.arms_function import crashed
from loudly.studies.compare.journal import Journal, Slot
from loudly.studies.compare.results import Trial, trial_of
from loudly.studies.compare.tasks import Task
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.runfile import read_run

# Once may be the user's `kill`. Twice in one trial is the arm's doing.
_DEATHS_OF_A_CRASH = 2


@dataclass(frozen=True)
class Budget:
    """For all trials together, those before an interruption too."""

    tokens: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Result:
    trial: Trial
    report: Report
    right: bool | None


class Experiment:
    """Its unit is the block: one task, once on every arm. It ends between blocks, so the arms stay level."""

    def __init__(
        self, arms: Sequence[Arm], tasks: Sequence[Task], times: int, budget: Budget, journal: Journal
    ) -> None:
        self.arms, self.tasks = arms, tasks
        self.planned = times * len(tasks) * len(arms)
        self.results: dict[Slot, Result] = {}
        # "tokens" or "seconds", once the budget has ended the experiment.
        self.out_of: str | None = None
        self._times, self._budget, self._journal = times, budget, journal
        self._take_up()

    def job_of(self, arm: Arm) -> str:
        return f"compare/{self.arms[0].setup.job}/{self._journal.id}/{arm.name}"

    def pending(self) -> Iterator[Slot]:
        """The trials still to make. Call `perform` on each before asking for the next."""
        tokens, seconds = 0, 0.0
        for blocks, block in enumerate(self._blocks()):
            waiting = [slot for slot in block if slot not in self.results]
            if blocks and len(waiting) == len(block):
                caps = {"tokens": (tokens, self._budget.tokens), "seconds": (seconds, self._budget.seconds)}
                for unit, (spent, cap) in caps.items():
                    if cap is not None and spent + spent / blocks > cap:
                        self.out_of = unit
                        return
            yield from waiting
            reports = [self.results[slot].report for slot in block]
            tokens += sum(report.tokens or 0 for report in reports)
            seconds += sum(report.seconds or 0 for report in reports)

    def perform(self, slot: Slot) -> Result:
        died_before = self._journal.deaths[slot] >= _DEATHS_OF_A_CRASH
        self._journal.add("begun", slot)
        try:
            ending = self._run(slot, died_before)
            right = self.tasks[slot.task].is_right(ending.answer)
        except BaseException:
            self._journal.add("interrupted", slot)
            raise
        self._journal.add("done", slot, ending.run.id, right)
        return self._keep(slot, ending, right)

    def trials(self) -> list[Trial]:
        """Of the whole blocks, with the arms in the order in which they were named."""
        whole = (block for block in self._blocks() if all(slot in self.results for slot in block))
        return [self.results[slot].trial for block in whole for slot in sorted(block, key=lambda s: s.arm)]

    def _blocks(self) -> Iterator[list[Slot]]:
        count = len(self.arms)
        for round_ in range(self._times):
            for task in range(len(self.tasks)):
                # The arms take turns to go first, since the first may warm a cache for the others.
                yield [Slot(round_, task, (round_ + task + n) % count) for n in range(count)]

    def _run(self, slot: Slot, died_before: bool) -> Ending:
        arm, task = self.arms[slot.arm], self.tasks[slot.task].text
        setup = replace(arm.setup, job=self.job_of(arm))
        if died_before:
            return crashed(task, setup, ChildProcessError("the whole process ended twice in this trial"))
        try:
            return arm.perform(task, setup)
        except (Exception, SystemExit) as error:
            return crashed(task, setup, error)

    def _keep(self, slot: Slot, ending: Ending, right: bool | None) -> Result:
        name, task = self.arms[slot.arm].name, self.tasks[slot.task].text
        result = Result(trial_of(name, task, ending.run, ending.report, right), ending.report, right)
        self.results[slot] = result
        return result

    def _take_up(self) -> None:
        """A trial whose run has been pruned is made again."""
        for slot, entry in self._journal.done.items():
            if slot.round < self._times:
                try:
                    run = read_run(run_file(settings.store_folder(), entry.run_id))
                except (Unreadable, OSError):
                    continue
                self._keep(slot, Ending(run, check_run(run), None), entry.right)
