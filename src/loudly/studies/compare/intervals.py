"""95% intervals and one test. Each value that comes in stands for one task, so they are independent.

The intervals are not adjusted for their number. With a few tasks of very uneven cost, those of the means
run too narrow.
"""

import math
import random
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean

import msgspec

_Z = NormalDist().inv_cdf(0.975)
_MAX_EXACT = 14
_MAX_DRAWN = 100
_DRAWS = 4999


class Estimate(msgspec.Struct, frozen=True):
    """None is unknown. One task gives a value, but no spread."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    tasks: int = 0

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


def share(values: Sequence[float]) -> Estimate:
    """Wilson's interval. No values from 0 to 1 vary more than yes and no do, so it holds for them too."""
    if not values:
        return Estimate()
    count, value = len(values), fmean(values)
    centre = count * value + _Z**2 / 2
    reach = _Z * math.sqrt(count * value * (1 - value) + _Z**2 / 4)
    low, high = ((centre + side * reach) / (count + _Z**2) for side in (-1, 1))
    return Estimate(value, max(0.0, min(low, value)), min(1.0, max(high, value)), count)


def mean(values: Sequence[float], *, floor: float = -math.inf) -> Estimate:
    """Student's interval."""
    count = len(values)
    if count < 2:
        return Estimate(values[0] if values else None, tasks=count)
    value, reach = fmean(values), t_quantile(count - 1) * math.sqrt(_variance_of_mean(values))
    return Estimate(value, max(floor, value - reach), value + reach, count)


def paired_shares(gaps: Sequence[float]) -> Estimate:
    """With one more task won by each side, or a few ties would pass for proof that the arms are equal."""
    if not gaps:
        return Estimate()
    return _around(fmean(gaps), mean([*gaps, -1, 1]), len(gaps))


def unpaired_shares(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """With one more success and one more failure on each side, for the same reason."""
    if not first or not second:
        return Estimate()
    padded = unpaired_means([*first, 0, 1], [*second, 0, 1])
    return _around(fmean(first) - fmean(second), padded, min(len(first), len(second)))


def unpaired_means(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Welch's error, with the smaller side's degrees of freedom, which errs on the wide side."""
    count = min(len(first), len(second))
    value = fmean(first) - fmean(second) if count else None
    if value is None or count < 2:
        return Estimate(value, tasks=count)
    reach = t_quantile(count - 1) * math.sqrt(_variance_of_mean(first) + _variance_of_mean(second))
    return Estimate(value, value - reach, value + reach, count)


def chance_of_lead(gaps: Sequence[float]) -> float:
    """The one-sided sign-flip test: how often equal arms would lead by this much or more."""
    sizes = sorted(abs(gap) for gap in gaps if gap)
    lead = math.fsum(gaps) - 1e-9 * sum(sizes)
    if len(sizes) > _MAX_DRAWN:
        return NormalDist().cdf(-(lead - sizes[0]) / math.hypot(*sizes))
    if len(sizes) > _MAX_EXACT:
        coin = random.Random(0).random
        hits = sum(sum(size if coin() < 0.5 else -size for size in sizes) >= lead for _ in range(_DRAWS))
        return (hits + 1) / (_DRAWS + 1)
    totals = [0.0]
    for size in sizes:
        totals = [total + step for total in totals for step in (size, -size)]
    return sum(total >= lead for total in totals) / len(totals)


@cache
def t_quantile(freedom: int) -> float:
    """Student's 97.5th percentile: from a table, then by Fisher's series, to three decimals."""
    if freedom <= 8:
        return (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306)[freedom - 1]
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))


def _variance_of_mean(values: Sequence[float]) -> float:
    centre = fmean(values)
    return math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values)


def _around(value: float, padded: Estimate, tasks: int) -> Estimate:
    assert padded.low is not None
    assert padded.high is not None
    return Estimate(value, max(-1.0, min(padded.low, value)), min(1.0, max(padded.high, value)), tasks)
