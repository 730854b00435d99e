"""Work shared among processes, with its results in order.

The standard pools do not serve: one hangs when a worker dies, and the other cannot be stopped mid-task.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

# Most commands start no worker, so `multiprocessing` is imported only when one does.
if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_WEIGHT = 2**20
# How many batches a worker may be ahead of the one that is awaited, so that results do not pile up.
_AHEAD = 8
_GRACE_SECONDS = 0.5


def cores() -> int:
    """How many workers are of use."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Windows cannot wait for many more.
    return min(available or 1, 60)


def ordered_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    weights: Sequence[int],
    lost: Callable[[Item], Result],
) -> Iterator[Result]:
    """`lost` gives the result for an item whose worker died. What `function` raises is raised here."""
    from multiprocessing.connection import wait

    batches = _batches(items, weights)
    size = min(cores(), len(batches))
    workers: dict[Connection, Any] = {}
    busy: dict[Connection, int] = {}
    ready: dict[int, list[Result] | Exception] = {}
    sent = 0
    try:
        for awaited in range(len(batches)):
            while awaited not in ready:
                while len(busy) < size and sent < min(len(batches), awaited + _AHEAD * size):
                    pipe = next((idle for idle in workers if idle not in busy), None)
                    pipe = pipe or _start(function, workers)
                    # A dead worker shows when its answer is awaited.
                    with suppress(OSError):
                        pipe.send(batches[sent])
                    busy[pipe], sent = sent, sent + 1
                answered = wait(list(busy))
                for pipe in [pipe for pipe in busy if pipe in answered]:
                    number = busy.pop(pipe)
                    try:
                        ready[number] = pipe.recv()
                    except (EOFError, OSError):
                        ready[number] = [lost(item) for item in batches[number]]
                        _stop(pipe, workers.pop(pipe))
            results = ready.pop(awaited)
            if isinstance(results, Exception):
                raise results
            yield from results
    finally:
        for pipe, process in workers.items():
            _stop(pipe, process)


def _batches(items: Sequence[Item], weights: Sequence[int]) -> list[list[Item]]:
    batches: list[list[Item]] = []
    load = _BATCH_WEIGHT
    for item, weight in zip(items, weights, strict=True):
        if load + weight >= _BATCH_WEIGHT:
            batches.append([])
            load = 0
        batches[-1].append(item)
        load += weight
    return batches


def _start(function: Callable[[Any], Any], workers: dict[Connection, Any]) -> Connection:
    import multiprocessing

    # Forking saves each worker its imports, but is safe only on Linux and without threads.
    forks = sys.platform == "linux" and threading.active_count() == 1
    context: Any = multiprocessing.get_context("fork" if forks else "spawn")
    ours, theirs = context.Pipe()
    inherited = [ours, *workers] if forks else []
    process = context.Process(target=_serve, args=(function, theirs, inherited), daemon=True)
    with _ctrl_c_deferred():
        process.start()
        workers[ours] = process
    theirs.close()
    return cast("Connection", ours)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A new worker inherits this. Else it would print a traceback, since it does not yet ignore Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop(pipe: Connection, process: Any) -> None:
    process.terminate()
    process.join(_GRACE_SECONDS)
    process.kill()
    process.join()
    # Now, since Ctrl-C would be lost in a finalizer.
    process.close()
    pipe.close()


def _serve(function: Callable[[Any], Any], pipe: Connection, inherited: list[Connection]) -> None:
    # Ctrl-C is for the parent, which then ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Unwinding lets a worker remove a file that it has half written.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # With these closed, the pipe breaks when the parent dies, and the worker ends too.
    for other in inherited:
        other.close()
    with suppress(EOFError, OSError):
        while True:
            batch = pipe.recv()
            try:
                pipe.send([function(item) for item in batch])
            except Exception as error:
                pipe.send(error)
