"""The fuzzer's loop: generate, run on both sides, shrink what differs, group."""

import itertools
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

from loudly.sandbox.fuzz.comparison import Difference, compare
from loudly.sandbox.fuzz.generator import generate
from loudly.sandbox.fuzz.process import CannotStart, TargetProcess
from loudly.sandbox.fuzz.programs import Outcome, Program, Step, Target
from loudly.sandbox.fuzz.shrinker import shrink

# Programs share an executor, as an agent's steps do, since a new one may cost more than fifty programs.
_STEPS_A_SESSION = 200
_SHRINK_SECONDS, _LAST_SHRINK_SECONDS = 30, 3
_REFERENCE_SECONDS = 5


@dataclass
class Report:
    programs: int = 0
    # Too long for CPython itself, so not compared, and not among `programs`.
    skipped: int = 0
    seconds: float = 0
    differences: list[Difference] = field(default_factory=list)
    # Those of them that did not show again on a new executor. They are not shrunk.
    unrepeatable: int = 0


class _Unjudged(Exception):
    """CPython gave no answer to compare with."""


class _Session:
    """Both sides, with the same steps behind them."""

    def __init__(self, reference: Target, executor: Target) -> None:
        self._reference, self._executor = reference, executor
        self.history: Program = ()
        self._has_started = False

    def run(self, program: Program) -> Difference | None:
        if not self.history:
            self._reference.reset()
        expectations = [self._reference.run(step) for step in program]
        if any(expected.overran or expected.died for expected in expectations):
            self.history = ()
            raise _Unjudged
        if not self.history:
            try:
                self._executor.reset()
            except CannotStart as error:
                if not self._has_started:
                    raise
                # It started before, so this is a fault to report among the others.
                failed = Outcome(error_type="failed to start", message=str(error))
                return Difference("confusing-crash", (Step("pass"),), Outcome(), failed, frozenset())
            self._has_started = True
        raised: frozenset[str] = frozenset()
        for step, expected in zip(program, expectations, strict=True):
            self.history += (step,)
            raised |= expected.raised
            got = self._executor.run(step)
            if kind := compare(expected, got):
                history, self.history = self.history, ()
                return Difference(kind, history, expected, got, raised)
        if len(self.history) >= _STEPS_A_SESSION:
            self.history = ()
        return None

    def run_alone(self, program: Program) -> Difference | None:
        self.history = ()
        try:
            return self.run(program)
        except _Unjudged:
            return None
        finally:
            self.history = ()


def fuzz(
    factory: str,
    arguments: list[object],
    *,
    seed: int = 0,
    programs: int | None = None,
    seconds: float | None = None,
    step_timeout: float = 3,
    progress: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Fuzzes the `Target` that `factory` makes, until either limit. See `TargetProcess` for the rest."""
    report, started = Report(), time.monotonic()
    deadline = started + (math.inf if seconds is None else seconds)
    with (
        closing(TargetProcess("loudly.sandbox.fuzz.reference:Reference", [], _REFERENCE_SECONDS)) as cpython,
        closing(TargetProcess(factory, arguments, step_timeout)) as executor,
    ):
        session = _Session(cpython, executor)
        for index in itertools.count():
            program = generate(seed, index)
            try:
                found = session.run(program)
            except _Unjudged:
                report.skipped += 1
                continue
            report.programs += 1
            if found is not None:
                _record(found, program, session, report, deadline)
            report.seconds = time.monotonic() - started
            progress(report)
            if report.programs == programs or time.monotonic() >= deadline:
                break
    return report


def _record(found: Difference, program: Program, session: _Session, report: Report, deadline: float) -> None:
    # A hang goes straight to the shrinker, which tries it alone: each try costs the whole time limit.
    hung = found.program[-1].hang
    again = found if hung else session.run_alone(program) or session.run_alone(found.program)
    if again is None:
        report.unrepeatable += 1
        report.differences.append(found)
        return
    until = min(time.monotonic() + _SHRINK_SECONDS, deadline + _LAST_SHRINK_SECONDS)
    report.differences.append(shrink(again, session.run_alone, until))
