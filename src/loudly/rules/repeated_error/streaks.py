"""Counts how often one failure came, and how many of those times were further tries at one thing."""

from collections import Counter, deque
from collections.abc import Hashable
from typing import Any, NamedTuple

from msgspec import Struct, field

from loudly.rules.analysis.contents import leaves
from loudly.rules.analysis.failures import (
    is_respelling,
    item_words,
    without_echo,
)
from loudly.rules.analysis.history import Recent
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.trace import events as ev
from loudly.trace.patterns import lazy_pattern

REMEMBERED_FAILURES = 256
_LONGEST_ECHOING = 4000
_REMEMBERED_SPELLINGS = 8
_MISS = r"(?i)not ?found|no such|(?:does not|doesn't) exist|\bno \w+ (?:was )?found|(?:could not|cannot) find"
# As the shell's programs and Python put it: the path before those words, or after them.
_NO_SUCH_FILE = (
    r"No such file or directory: ['\"]([^'\"\n]{1,200})['\"]"
    r"|['\"\u2018]([^'\"\u2019\n]{1,200})['\"\u2019](?: for reading)?: (?:\[Errno 2\] )?No such file"
    r"| ([^\s'\":]{1,200}): No such file"
)
_LONGEST_ABOUT_A_FILE = 400


class Item(NamedTuple):
    """What a failure is about, where it may be that item's own."""

    words: Counter[str]
    # The failure without its echo of the arguments. None if it has none.
    blanked: str | None
    is_missing: bool


class Streak(Struct):
    """One failure, since the last success."""

    times: int = 0
    # The failures of one step are one try: the model has seen none of them yet.
    tries: int = 0
    # How often it came in the latest step.
    in_step: int = 0
    first_step: int | None = None
    step: int | None = None
    # Whether a later try had arguments or code that no earlier one had.
    varied: bool = False
    variants: set[str] = set()
    events: list[str] = []
    spellings: deque[Counter[str]] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_SPELLINGS))

    def turn_to(self, words: Counter[str]) -> None:
        """Another item is no further try at the last one."""
        if self.spellings and not any(is_respelling(words, known) for known in self.spellings):
            self.spellings.clear()
            self.tries, self.step, self.varied = 0, None, False
        if words not in self.spellings:
            self.spellings.append(words)

    def add(self, event: ev.Event, variant: str) -> None:
        self.times += 1
        self.first_step = self.first_step or event.step
        if event.step is None or event.step != self.step:
            self.tries += 1
            self.step, self.in_step = event.step, 0
        self.in_step += 1
        if variant not in self.variants:
            self.varied = self.varied or self.tries > 1
            if variant and len(self.variants) < REMEMBERED_FAILURES:
                self.variants.add(variant)
        if len(self.events) == MAX_CITED_EVENTS:
            del self.events[MAX_CITED_EVENTS // 2]
        self.events.append(event.id)


def item_of(failure: Any, arguments: Any, tools: list[str]) -> Item | None:
    """None for a failure that neither echoes the arguments nor says that something is missing."""
    text = str(failure)
    if len(text) > _LONGEST_ECHOING:
        return None
    # What a shell misses is mostly a program, whatever it was asked to work on.
    is_missing = bool(lazy_pattern(_MISS).search(text)) and not any(map(is_open_ended, tools))
    blanked = without_echo(text, leaves(arguments))
    if blanked != text:
        echoed = (value for value in leaves(arguments) if str(value) in text)
        return Item(item_words(echoed), blanked, is_missing)
    return Item(item_words(leaves(arguments)), None, is_missing) if is_missing else None


def missing_file(tool: str, failure: Any) -> str | None:
    """The file that a command misses. Each program words that in its own way.

    >>> [missing_file("sh", f"{text}: No such file") for text in ("cat: ./a.csv", "ls: access 'a.csv'")]
    ['a.csv', 'a.csv']
    """
    if not is_open_ended(tool):
        return None
    text = "\n".join(map(str, leaves(failure)))
    # In a longer output, the command has found out other things too.
    found = lazy_pattern(_NO_SUCH_FILE).search(text) if len(text) <= _LONGEST_ABOUT_A_FILE else None
    return found[found.lastindex or 0].removeprefix("./") if found else None


def extend(
    streaks: Recent[Streak],
    kind: Hashable,
    exact: Hashable,
    item: Item | None,
    event: ev.Event,
    variant: str,
) -> Streak:
    # The exact text comes first, since an argument may be a word of a fixed message by chance.
    streak = streaks.get((kind, exact))
    is_new = streak is None
    if streak is None:
        blanked = item and item.blanked
        streak = streaks.setdefault((kind, "echo", blanked), Streak()) if blanked else Streak()
        streaks.put((kind, exact), streak)
    if item and (is_new or item.is_missing):
        streak.turn_to(item.words)
    streak.add(event, variant)
    return streak
