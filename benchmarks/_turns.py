"""Measures a small cost on top of a large one, on a machine whose speed drifts.

Each arm has a process of its own, and they take short turns. An arm is set beside the bare one in the same
turn, when the machine was about as fast.
"""

import gc
import os
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import median

# In a child: the function that takes its turn.
_measure = None


def take_turns(prepare, arms, turns):
    """`prepare(arm)` runs in the arm's process, and gives a function that measures once.

    Returns for each turn what that function gave, by arm.
    """
    with ExitStack() as stack:
        processes = {}
        for arm in arms:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            processes[arm] = stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            processes[arm].submit(_start, prepare, arm, folder).result()
        # A new order each turn, so that no arm always follows the same one.
        orders = (random.Random(turn).sample(list(arms), len(arms)) for turn in range(turns))
        return [{arm: processes[arm].submit(_take_turn).result() for arm in order} for order in orders]


def added(turns, arm, figure):
    """What the arm adds to the bare one, in the median turn."""
    return median(turn[arm][figure] - turn["bare"][figure] for turn in turns)


def _start(prepare, arm, folder):
    global _measure
    os.chdir(folder)
    if hasattr(os, "sched_setaffinity"):
        # All on one core, since two cores of a virtual machine need not be equally fast.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    os.environ.update(
        LOUDLY_DIR=folder,
        HF_HUB_DISABLE_TELEMETRY="1",
        LANGSMITH_TRACING="false",
        PYDANTIC_AI_NO_VERSION_CHECK="1",
    )
    _measure = prepare(arm)
    # Or a full collection would walk all that was imported, in whichever turn it fell.
    gc.collect()
    gc.freeze()


def _take_turn():
    return _measure()
