"""Where the bars of a weekly chart go. Across it all is in percent, so text keeps its size at any width."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

# More bars than this leave no room for their figures on a narrow window.
_MOST_FIGURES = 13
_MOST_TICKS = 6
_THINNEST = 2


class Week(NamedTuple):
    monday: str
    # None is unknown, which is not drawn as 0.
    value: float | None
    figure: str
    title: str
    link: str | None


class Bar(NamedTuple):
    week: Week
    left: float
    middle: float
    height: float
    shows_figure: bool
    tick: str
    change: str


class Chart(NamedTuple):
    bars: list[Bar]
    # Of one week, and of the highest bar in pixels.
    slot: float
    height: int


def chart(
    weeks: Sequence[Week], changes: Mapping[str, str], height: int, most_figures: int = _MOST_FIGURES
) -> Chart:
    """Bars start at 0. `changes` says what changed, by Monday."""
    slot = 100 / max(len(weeks), 1)
    highest = max(
        (week for week in weeks if week.value is not None), key=lambda w: w.value or 0, default=None
    )
    top = (highest and highest.value) or 1
    every, few = ceil(len(weeks) / _MOST_TICKS), len(weeks) <= most_figures
    bars = [
        Bar(
            week=week,
            left=round(n * slot, 3),
            middle=round((n + 0.5) * slot, 3),
            height=max(round(height * week.value / top, 1), _THINNEST) if week.value else 0,
            shows_figure=few or week is highest or highest is None,
            tick=week.monday[5:] if n % every == every // 2 else "",
            change=changes.get(week.monday, ""),
        )
        for n, week in enumerate(weeks)
    ]
    return Chart(bars, round(slot, 3), height)
