"""The rule `same-result-loop`."""

from functools import lru_cache
from typing import Any

from msgspec import Struct, field

from loudly.rules.analysis.contents import words_of
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.fetches import Fetch, FetchFold
from loudly.rules.analysis.history import Recent, Seen
from loudly.rules.analysis.writes import is_open_ended
from loudly.rules.base import MAX_CITED_EVENTS
from loudly.rules.facts import Facts
from loudly.trace.findings import Waste
from loudly.trace.patterns import lazy_pattern

_SEARCHING = word_set("search find lookup retrieve retriever query grep ask")
_QUERY_NAMES = word_set("query q question keyword keywords term terms search pattern 0")
_NO_HITS = (
    r"(?i)\W*(?:none|null)?\W*\Z|\W*(?:sorry\W+)?(?:found )?(?:no|0|zero) (?:\w+ ){0,2}"
    r"(?:results?|match\w*|hits|found|documents?|records?)\b|\W*(?:nothing|not) (?:was )?found"
)
# Different items rightly share a value shorter than this, such as "in stock".
_SHORT = 120
# The share of a result's hits that must be known for it to bring nothing new.
_KNOWN = 0.75


class _Asked(Struct):
    """What one agent has had of one tool."""

    seen: Seen = field(default_factory=Seen)
    last: Fetch | None = None
    # Since the last call that brought something, that one included.
    times: int = 0
    ms: float = 0
    events: list[str] = []


class SameResultLoop(FetchFold):
    """A tool is asked again and again in other words, and brings nothing new.

    ### What it finds

    N calls of one tool in a row (N is `repeats`, by default 3), each with new arguments, of which all after
    the first bring nothing new: the same long result, or for a reworded search no hits, or hits of which
    three quarters are known. A write or a changed file starts the count again.

    Different items that give the same short value are no loop. Shells, write tools and `polls` are left
    out, and failures are for `repeated-error`. Where calls are not recorded, a step counts if it makes one
    call with literal arguments and prints the result.

    ### Why it matters

    The agent cannot tell "this does not exist" from "you asked badly", so it spends its steps on wording.

    ### Example

    Three steps:

    ```python
    search("refund policy")  # []
    search("policy for refunds")  # []
    search("refund rules")  # []
    ```

    ### Not this

    ```python
    for fruit in ["apple", "pear", "plum"]:
        print(stock(fruit))  # "in stock", each time
    ```

    ### Remedy

    Have the tool say what it covers and how it matches, and offer near matches when it finds nothing.
    """

    name = "same-result-loop"
    needs = ("tool-calls", "tool-arguments", "tool-results")

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._asked: Recent[_Asked] = Recent(64)

    def world_changed(self) -> None:
        self._asked = Recent(64)

    def see(self, fetch: Fetch) -> None:
        if is_open_ended(fetch.tool):
            self.world_changed()
            return
        if not (fetch.ok and fetch.result_hash and fetch.arguments_hash):
            return
        key = (fetch.agent, fetch.tool)
        asked = self._asked.get(key) or self._asked.setdefault(key, _Asked())
        if not asked.seen.is_new(("asked", fetch.arguments_hash)):
            return
        how = _how_stale(asked, fetch)
        asked.last = fetch
        if how:
            asked.ms += fetch.ms or 0
        else:
            asked.times, asked.ms, asked.events = 0, 0, []
        asked.times += 1
        if len(asked.events) < MAX_CITED_EVENTS:
            asked.events.append(fetch.id)
        known = self.found.get(fetch.tool)
        if asked.times < self.options.repeats or (known and known.count >= asked.times):
            return
        # The finding stays at the call that proved it.
        if known and known.events[0] == asked.events[0]:
            step, line, columns = known.step, known.line, known.columns
        else:
            step, (line, columns) = fetch.step, fetch.place()
        self.report(
            fetch.tool,
            f"`{fetch.tool}` was asked {asked.times} times with varied arguments, and {how}",
            help=f"Have `{fetch.tool}` say what it covers, and what to try when it has nothing more to give.",
            events=asked.events,
            step=step,
            line=line,
            columns=columns,
            tool=fetch.tool,
            habit="asks again in other words and gets nothing new",
            count=asked.times,
            waste=Waste(seconds=round(asked.ms / 1000, 3) or None, refetches=asked.times - 1),
        )


def _how_stale(asked: _Asked, fetch: Fetch) -> str | None:
    """How the result brings nothing new, if that is so. Either way it is remembered."""
    same = not asked.seen.is_new(("result", fetch.result_hash))
    is_whole_search = fetch.whole and _is_search(fetch)
    hits = _hits(fetch.result) if is_whole_search else set()
    known = sum(not asked.seen.is_new(hash(hit)) for hit in hits)
    if asked.last is None:
        return None
    if same and fetch.size >= _SHORT:
        return "kept giving the same result"
    if not (is_whole_search and _is_reworded(asked.last, fetch)):
        return None
    if _is_empty(fetch):
        return "found nothing new"
    if same and _shared_words(asked.last, fetch) > 0.5 and len(words_of(fetch.result)) > 3:
        return "kept giving the same result"
    return "kept giving hits that it had given before" if 1 < known >= _KNOWN * len(hits) else None


def _is_empty(fetch: Fetch) -> bool:
    result = fetch.result
    if isinstance(result, str) and lazy_pattern(r'\{"\w+": ?\[\]').match(result):
        return len(result) < _SHORT
    if isinstance(result, dict):
        return not result or (
            [] in result.values() and not any(isinstance(v, list) and v for v in result.values())
        )
    return len(text := str(result)) < 2 * _SHORT and lazy_pattern(_NO_HITS).match(text) is not None


def _is_search(fetch: Fetch) -> bool:
    return _is_named_search(fetch.tool) or not fetch.arguments.keys().isdisjoint(("query", "q", "question"))


@lru_cache(maxsize=256)
def _is_named_search(tool: str) -> bool:
    return not _SEARCHING.isdisjoint(name_words(tool))


def _is_reworded(before: Fetch, after: Fetch) -> bool:
    """Whether free text changed, not a date or a code. One step may hold a fan-out over items."""
    changed = [
        name
        for name, value in after.arguments.items()
        if isinstance(value, str) and value != before.arguments.get(name)
        if name in _QUERY_NAMES or " " in value.strip()
    ]
    if after.step is not None and after.step == before.step:
        return bool(changed) and _shared_words(before, after) >= 0.5
    return bool(changed)


def _shared_words(before: Fetch, after: Fetch) -> float:
    old, new = words_of(before.arguments), words_of(after.arguments)
    return len(old & new) / max(1, min(len(old), len(new)))


def _hits(result: Any) -> set[str]:
    """A result's links, else its items or lines."""
    text = str(result)
    if links := lazy_pattern(r"https?://[^\s)\]\"'>]+").findall(text):
        return set(links)
    if isinstance(result, dict):
        result = [item for value in result.values() if isinstance(value, list) for item in value]
    if isinstance(result, list):
        return set(map(str, result))
    return {lazy_pattern(r"^\W*\d+[.)] ").sub("", line).strip() for line in text.splitlines()} - {""}
