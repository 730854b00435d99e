"""A run's calls without retries and repeats, and the shapes that show in their arguments and results."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from loudly.trace.events import Message, ToolCall
from loudly.trace.run import Call, Run

Shape = Literal["iterative-search", "fan-out", "branching"]

_READ_CHARACTERS = 20_000
# Two items from one result may be two of its fields, such as an origin and a destination.
_MIN_LISTED = 3
# Arguments of so few words are values, not a query or a command.
_MAX_VALUE_WORDS = 4
_SEARCHING = r"(?i)search|query|find|grep|keyword"
_EMPTY = r"(?i)\W*(?:$|(?:none|null|nothing|no|0)\b)"


class Sighting(NamedTuple):
    """A shape, as one run shows it."""

    shape: Shape
    step: int | None
    what: str
    # It shows that a result steered the run, even if every run made the same calls.
    is_proof: bool = False
    # Each round may only pass a result on, so it counts only if like runs take another number of rounds.
    is_chain: bool = False


@dataclass(frozen=True, slots=True)
class Move:
    """A tool call that is neither a repeat nor a failed attempt that was tried again."""

    tool: str
    step: int | None
    ok: bool = True
    result_hash: str = ""
    argument_words: frozenset[str] = frozenset()
    result_words: frozenset[str] = frozenset()
    # The words of the arguments that neither the task nor the person gave.
    new_words: frozenset[str] = frozenset()
    is_search: bool = False
    is_empty: bool = False
    # The person spoke since the last call, so this one need not follow from a result.
    was_prompted: bool = False


def moves_of(run: Run) -> list[Move]:
    last = {call.start.tool: call for call in run.calls}
    by_start = {id(call.start): call for call in run.calls}
    given = set(_words([run.start.task, run.start.variables]))
    moves: list[Move] = []
    seen: dict[tuple[str, str], int] = {}
    was_prompted = False
    for event in run.events:
        if isinstance(event, Message):
            given |= _words(event.text)
            was_prompted = True
        elif isinstance(event, ToolCall):
            call = by_start[id(event)]
            if call.result and not call.result.ok and last[event.tool] is not call:
                continue
            key = event.tool, event.arguments_hash or event.id
            if key in seen:
                # The last answer to a poll is the one that the agent acts on.
                earlier = moves[seen[key]]
                if seen[key] == len(moves) - 1:
                    moves[-1] = _move(call, given, earlier.was_prompted)
                continue
            seen[key] = len(moves)
            moves.append(_move(call, given, was_prompted))
            was_prompted = False
    return moves


def shapes_in(moves: list[Move]) -> Iterator[Sighting]:
    by_tool: defaultdict[str, list[int]] = defaultdict(list)
    # By word, the first move whose result held it.
    source: dict[str, int] = {}
    for index, move in enumerate(moves):
        by_tool[move.tool].append(index)
        for word in move.result_words:
            source.setdefault(word, index)
    for indexes in by_tool.values():
        if len(indexes) > 1 and (sighting := _repetition(moves, indexes, source)):
            yield sighting


def _repetition(moves: list[Move], indexes: list[int], source: dict[str, int]) -> Sighting | None:
    """Items known before the first call are a fan-out. Arguments made up after reading are a search."""
    calls = [moves[index] for index in indexes]
    first, tool = calls[0], calls[0].tool
    shared = frozenset.intersection(*(call.argument_words for call in calls))
    listed: defaultdict[int, int] = defaultdict(int)
    for call in calls:
        origins = {source.get(word, len(moves)) for word in call.new_words - shared}
        if origins and max(origins) < indexes[0]:
            listed[max(origins)] += 1
    if listed and (width := max(listed.values())) > 1:
        lister = moves[max(listed, key=listed.__getitem__)].tool
        what = f"`{tool}` is called for {width} items from the result of `{lister}`"
        return Sighting("fan-out", first.step, what, width >= _MIN_LISTED)
    refined = [
        (before, call)
        for before, call in pairwise(calls)
        if (call.step is None or call.step != before.step) and not call.was_prompted
        if call.new_words - before.argument_words or (before.is_empty and call.is_search)
    ]
    if refined:
        is_proof = any(
            call.is_search
            and (before.is_empty or (call.new_words - before.argument_words and _rewords(before, call)))
            for before, call in refined
        )
        what = f"`{tool}` is asked anew after reading a result, in {len(refined) + 1} rounds"
        is_proof = is_proof and _is_led(refined, source)
        is_chain = not any(
            call.is_search or len(call.argument_words) > _MAX_VALUE_WORDS for _, call in refined
        )
        return Sighting("iterative-search", refined[0][1].step, what, is_proof, is_chain)
    if not any(call.was_prompted for call in calls[1:]):
        return Sighting("fan-out", first.step, f"`{tool}` is called for {len(calls)} items")
    return None


def _rewords(before: Move, call: Move) -> bool:
    return bool(before.argument_words & call.argument_words)


def _is_led(refined: list[tuple[Move, Move]], source: dict[str, int]) -> bool:
    """A second query that owes nothing to any result could have been written in advance."""
    return any(
        before.is_empty
        or any(
            word in source and word not in call.result_words - before.result_words for word in call.new_words
        )
        for before, call in refined
    )


def _move(call: Call, given: set[str], was_prompted: bool) -> Move:
    start, result = call.start, call.result
    asked = _words(list(start.arguments.values()))
    is_known = bool(result and result.result_hash and "omitted" not in result.marks)
    return Move(
        tool=start.tool,
        step=start.step,
        ok=not result or result.ok,
        result_hash=result.result_hash if result else "",
        argument_words=asked,
        result_words=_words(result.result) if result else frozenset(),
        new_words=asked - given,
        is_search=bool(re.search(_SEARCHING, " ".join([start.tool, *start.arguments]))),
        is_empty=bool(is_known and result and re.match(_EMPTY, str(result.result)[:80])),
        was_prompted=was_prompted,
    )


def _words(value: Any) -> frozenset[str]:
    text = str(value)[:_READ_CHARACTERS].replace("\\n", " ").lower()
    return frozenset(re.findall(r"\w+", text))
