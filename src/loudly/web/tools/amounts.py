"""What each step of a run adds to a figure of the Tools page, unrounded, so that a list adds up to it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from loudly.render.text import plural
from loudly.store.keys import name_key
from loudly.store.rows import finding_row
from loudly.trace.findings import Finding
from loudly.trace.report import NudgeReport
from loudly.trace.run import Run

# By the names of the tallies' columns.
Amounts = Counter[str]

_NOUNS = {
    "runs": "run",
    "calls": "call",
    "failures": "failed call",
    "unanswered": "unanswered call",
    "sized": "measured result",
    "result_size": "character",
    "findings": "finding",
    "places": "occurrence",
    "hidden_failures": "hidden failure",
    "refetches": "refetched call",
    "tokens": "wasted token",
    "nudges": "nudge",
}
_OF_A_FINDING = ("places", "hidden_failures", "refetches", "tokens", "microdollars", "ms")


class Spot(NamedTuple):
    """One line of a list."""

    step: int | None
    amounts: Amounts
    text: str = ""
    finding: Finding | None = None


def finding_spot(finding: Finding) -> Spot:
    row = finding_row(finding)
    amounts = Counter({name: getattr(row, name) or 0 for name in _OF_A_FINDING} | {"findings": 1})
    return Spot(finding.step, amounts, finding.message, finding)


def nudge_spot(nudge: NudgeReport) -> Spot:
    amounts = Counter(nudges=1, heeded=int(nudge.heeded is True), unheeded=int(nudge.heeded is False))
    return Spot(nudge.finding.step, amounts, nudge.finding.message, nudge.finding)


def call_spots(run: Run, tool: str) -> list[Spot]:
    """One for each step that calls the tool."""
    steps: dict[int | None, Amounts] = defaultdict(Counter)
    for call in run.calls:
        if name_key(call.start.tool) == tool:
            amounts, result = steps[call.start.step], call.result
            amounts["calls"] += 1
            if result is None:
                amounts["unanswered"] += 1
            elif not result.ok:
                amounts["failures"] += 1
            elif result.size is not None:
                amounts.update(sized=1, result_size=result.size)
    return [Spot(step, amounts) for step, amounts in steps.items()]


def added(spots: list[Spot]) -> Amounts:
    return sum((spot.amounts for spot in spots), Counter())


def spell(amounts: Amounts) -> str:
    """
    >>> spell(Counter(refetches=2, tokens=1200, microdollars=3605, ms=0))
    '2 refetched calls, 1,200 wasted tokens, $0.003605'
    """
    counts = [plural(amounts[name], noun) for name, noun in _NOUNS.items() if amounts[name]]
    exact = {
        "heeded": f"{amounts['heeded']:,} heeded",
        "unheeded": f"{amounts['unheeded']:,} not heeded",
        "microdollars": f"${amounts['microdollars'] / 1e6:,.6f}",
        "ms": f"{amounts['ms']:,} ms",
    }
    return ", ".join(counts + [text for name, text in exact.items() if amounts[name]])
