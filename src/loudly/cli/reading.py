"""What the commands that read runs share: go through the sources, and tell of those that fail."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from loudly.checking.sources import Skipped, Sources
from loudly.cli.output import complain, note
from loudly.cli.progress_bar import ProgressBar
from loudly.render.text import plural
from loudly.rules.checker import check_run
from loudly.settings import project_settings
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run

T = TypeVar("T")

Keep = Callable[[Run, Report], bool]

_SKIPS_NAMED = 10


class Reading:
    """Yields each run with its report. Afterwards it knows what could not be read."""

    def __init__(
        self, sources: Sources, options: Mapping[str, Any] | None = None, keep: Keep | None = None
    ) -> None:
        self._keep = keep
        self._sources = sources
        self._options = options
        self.unreadable: list[Unreadable] = []
        self.skipped: list[Skipped] = []
        # There was a filter, and no run met it.
        self.none_kept = False

    def __iter__(self) -> Iterator[tuple[Run, Report]]:
        return self._results(_pair, parallel=False)

    def map(self, function: Callable[[Run, Report], T]) -> Iterator[T]:
        """`function` of each run and its report, in order, on all cores where there is much to read.

        The function and its results must pickle. It should print nothing, and return less than the run.
        """
        return self._results(function, parallel=True)

    def _results(self, function: Callable[[Run, Report], T], *, parallel: bool) -> Iterator[T]:
        bar = ProgressBar(sys.stderr)
        checked = partial(_checked, function, self._options, project_settings(), self._keep)
        kept = 0
        noted: set[str] = set()
        try:
            for found in self._sources.map(checked, parallel=parallel, progress=bar.show):
                bar.clear()
                if isinstance(found, Skipped | Unreadable):
                    self._tell(found)
                    continue
                if found is None:
                    continue
                kept += 1
                notes, value = found
                for text in notes:
                    if text not in noted:
                        noted.add(text)
                        note(text)
                yield value
        finally:
            bar.clear()
        self.none_kept = self._keep is not None and not kept
        if len(self.skipped) > _SKIPS_NAMED:
            note(f"{len(self.skipped) - _SKIPS_NAMED:,} more, which --format json lists", "skipped")

    def _tell(self, found: Skipped | Unreadable) -> None:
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
        return result | {
            "unreadable": [{"source": each.source, "reason": each.reason} for each in self.unreadable],
            "skipped": [{"source": each.source, "reason": each.reason} for each in self.skipped],
        }


def _checked(
    function: Callable[[Run, Report], T],
    options: Mapping[str, Any] | None,
    project: Mapping[str, Any],
    keep: Keep | None,
    run: Run,
) -> tuple[list[str], T] | None:
    report = check_run(run, options, project)
    if keep is not None and not keep(run, report):
        return None
    return [f"{report.source}: {text}" for text in report.notes], function(run, report)


def _pair(run: Run, report: Report) -> tuple[Run, Report]:
    return run, report
