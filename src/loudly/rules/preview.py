"""A stored run sorted by kind of event, so that a rule can tell at a glance that it has nothing to find."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from loudly.trace.events import Event, RunStart

E = TypeVar("E", bound=Event)


class Preview:
    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        kinds: defaultdict[type, list[Any]] = defaultdict(list)
        for event in events:
            kinds[type(event)].append(event)
        self._kinds = kinds
        self.lacks = {lack for start in self.of(RunStart) for lack in start.lacks}
        self._passed: dict[object, bool] = {}

    def of(self, kind: type[E]) -> list[E]:
        return self._kinds[kind]

    def passes(self, test: Callable[["Preview"], bool]) -> bool:
        """A test that several rules share is run once."""
        if test not in self._passed:
            self._passed[test] = test(self)
        return self._passed[test]
