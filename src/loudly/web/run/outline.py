"""The outline of a run's page: loops folded, and of a long run only the rows around the selected step."""

from bisect import bisect_right
from typing import NamedTuple

from loudly.render.rows import Row, fold, stretches, unworded_rows, worded
from loudly.render.text import one_line, plural
from loudly.trace.report import Report
from loudly.trace.run import Run

_WINDOW = 60
_DEEPEST = 4
_WIDTH = 90


class Entry(NamedTuple):
    # The step that it leads to, and the numbers that it stands for as text.
    step: int | None
    numbers: str
    action: str
    effect: str = ""
    status: str = ""
    # Of the gravest finding in its steps.
    severity: str = ""
    depth: int = 0
    is_fold: bool = False


class Outline:
    def __init__(self, run: Run, report: Report) -> None:
        self._rows = list(unworded_rows(run))
        self._stretches = list(stretches(self._rows))
        self._indexes = {row.steps[0]: index for index, row in enumerate(self._rows) if row.steps}
        self._entries: dict[int, Entry] = {}
        by_gravity = sorted(report.findings, key=lambda finding: finding.severity == "error")
        self._severities = {finding.step: finding.severity for finding in by_gravity}

    def whole(self) -> list[Entry]:
        return [self._entry_at(place) for place in range(len(self._stretches))]

    def around(self, selected: int) -> list[Entry]:
        if not self._rows:
            return []
        index = self._indexes.get(selected)
        own = bisect_right(self._stretches, index or 0, key=lambda stretch: stretch[0]) - 1
        start = max(0, min(own - _WINDOW // 2, len(self._stretches) - _WINDOW))
        end = min(start + _WINDOW, len(self._stretches))
        entries = self._beyond(self._stretches[:start][::-1], "earlier")
        for place in range(start, end):
            entries.append(self._entry_at(place))
            if place == own and index is not None and entries[-1].is_fold:
                # The selected step comes out of its fold.
                inner = self._entry(worded(self._rows[index]))
                entries.append(inner._replace(depth=inner.depth + 1))
        return entries + self._beyond(self._stretches[end:], "later")

    def _entry_at(self, place: int) -> Entry:
        if place not in self._entries:
            start, end, period = self._stretches[place]
            rows = [worded(row) for row in self._rows[start:end]]
            self._entries[place] = self._entry(fold(rows, period) if period else rows[0], period > 0)
        return self._entries[place]

    def _entry(self, row: Row, is_fold: bool = False) -> Entry:
        flagged = [(self._severities[number], number) for number in row.steps if number in self._severities]
        first, last = min(row.steps, default=None), max(row.steps, default=None)
        severity, step = min(flagged) if flagged else ("", first or row.shown_in)
        return Entry(
            step,
            "" if first is None else str(first) if first == last else f"{first}-{last}",
            one_line(row.action, _WIDTH),
            one_line(row.effect, _WIDTH),
            row.status,
            severity,
            min(row.depth, _DEEPEST),
            is_fold=is_fold and first is not None,
        )

    def _beyond(self, outside: list[tuple[int, int, int]], word: str) -> list[Entry]:
        """One entry for the rows outside the window. It leads to the nearest of their steps."""
        if not outside:
            return []
        numbers = (row.steps[0] for start, end, _ in outside for row in self._rows[start:end] if row.steps)
        low, high = min(outside[0][0], outside[-1][0]), max(outside[0][1], outside[-1][1])
        steps = len([row for row in self._rows[low:high] if row.steps])
        text = plural(steps, f"{word} step") if steps else plural(len(outside), f"{word} line")
        return [Entry(next(numbers, None), "…", text, is_fold=True)]
