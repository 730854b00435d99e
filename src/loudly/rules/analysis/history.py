"""What an agent has done, as far as it takes to tell a loop, in bounded memory."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

# The least number of items remembered. A forgotten one counts as new, which can only cause a miss.
REMEMBERED = 4096
# How often one thing may come in one lap of a cycle.
_MOST_IN_A_LAP = 8
_LONGEST_CITED_LOOP = 18


class Sighting(Struct, gc=False):
    position: int
    step: int | None
    id: str


class Recent(Generic[T]):
    """A mapping that forgets what has not been used for long."""

    def __init__(self, size: int = REMEMBERED) -> None:
        self._size = size
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        value = self._young.get(key)
        if value is None and self._old and (value := self._old.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Hashable, value: T) -> None:
        if len(self._young) >= self._size and key not in self._young:
            self._old, self._young = self._young, {}
        self._young[key] = value

    def setdefault(self, key: Hashable, default: T) -> T:
        if len(self._young) < self._size and key not in self._old:
            return self._young.setdefault(key, default)
        value = self.get(key)
        if value is None:
            self.put(key, value := default)
        return value

    def pop(self, key: Hashable) -> T | None:
        old = self._old.pop(key, None)
        return self._young.pop(key, old)

    def values(self) -> list[T]:
        return [*self._old.values(), *self._young.values()]


class Seen(Recent[bool]):
    def is_new(self, key: Hashable) -> bool:
        """True the first time that it is asked."""
        young = self._young
        if key in young or (self._old and self.get(key)):
            return False
        if len(young) < self._size:
            young[key] = True
        else:
            self.put(key, True)
        return True


class History:
    """An agent's calls, or its steps, in order. "News" is anything that it had not seen before."""

    def __init__(self, most_repeats: int) -> None:
        self.length = 0
        # The index of the latest item that was new, or of the first one after other news.
        self.news_at = 0
        # The index of the first item after the latest sleep.
        self.slept_at = 0
        # The index of the first item after the latest news from elsewhere, such as a changed file.
        self._interrupted_at = 0
        self._most_repeats = most_repeats
        # Most things come once, and get no list, which the garbage collector would have to track.
        self._sightings: Recent[Sighting | list[Sighting]] = Recent()
        self._trail: list[Hashable] = []
        self._longest_trail = 2 * REMEMBERED * most_repeats
        self._ids: deque[str] = deque(maxlen=_LONGEST_CITED_LOOP)

    def add(self, key: Hashable, step: int | None, id: str) -> list[Sighting] | None:
        """The latest sightings of this thing, ending with this one. None for a first one, which is news."""
        position, trail = self.length, self._trail
        self.length = position + 1
        trail.append(key)
        self._ids.append(id)
        if len(trail) > self._longest_trail:
            del trail[: self._longest_trail // 2]
        sighting = Sighting(position, step, id)
        earlier = self._sightings.setdefault(key, sighting)
        if earlier is sighting:
            self.news_at = position
            return None
        if isinstance(earlier, Sighting):
            earlier = [earlier]
            self._sightings.put(key, earlier)
        elif len(earlier) > self._most_repeats + _MOST_IN_A_LAP:
            del earlier[0]
        earlier.append(sighting)
        return earlier

    def news(self) -> None:
        self.news_at = self._interrupted_at = self.length

    def sleep(self) -> None:
        self.slept_at = self.length

    def repeated(self, sightings: list[Sighting], times: int) -> bool:
        """Whether it has come N times with no news between."""
        return len(sightings) >= times and sightings[-times].position >= self.news_at

    def lap(self, sightings: list[Sighting], times: int, since: int = 0) -> int:
        """The size of a lap, if the history from `since` on ends in N identical ones. Else 0."""
        trail = self._trail
        room = min(len(trail), self.length - max(since, self.slept_at, self._interrupted_at))
        for earlier in sightings[-2 : -2 - _MOST_IN_A_LAP : -1]:
            size = self.length - 1 - earlier.position
            span = size * times
            if span > room:
                break
            # The first tests are quick, and spare nearly all of the slow ones.
            if (
                trail[-span] == trail[-size]
                and trail[-span + size // 2] == trail[-size + size // 2]
                and trail[-span:-size] == trail[size - span :]
            ):
                return size
        return 0

    def proof(self, sightings: list[Sighting], times: int, lap: int) -> list[str]:
        """The ids of a whole cycle if it is short, else those of the thing that repeats."""
        span = lap * times
        if 0 < span <= len(self._ids):
            return list(self._ids)[-span:]
        return [sighting.id for sighting in sightings[-times:]]
