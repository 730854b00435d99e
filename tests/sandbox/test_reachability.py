"""The search for dropped objects, beside the cycle collector."""

import gc
import random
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
