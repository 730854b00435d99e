"""The search for dropped objects, beside the cycle collector."""

import gc
import random
import sys
import threading
from weakref import ref

import pytest

from loudly.sandbox.reachability import is_dropped


class Node:
    def __init__(self):
        self.links = []

    def method(self):
        pass


WAYS = [lambda node: node, lambda node: {"key": (node,)}, lambda node: node.method, lambda node: lambda: node]


def graph(rng):
    nodes = [Node() for _ in range(12)]
    for _ in range(18):
        rng.choice(nodes).links.append(rng.choice(WAYS)(rng.choice(nodes)))
    return [ref(node) for node in nodes], rng.sample(nodes, rng.randrange(3))


def test_what_another_thread_keeps_moving_is_never_dropped():
    """At each moment one reference leads to the ring from outside, and it is never in one place for long."""
    ring = [Node() for _ in range(30)]
    for node, following in zip(ring, [*ring[1:], ring[0]], strict=True):
        node.links.append(following)
    target, pool, done = ref(ring[0]), [ring[0]], threading.Event()
    del ring, node, following

    def move():
        while not done.is_set():
            pool.append(pool.pop().links[0])

    interval, mover = sys.getswitchinterval(), threading.Thread(target=move)
    sys.setswitchinterval(1e-5)
    mover.start()
    try:
        assert not any(is_dropped(target, []) for _ in range(300))
    finally:
        done.set()
        mover.join()
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_collector(seed):
    rng = random.Random(seed)
    gc.disable()
    try:
        graphs = [graph(rng) for _ in range(30)]
        verdicts = [
            (node, is_dropped(node, nodes), is_dropped(node, []))
            for nodes, _held in graphs
            for node in nodes
            if node()
        ]
    finally:
        gc.enable()
    gc.collect()
    assert {seeing_all for _, seeing_all, _ in verdicts} == {True, False}
    for node, seeing_all, seeing_part in verdicts:
        assert seeing_all == (node() is None)
        assert seeing_all or not seeing_part
