"""The tokens of each step, and their running total against the cap. Places are in percent."""

from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from loudly.render.text import figure, plural
from loudly.trace.run import Run

_MAX_BARS = 60
# A short run's bars keep this share of the width.
_FEWEST_SLOTS = 6


@dataclass(slots=True)
class _Spend:
    name: str
    step: int | None
    # A planning or closing call.
    aside: bool
    tokens: int = 0
    estimated: bool = False
    unknown: int = 0


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    title: str
    step: int | None
    classes: str


class Burn(NamedTuple):
    bars: list[Bar]
    total: str
    # Some calls have no count, or the source left calls out.
    is_partial: bool
    peak: int
    cap: int | None
    over: bool
    # The running total as the points of a polyline, and the cap's place on the same scale.
    points: str
    cap_y: float | None
    unknown: int
    estimated: bool
    asides: bool
    per_bar: int


def burn_of(run: Run) -> Burn | None:
    """None when no model call has a count."""
    if all(call.tokens is None for call in run.models):
        return None
    spends = _spends(run)
    size = ceil(len(spends) / _MAX_BARS)
    groups = [spends[index : index + size] for index in range(0, len(spends), size)]
    sums = [sum(spend.tokens for spend in group) for group in groups]
    totals, cap = list(accumulate(sums)), run.start.options.max_tokens
    slot, top = 100 / max(len(groups), _FEWEST_SLOTS), max(totals[-1], cap or 0, 1)
    bars, points, guessed = [], ["0,100"], False
    for index, (group, tokens, total) in enumerate(zip(groups, sums, totals, strict=True)):
        estimated, unknown = any(s.estimated for s in group), sum(s.unknown for s in group)
        guessed |= estimated
        name = group[0].name + (f" to {group[-1].name}" if len(group) > 1 else "")
        blank, over = unknown > 0 and not tokens, cap is not None and total > cap
        title = f"{name}: {figure(None if blank else tokens, estimated=estimated)} tokens"
        title += f", {figure(total, estimated=guessed)} so far" + ", over the cap" * over
        title += f", {plural(unknown, 'call')} unknown" if unknown else ""
        marks = {"unknown": blank, "estimated": estimated, "over": over, "aside": all(s.aside for s in group)}
        height = 96 if blank else max(tokens / max(*sums, 1) * 96, 2)
        step = max(group, key=lambda spend: (spend.step is not None, spend.tokens)).step
        classes = " ".join(mark for mark, holds in marks.items() if holds)
        bars.append(
            Bar(round(index * slot, 2), round(slot * 0.85, 2), round(height, 1), title, step, classes)
        )
        points.append(f"{(index + 0.85) * slot:.2f},{100 - total / top * 96:.1f}")
    return Burn(
        bars=bars,
        total=figure(totals[-1], estimated=guessed),
        is_partial=run.tokens is None or any(spend.unknown for spend in spends),
        peak=max(sums),
        cap=cap,
        over=cap is not None and totals[-1] > cap,
        points=" ".join(points),
        cap_y=None if cap is None else round(100 - cap / top * 96, 1),
        unknown=sum(spend.unknown for spend in spends),
        estimated=guessed,
        asides=any("aside" in bar.classes and "unknown" not in bar.classes for bar in bars),
        per_bar=size,
    )


def _spends(run: Run) -> list[_Spend]:
    spends: dict[tuple[str, int], _Spend] = {}
    for index, call in enumerate(run.models):
        if call.purpose == "step" and call.step is not None:
            spend = spends.setdefault(("step", call.step), _Spend(f"step {call.step}", call.step, False))
        else:
            names = {
                "step": "model call",
                "plan": "planning",
                "closing": "closing call",
                "aside": "side call",
            }
            name = names[call.purpose]
            spend = spends["call", index] = _Spend(name, call.step, call.purpose != "step")
        spend.tokens += max(call.tokens or 0, 0)
        spend.estimated |= call.estimated
        spend.unknown += call.tokens is None
    return list(spends.values())
