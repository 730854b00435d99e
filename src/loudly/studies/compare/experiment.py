"""Runs each task on each arm, round after round, within a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from loudly import settings
from loudly.rules.stored_run import check_run
from loudly.settings.folders import run_file
from loudly.studies.compare.arms import Arm
from loudly.studies.compare.journal import Journal, Slot
from loudly.studies.compare.results import Trial, trial_of
from loudly.studies.compare.tasks import Task
from loudly.trace.errors import Unreadable
from loudly.trace.runfile import read_run

# Once may be the user's `kill`. Twice in one trial is the arm's doing.
_DEATHS_OF_A_CRASH = 2


@dataclass(frozen=True)
class Budget:
    """For all trials together, those before an interruption too."""

    tokens: int | None = None
    seconds: float | None = None


class Experiment:
    """Its unit is the block: one task, once on every arm. It ends between blocks, so the arms stay level."""

    def __init__(
        self, arms: Sequence[Arm], tasks: Sequence[Task], times: int, budget: Budget, journal: Journal
    ) -> None:
        self.arms, self.tasks = arms, tasks
        self.planned = times * len(tasks) * len(arms)
        self.results: dict[Slot, Trial] = {}
        # "tokens" or "seconds", once the budget has ended the experiment.
        self.out_of: str | None = None
        self._times, self._budget, self._journal = times, budget, journal
        self._load_finished_trials()

    def job_of(self, arm: Arm) -> str:
        return f"compare/{self.arms[0].setup.job}/{self._journal.id}/{arm.name}"

    def pending(self) -> Iterator[Slot]:
        """The trials still to make. Call `run_trial` on each before asking for the next."""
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
            tokens += sum(self.results[slot].tokens or 0 for slot in block)
            seconds += sum(self.results[slot].seconds or 0 for slot in block)

    def run_trial(self, slot: Slot) -> Trial:
        arm, task = self.arms[slot.arm], self.tasks[slot.task]
        died_before = self._journal.deaths[slot] >= _DEATHS_OF_A_CRASH
        self._journal.add("begun", slot)
        try:
            if died_before:
                error = ChildProcessError("the whole process ended twice in this trial")
                ending = arm.crashed(task.text, self.job_of(arm), error)
            else:
                ending = arm.run(task.text, self.job_of(arm))
            right = task.is_right(ending.answer)
        except BaseException:
            self._journal.add("interrupted", slot)
            raise
        self._journal.add("done", slot, ending.run.id, right)
        self.results[slot] = trial_of(arm.name, task.text, ending.run, ending.report, right)
        return self.results[slot]

    def trials(self) -> list[Trial]:
        """Of the whole blocks, with the arms in the order in which they were named."""
        whole = (block for block in self._blocks() if all(slot in self.results for slot in block))
        return [self.results[slot] for block in whole for slot in sorted(block, key=lambda s: s.arm)]

    def _blocks(self) -> Iterator[list[Slot]]:
        count = len(self.arms)
        for round_ in range(self._times):
            for task in range(len(self.tasks)):
                # The arms take turns to go first, since the first may warm a cache for the others.
                yield [Slot(round_, task, (round_ + task + n) % count) for n in range(count)]

    def _load_finished_trials(self) -> None:
        """A trial whose run has been pruned is made again."""
        for slot, entry in self._journal.done.items():
            if slot.round < self._times:
                try:
                    run = read_run(run_file(settings.store_folder(), entry.run_id))
                except (Unreadable, OSError):
                    continue
                arm, task = self.arms[slot.arm], self.tasks[slot.task]
                self.results[slot] = trial_of(arm.name, task.text, run, check_run(run), entry.right)
