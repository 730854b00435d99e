"""Tells a tool whose results are random, such as a die, from one that goes round in a cycle."""

from collections.abc import Hashable

from msgspec import Struct

from loudly.rules.analysis.history import Recent

_REMEMBERED_RESULTS = 64


class _Results(Struct):
    last: Hashable = None
    # How often the last one has come in a row.
    in_a_row: int = 0
    # By result, those that came straight after it.
    followers: dict[Hashable, set[Hashable]] = {}
    is_random: bool = False


class Chance:
    def __init__(self) -> None:
        self._calls: Recent[_Results] = Recent(256)

    def explains(self, call: Hashable, result: Hashable, repeats: int) -> bool:
        """Note the result, and tell whether it may have come again by chance.

        A call is random once it goes back to an earlier result by a new way: a cycle keeps its order.
        """
        results = self._calls.get(call)
        if results is None:
            self._calls.put(call, results := _Results())
        followers = results.followers
        if len(followers) > _REMEMBERED_RESULTS:
            followers.clear()
        if not results.is_random:
            after = followers.setdefault(results.last, set())
            after.add(result)
            results.is_random = result != results.last and result in followers and len(after) > 1
        results.in_a_row = results.in_a_row + 1 if result == results.last else 1
        results.last = result
        return results.is_random and results.in_a_row <= repeats
