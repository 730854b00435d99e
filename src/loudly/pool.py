"""Work shared among processes, with its results in order.

The standard pools do not serve: one hangs when a worker dies, and the other cannot be stopped mid-task.
Both run the user's script anew in each worker, where they cannot fork.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

# Most commands start no worker, so `multiprocessing` is imported only when one does.
if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_WEIGHT = 2**20
# How many batches a worker may be ahead of the one that is awaited, so that results do not pile up.
_AHEAD = 8
_GRACE_SECONDS = 0.5
_WORKER = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from loudly.pool import _serve_parent
_serve_parent()
"""


def cores() -> int:
    """How many workers are of use."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Windows cannot wait for many more.
    return min(available or 1, 60)


def ordered_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    lost: Callable[[Item], Result],
    weights: Sequence[int] | None = None,
    *,
    may_fork: bool = True,
) -> Generator[Result, None, None]:
    """`function` of each item. What it raises is raised here.

    `lost` gives the result for an item whose worker died, or could not start. With `weights`, in bytes,
    light items travel together. A library call, which knows nothing of its process, sets `may_fork=False`.
    """
    from multiprocessing.connection import wait

    batches = _batches(items, weights) if weights else [[item] for item in items]
    size = min(cores(), len(batches))
    workers: dict[Connection, Callable[[], None]] = {}
    busy: dict[Connection, int] = {}
    ready: dict[int, list[Result] | Exception] = {}
    sent = 0
    try:
        for awaited in range(len(batches)):
            while awaited not in ready:
                while len(busy) < size and sent < min(len(batches), awaited + _AHEAD * size):
                    pipe = next((idle for idle in workers if idle not in busy), None)
                    try:
                        pipe = pipe or _start(function, workers, may_fork)
                    except OSError:
                        ready[sent], sent = [lost(item) for item in batches[sent]], sent + 1
                        continue
                    # A dead worker shows when its answer is awaited.
                    with suppress(OSError):
                        pipe.send(batches[sent])
                    busy[pipe], sent = sent, sent + 1
                answered = wait(list(busy)) if busy else []
                for pipe in [pipe for pipe in busy if pipe in answered]:
                    number = busy.pop(pipe)
                    try:
                        ready[number] = pipe.recv()
                    except (EOFError, OSError):
                        ready[number] = [lost(item) for item in batches[number]]
                        workers.pop(pipe)()
            results = ready.pop(awaited)
            if isinstance(results, Exception):
                raise results
            yield from results
    finally:
        for stop in workers.values():
            stop()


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


def _start(
    function: Callable[[Any], Any], workers: dict[Connection, Callable[[], None]], may_fork: bool
) -> Connection:
    """Adds a worker to `workers`: its pipe, and what stops it."""
    from multiprocessing import Pipe

    ours, theirs = Pipe()
    # Forking saves each worker its imports, but is safe only on Linux and without threads.
    forks = may_fork and sys.platform == "linux" and threading.active_count() == 1
    with theirs, _ctrl_c_deferred():
        workers[ours] = _fork(function, ours, theirs, list(workers)) if forks else _spawn(ours, theirs)
    if not forks:
        with suppress(OSError):
            ours.send(function)
    return ours


def _fork(
    function: Callable[[Any], Any], ours: Connection, theirs: Connection, others: list[Connection]
) -> Callable[[], None]:
    from multiprocessing import get_context

    process = get_context("fork").Process(
        target=_serve, args=(function, theirs, [ours, *others]), daemon=True
    )
    process.start()

    def stop() -> None:
        process.terminate()
        process.join(_GRACE_SECONDS)
        process.kill()
        process.join()
        # Now, since Ctrl-C would be lost in a finalizer.
        process.close()
        ours.close()

    return stop


def _spawn(ours: Connection, theirs: Connection) -> Callable[[], None]:
    from multiprocessing.reduction import ForkingPickler
    from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

    # On Windows a pipe travels as a pickle. Elsewhere it is inherited, and only its number travels.
    inherited = [] if sys.platform == "win32" else [theirs.fileno()]
    process = Popen([sys.executable, "-P", "-c", _WORKER], stdin=PIPE, stdout=DEVNULL, pass_fds=inherited)
    assert process.stdin
    with suppress(OSError), process.stdin as stdin:
        stdin.write(pickle.dumps(sys.path) + ForkingPickler.dumps(inherited[0] if inherited else theirs))

    def stop() -> None:
        process.terminate()
        with suppress(TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        process.kill()
        process.wait()
        ours.close()

    return stop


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


def _serve_parent() -> None:
    """Where a spawned worker starts."""
    from multiprocessing.connection import Connection

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sent = pickle.load(sys.stdin.buffer)
    pipe = Connection(sent) if isinstance(sent, int) else sent
    with suppress(EOFError, OSError):
        _serve(pipe.recv(), pipe, [])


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
