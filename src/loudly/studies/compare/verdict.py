"""Whether one arm beats every other, and if none does, what it would take to tell.

Runs with no known answers get no winner, since the cheaper arm may be the one that is wrong. The 5% chance
of a false winner holds for one look at the data, and a seeded simulation in the tests checks it.
"""

import math
from itertools import combinations
from statistics import NormalDist, fmean

from loudly.render.text import plural
from loudly.studies.compare.intervals import chance_of_lead, mean, paired_shares

# One arm's figures: by measure and by task, the mean of the repeats.
Table = dict[str, dict[str, float]]

# How far behind in right answers a cheaper arm may be, at the worst end of the interval.
_MARGIN = 0.10
# The two ways to win share a 5% chance of a false winner.
_RISK_ON_RIGHT, _RISK_ON_COST = 0.04, 0.01
# A smaller saving decides nothing, however steady it is.
_MIN_SAVING = 0.10
_COSTS = {"tokens": "fewer tokens", "seconds": "less time"}
_MAX_GROWTH = 50


def gaps(one: dict[str, float], other: dict[str, float]) -> list[float]:
    return [one[task] - other[task] for task in sorted(one.keys() & other.keys())]


def decide(tables: dict[str, Table]) -> tuple[str | None, str, list[str]]:
    """The winner, the verdict as a sentence, and what is needed."""
    if len(tables) < 2:
        return None, "No winner: fewer than two arms have trials.", ["Trials of at least two arms."]
    wins: dict[str, dict[str, str | None]] = {}
    for name, table in tables.items():
        wins[name] = {other: _win(table, tables[other], len(tables)) for other in tables if other != name}
        if all(wins[name].values()):
            reasons = "; ".join(f"against {other}, {reason}" for other, reason in wins[name].items())
            return name, f"{name} wins: {reasons}.", []
    needed = [
        f"{first} and {second}: {_need(tables[first], tables[second], len(tables))}"
        for first, second in combinations(tables, 2)
        if not (wins[first][second] or wins[second][first])
    ]
    fallback = ["The arms beat each other in a circle: give them all the same tasks."]
    return None, "No winner: the data do not show that one arm is best.", needed or fallback


def _win(one: Table, other: Table, arms: int) -> str | None:
    leads = gaps(one["right"], other["right"])
    if _is_ahead(leads, arms):
        return f"it is right more often, by {fmean(leads) * 100:.0f} points over {plural(len(leads), 'task')}"
    if _keeps_up(leads) and _mostly_right(one, other) and (saving := _saving(one, other, arms)):
        return f"it takes {saving} and is at worst {_MARGIN * 100:.0f} points behind in right answers"
    return None


def _is_ahead(leads: list[float], arms: int) -> bool:
    low = paired_shares(leads).low
    return low is not None and low > 0 and chance_of_lead(leads) <= _RISK_ON_RIGHT / arms


def _keeps_up(leads: list[float]) -> bool:
    low = paired_shares(leads).low
    return low is not None and low >= -_MARGIN


def _mostly_right(one: Table, other: Table) -> bool:
    return fmean(one["right"][task] for task in one["right"].keys() & other["right"].keys()) > 0.5


def _saving(one: Table, other: Table, arms: int) -> str | None:
    """Over the tasks that both arms always got right, since to fail early is cheap."""
    solved = sorted(task for task, right in one["right"].items() if right == 1 == other["right"].get(task))
    for key, words in _COSTS.items():
        known = [task for task in solved if task in one[key] and task in other[key]]
        if 2 * len(known) <= len(solved):
            continue
        saved = [other[key][task] - one[key][task] for task in known]
        whole = math.fsum(other[key][task] for task in known)
        is_large = whole > 0 and sum(saved) >= _MIN_SAVING * whole and mean(saved).excludes_zero
        if is_large and chance_of_lead(saved) <= _RISK_ON_COST / arms:
            return f"{math.floor(100 * sum(saved) / whole)}% {words}"
        return None
    return None


def _need(one: Table, other: Table, arms: int) -> str:
    leads = gaps(one["right"], other["right"])
    fewest = math.ceil(math.log2(arms / _RISK_ON_RIGHT))
    if not leads:
        lack = (
            "they share no task with a known answer"
            if one["right"] or other["right"]
            else "no answer is known"
        )
        return f"{lack}. Run both on the same tasks, at least {fewest}, each with its right answer."
    if len(leads) < fewest:
        return (
            f"they share {plural(len(leads), 'task')} with a known answer, and even a clean sweep takes "
            f"{fewest}. Add different tasks: repeats do not count as more."
        )
    if not _mostly_right(one, other) and not _mostly_right(other, one):
        return "neither is right more than half the time, so cost decides nothing. Mend the failures first."
    if plan := _plan(leads if sum(leads) > 0 else [-lead for lead in leads], arms):
        return f"if these results hold, {plan}. There are {len(leads):,} now."
    return "they are about as often right, and neither is clearly cheaper. Take the simpler one."


def _plan(leads: list[float], arms: int) -> str | None:
    """Supposes that more tasks turn out as these did. `leads` are those of the arm that is ahead."""
    deficits, bar = [-lead for lead in leads], NormalDist().inv_cdf(1 - _RISK_ON_RIGHT / arms)
    if _keeps_up(deficits):
        return None
    for times in range(2, _MAX_GROWTH + 1):
        more = f"about {len(leads) * times:,} different tasks"
        # The sign-flip test by its normal approximation, since this is only a forecast.
        is_clear = times * sum(leads) - max(leads) > bar * math.sqrt(times) * math.hypot(*leads)
        if is_clear and paired_shares(leads * times).excludes_zero:
            return f"{more} would show the lead in right answers"
        if _keeps_up(deficits * times):
            return f"{more} would let a clear saving in cost decide"
    return f"it would take over {len(leads) * _MAX_GROWTH:,} different tasks to tell"
