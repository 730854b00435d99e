"""What the commands that read runs share: go through the sources, and tell of those that fail."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from loudly.checking.sources import Skipped, Sources
from loudly.cli.output import complain, note
from loudly.cli.progress_bar import ProgressBar
from loudly.render.text import plural
from loudly.rules.stored_run import check_run
from loudly.settings import project_settings
from loudly.store.base import EVERY_RUN, Filter
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run

T = TypeVar("T")

_SKIPS_NAMED = 10


class LeftOut(NamedTuple):
    # Only because its time is unknown.
    is_undated: bool


class Selection(NamedTuple):
    """The runs that a command wants, and those that it counts as left out for having no known time."""

    wanted: Filter = EVERY_RUN
    undated: Filter | None = None

    def leaves_out(self, run: Run, report: Report) -> LeftOut | None:
        if self.wanted == EVERY_RUN:
            return None
        from loudly.store.rows import meets

        if meets(self.wanted, run, report):
            return None
        return LeftOut(self.undated is not None and meets(self.undated, run, report))


class Reading:
    """Yields each run with its report. Afterwards it knows what could not be read."""

    def __init__(
        self,
        sources: Sources,
        options: Mapping[str, Any] | None = None,
        selection: Selection | None = None,
        noted_runs: int | None = None,
    ) -> None:
        """`noted_runs` is the most runs whose notes are printed."""
        self._selection = selection
        self._noted_runs = noted_runs
        self._sources = sources
        self._options = options
        self.unreadable: list[Unreadable] = []
        self.skipped: list[Skipped] = []
        # There was a filter, and no run met it.
        self.none_kept = False
        # Left out by a filter on time, for having none.
        self.undated = 0

    def __iter__(self) -> Iterator[tuple[Run, Report]]:
        return self._results(_pair, parallel=False)

    def map(self, function: Callable[[Run, Report], T]) -> Iterator[T]:
        """`function` of each run and its report, in order, on all cores where there is much to read.

        The function and its results must pickle. It should print nothing, and return less than the run.
        """
        return self._results(function, parallel=True)

    def _results(self, function: Callable[[Run, Report], T], *, parallel: bool) -> Iterator[T]:
        bar = ProgressBar(sys.stderr)
        selection = self._selection or Selection()
        checked = partial(_checked, function, self._options, project_settings(), selection)
        kept = with_notes = 0
        noted: set[str] = set()
        try:
            for found in self._sources.map(checked, parallel=parallel, progress=bar.show):
                bar.clear()
                if isinstance(found, Skipped | Unreadable):
                    self._report_unread(found)
                    continue
                if isinstance(found, LeftOut):
                    self.undated += found.is_undated
                    continue
                kept += 1
                notes, value = found
                if new := [text for text in dict.fromkeys(notes) if text not in noted]:
                    noted.update(new)
                    with_notes += 1
                    if self._noted_runs is None or with_notes <= self._noted_runs:
                        for text in new:
                            note(text)
                yield value
        finally:
            bar.clear()
        self.none_kept = selection.wanted != EVERY_RUN and not kept
        if self._noted_runs and (more := with_notes - self._noted_runs) > 0:
            note(f"there are notes on {plural(more, 'more run')}: `loudly show` prints those of a run")
        note_undated(self.undated)
        if len(self.skipped) > _SKIPS_NAMED:
            note(f"{len(self.skipped) - _SKIPS_NAMED:,} more, which --format json lists", "skipped")

    def _report_unread(self, found: Skipped | Unreadable) -> None:
        if isinstance(found, Skipped):
            self.skipped.append(found)
            if len(self.skipped) <= _SKIPS_NAMED:
                note(f"{found.source}: {found.reason}", "skipped")
        else:
            self.fail(found)

    def fail(self, error: Unreadable) -> None:
        self.unreadable.append(error)
        complain(str(error))

    def remarks(self) -> list[str]:
        """Sentences on what was left out, to end a summary."""
        counts = (("Skipped", self.skipped, "file"), ("Could not read", self.unreadable, "source"))
        return [f"{verb} {plural(len(found), noun)}." for verb, found, noun in counts if found]

    def document(self, result: dict[str, Any]) -> dict[str, Any]:
        """What `--format json` prints."""
        if self._selection is not None:
            result = result | {"undated_runs": result.get("undated_runs", 0) + self.undated}
        return result | {
            "unreadable": [{"source": each.source, "reason": each.reason} for each in self.unreadable],
            "skipped": [{"source": each.source, "reason": each.reason} for each in self.skipped],
        }


def note_undated(count: int) -> None:
    if count:
        note(f"the dates leave out {plural(count, 'run')} with no known time")


def _checked(
    function: Callable[[Run, Report], T],
    options: Mapping[str, Any] | None,
    project: Mapping[str, Any],
    selection: Selection,
    run: Run,
) -> tuple[list[str], T] | LeftOut:
    report = check_run(run, options, project)
    if left_out := selection.leaves_out(run, report):
        return left_out
    return [f"{report.source}: {text}" for text in report.notes], function(run, report)


def _pair(run: Run, report: Report) -> tuple[Run, Report]:
    return run, report
