"""Branching across steps, which no one run shows: after the same calls, other results lead elsewhere."""

from collections import defaultdict
from itertools import groupby

from loudly.studies.fit.moves import Move, Sighting
from loudly.studies.fit.run_summary import RunSummary

# Each run with its moves. Calls of one tool in a row count as one, the last.
_Ways = dict[int, list[list[Move]]]


def forks(summaries: list[RunSummary]) -> dict[int, Sighting]:
    """By index into `summaries`, the first place where a result led that run away from others."""
    ways: _Ways = {
        index: [list(group) for _, group in groupby(summary.moves, lambda move: move.tool)]
        for index, summary in enumerate(summaries)
    }
    found: dict[int, Sighting] = {}
    # Runs that agree so far, each with a digest of the results that it has seen.
    pending: list[tuple[int, dict[int, int | None]]] = [(0, dict.fromkeys(ways, 0))]
    while pending:
        depth, seen = pending.pop()
        sides: defaultdict[str | None, list[int]] = defaultdict(list)
        for index in seen:
            sides[ways[index][depth][0].tool if depth < len(ways[index]) else None].append(index)
        # The first call is chosen by the task.
        if depth and len(sides) > 1:
            found = _parting(ways, depth, sides, seen) | found
        for tool, members in sides.items():
            if tool is not None and len(members) > 1:
                pending.append((depth + 1, {i: _digest(seen[i], ways[i][depth]) for i in members}))
    return found


def _parting(
    ways: _Ways, depth: int, sides: dict[str | None, list[int]], seen: dict[int, int | None]
) -> dict[int, Sighting]:
    rests = {frozenset(group[0].tool for group in ways[index][depth:]) for index in seen}
    if len(rests) == 1:
        return {}
    led_to: defaultdict[int | None, set[str | None]] = defaultdict(set)
    for tool, members in sides.items():
        for index in members:
            led_to[seen[index]].add(tool)
    found = {}
    for tool, members in sides.items():
        other = next(each for each in sides if each != tool)
        for index in members:
            last = ways[index][depth - 1][-1]
            move = ways[index][depth][0] if tool else last
            # The same results with another next call show the model's whim.
            is_whim = seen[index] is not None and len(led_to[seen[index]]) > 1
            if last.ok and not is_whim and not (tool and move.was_prompted):
                what = f"after `{last.tool}` comes {_named(tool)}, where other runs have {_named(other)}"
                found[index] = Sighting("branching", move.step, what)
            elif not last.ok and tool and not is_whim:
                found[index] = Sighting("branching", move.step, f"`{tool}` follows when `{last.tool}` fails")
    return found


def _digest(before: int | None, moves: list[Move]) -> int | None:
    hashes = [move.result_hash for move in moves]
    return None if before is None or not all(hashes) else hash((before, *hashes))


def _named(tool: str | None) -> str:
    return f"`{tool}`" if tool else "the answer"
