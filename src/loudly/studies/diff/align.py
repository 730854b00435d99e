"""Pairs the steps of two runs in order: equal ones first, then the most alike among those left between."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

Pair = tuple[int | None, int | None]

# How many of the other run's steps are weighed as a step's partner. It keeps a long changed stretch linear.
_CANDIDATES = 100
# Two steps with nothing in common still pair up where no better pair is in the way.
_SAME_PLACE = 0.02


class Signature(NamedTuple):
    """What a step is paired by."""

    agent: Hashable
    # From the strictest sense of "equal" to the loosest.
    keys: tuple[Hashable, ...]
    words: frozenset[str]


def align(a: Sequence[Signature], b: Sequence[Signature]) -> list[Pair]:
    """Every index of each side once, in order, beside its partner or None."""
    return list(_align(a, b, range(len(a)), range(len(b)), 0))


def _align(
    a: Sequence[Signature], b: Sequence[Signature], left: range, right: range, level: int
) -> Iterator[Pair]:
    if not left or not right or level > len(a[0].keys):
        yield from ((i, None) for i in left)
        yield from ((None, j) for j in right)
        return
    if level < len(a[0].keys):
        pairs = _common(
            [(a[i].agent, a[i].keys[level]) for i in left], [(b[j].agent, b[j].keys[level]) for j in right]
        )
    else:
        pairs = _most_alike(a[left.start : left.stop], b[right.start : right.stop])
    next_i = next_j = 0
    for i, j in pairs:
        yield from _align(a, b, left[next_i:i], right[next_j:j], level + 1)
        yield left[i], right[j]
        next_i, next_j = i + 1, j + 1
    yield from _align(a, b, left[next_i:], right[next_j:], level + 1)


def align_lines(a: Sequence[str], b: Sequence[str]) -> Iterator[Pair]:
    """As `align`, where only equal lines pair up."""
    next_i = next_j = 0
    for i, j in [*_common(a, b), (len(a), len(b))]:
        yield from ((each, None) for each in range(next_i, i))
        yield from ((None, each) for each in range(next_j, j))
        if i < len(a):
            yield i, j
        next_i, next_j = i + 1, j + 1


def _common(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """A longest common subsequence, a row of its table to an integer. difflib crawls on a looping run."""
    places: dict[Hashable, int] = {}
    for bit, key in enumerate(reversed(b)):
        places[key] = places.get(key, 0) | 1 << bit
    # Filled from the end and read from the start, so that the first rounds of a loop are those that pair up.
    rows = [full := (1 << len(b)) - 1]
    for key in reversed(a):
        matches = rows[-1] & places.get(key, 0)
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & full)
    pairs = []
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif a[i] not in places:
            # Passing over steps of `b` here would pair the next with a later twin than its first.
            i += 1
        elif rows[len(a) - i] >> (len(b) - j - 1) & 1:
            j += 1
        else:
            i += 1
    return pairs


class _Chain(NamedTuple):
    score: float
    pair: tuple[int, int]
    before: "_Chain | None"


def _most_alike(a: Sequence[Signature], b: Sequence[Signature]) -> list[tuple[int, int]]:
    # best[j]: the best chain of pairs among the steps of `a` so far and the first j of `b`.
    best = [_Chain(0.0, (0, 0), None)]
    for i, mine in enumerate(a):
        first = max(0, min(i * len(b) // len(a) - _CANDIDATES // 2, len(b) - _CANDIDATES))
        stop = min(len(b), first + _CANDIDATES)
        best += [best[-1]] * (stop + 1 - len(best))
        diagonal = best[first]
        for j in range(first, stop):
            above = best[j + 1]
            chosen = above if above.score >= best[j].score else best[j]
            if mine.agent == b[j].agent:
                shared = len(mine.words & b[j].words)
                likeness = shared / (len(mine.words) + len(b[j].words) - shared or 1)
                if (score := diagonal.score + _SAME_PLACE + likeness**2) > chosen.score:
                    chosen = _Chain(score, (i, j), diagonal)
            best[j + 1], diagonal = chosen, above
    pairs, chain = [], best[-1]
    while chain.before is not None:
        pairs.append(chain.pair)
        chain = chain.before
    return pairs[::-1]
