"""Tells whether an object is held only by reference cycles, without a collection of the whole heap.

It is the cycle collector's own test, made on one neighbourhood: an object with more references than its
neighbours account for is held from outside, and so is all that it refers to. Whatever the search leaves out
counts as outside, so a mistake can only be to call a dropped object held.
"""

import gc
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import chain, repeat, starmap, takewhile
from types import ModuleType
from typing import Any
from weakref import ref

_MAX_OBJECTS = 50_000
_MAX_ITEMS = 10_000


def is_dropped(target: ref[Any], holders: Iterable[ref[Any]]) -> bool:
    """The cycles are looked for from `target` and from `holders`."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return False  # The counts below could not be read at one moment.
    objects = _neighbourhood([target, *holders])
    wanted = id(target())
    edges, held = _measure(objects)
    while held and wanted in edges:
        held += edges.pop(held.pop(), ())
    return wanted in edges


def _measure(objects: list[object]) -> tuple[dict[int, list[int]], list[int]]:
    """By id: what each object refers to, and the objects that are held from outside."""
    # Nothing else refers to this one, so its count is what the measuring itself adds.
    objects.append([])
    end = object()
    separated = tuple(chain.from_iterable(zip(objects, repeat([end]))))
    # From the first reference to the last count no Python code runs, and so no other thread.
    measured: list[Any] = list(chain(starmap(gc.get_referents, [separated]), map(sys.getrefcount, objects)))
    referents, *counts = measured
    inside = Counter(map(id, referents))
    unread = map(id, referents)
    edges = {id(each): list(takewhile(id(end).__ne__, unread)) for each in objects}
    # Each reference from inside is there twice: in its object, and in `referents`.
    return edges, [
        key for key, count in zip(edges, counts, strict=True) if count != counts[-1] + 2 * inside[key]
    ]


def _neighbourhood(starts: list[ref[Any]]) -> list[object]:
    found = {id(each): each for start in starts if (each := start()) is not None}
    nearest_first = list(found.values())
    for each in nearest_first:
        if len(found) > _MAX_OBJECTS:
            break
        for referent in filter(gc.is_tracked, gc.get_referents(each)):
            if id(referent) not in found and _is_worth_following(referent):
                found[id(referent)] = referent
                nearest_first.append(referent)
    return nearest_first


def _is_worth_following(value: Any) -> bool:
    """Classes, modules and their globals lead to the whole program."""
    kind = type(value)
    if kind is dict and "__spec__" in value:
        return False
    if any(kind is container for container in (dict, list, set, tuple)):
        return len(value) <= _MAX_ITEMS
    return not issubclass(kind, type | ModuleType)
