"""Whether fewer runs hold a workaround than before: the Cochran-Mantel-Haenszel test, with jobs as strata.

Each job is compared only with itself, so a change in the mix of jobs is not taken for a change in the tools.

The test is two-sided, with continuity correction, and takes runs as independent.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import erfc, sqrt
from typing import Literal, NamedTuple

from loudly.render.text import percent

MIN_RUNS = 20
LEVEL = 0.05
# Mantel and Fleiss: with less room than this round the expected count, the test's p cannot be trusted.
_MIN_ROOM = 5


class Share(NamedTuple):
    hits: int
    runs: int


@dataclass(frozen=True, kw_only=True)
class Verdict:
    verdict: Literal["improving", "worsening", "no-clear-change", "too-few-runs"]
    reason: str
    # The share of runs with a workaround, at one mix of jobs for both.
    before: float | None = None
    after: float | None = None
    p: float | None = None


class Halves(NamedTuple):
    earlier: Share
    later: Share
    later_from: str


def halves(weeks: Mapping[str, Share]) -> Halves | None:
    """Cuts one job's weeks where the two sides come closest in runs. None unless two weeks have runs.

    The cut looks at no finding, and a further week never makes the smaller half smaller.
    """
    hits, runs = sum(share.hits for share in weeks.values()), sum(share.runs for share in weeks.values())
    earlier, cuts = Share(0, 0), []
    for week, share in sorted(weeks.items()):
        if earlier.runs and share.runs:
            cuts.append(Halves(earlier, Share(hits - earlier.hits, runs - earlier.runs), week))
        earlier = Share(earlier.hits + share.hits, earlier.runs + share.runs)
    return max(cuts, key=lambda cut: min(cut.earlier.runs, cut.later.runs), default=None)


def judge(jobs: Iterable[tuple[Share, Share]], tests: int = 1) -> Verdict:
    """Of each job's earlier and later runs. `tests` made side by side share the level (Bonferroni)."""
    pairs = [(old, new) for old, new in jobs if old.runs and new.runs]
    matched = sum(min(old.runs, new.runs) for old, new in pairs)
    if matched < MIN_RUNS:
        reason = (
            f"each half of the weeks needs {MIN_RUNS} runs with code from the same jobs, and has {matched}"
        )
        return Verdict(verdict="too-few-runs", reason=reason)
    expected = variance = weights = before = after = lowest = highest = 0.0
    for old, new in pairs:
        runs, hits = old.runs + new.runs, old.hits + new.hits
        weight = old.runs * new.runs / runs
        expected += hits * new.runs / runs
        variance += weight * hits * (runs - hits) / (runs * (runs - 1))
        lowest += max(0, hits - old.runs)
        highest += min(hits, new.runs)
        weights += weight
        before += weight * old.hits / old.runs
        after += weight * new.hits / new.runs
    before, after = before / weights, after / weights
    reason = f"runs with a workaround went from {percent(before)} to {percent(after)}"
    if min(expected - lowest, highest - expected) < _MIN_ROOM:
        reason += ", and too few runs differ for a test"
        return Verdict(verdict="no-clear-change", reason=reason, before=before, after=after)
    excess = sum(new.hits for _, new in pairs) - expected
    p = min(erfc(max(abs(excess) - 0.5, 0) / sqrt(2 * variance)) * tests, 1.0)
    return Verdict(
        verdict="no-clear-change" if p >= LEVEL else "improving" if excess < 0 else "worsening",
        reason=f"{reason} ({'p < 0.001' if p < 0.001 else f'p = {p:.3f}'})",
        before=before,
        after=after,
        p=p,
    )
