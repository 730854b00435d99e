# ruff: noqa: PTH116, PTH123
"""A fork keeps no threads. This finds those that a snapshot will lack, and what can be done about them."""

import _thread
import gc
import os
import sys
import time

from loudly.sandbox.confinement.usage import names_in

_TASKS = "/proc/self/task"
# Nothing waits for these: the allocator that pandas loads with pyarrow has one to tidy up.
_DISPENSABLE = (b"jemalloc_bg_thd",)
# Without /proc, to have imported one of these is all that can be seen.
_POOLED_LIBRARIES = ("duckdb", "polars")
_EXIT_SECONDS = 0.2


class ThreadCensus:
    """The threads of the worker, taken before each fork."""

    def __init__(self) -> None:
        # By thread id: whether a library may wait for it.
        self._native: dict[str, bool] = {}

    def fork_would_hang(self) -> bool:
        """Whether a library in a fork of this process would wait for ever for its threads."""
        try:
            # The folder has two links, and one for each thread.
            if os.stat(_TASKS).st_nlink == 3:
                return False
        except OSError:
            return any(name in sys.modules for name in _POOLED_LIBRARIES)
        threading = sys.modules.get("threading")
        threads = threading.enumerate() if threading else []
        targets = (getattr(thread, "_target", None) for thread in threads)
        if any(getattr(target, "__module__", None) == "multiprocessing.pool" for target in targets):
            return True
        # A native thread that has called into Python is listed too.
        pythons = {str(thread.native_id) for thread in threads if type(thread).__name__ != "_DummyThread"}
        others = set(names_in(_TASKS)) - pythons - {str(os.getpid())}
        deadline = time.monotonic() + _EXIT_SECONDS
        self._native = {
            thread: self._native[thread] if thread in self._native else _is_needed(thread, deadline)
            for thread in others
        }
        return any(self._native.values())


def _is_needed(thread: str, deadline: float) -> bool:
    """A thread that was just joined is listed for a moment more, so one that is running gets time to go."""
    while True:
        try:
            with open(f"{_TASKS}/{thread}/stat", "rb") as file:
                name, _, rest = file.read().partition(b"(")[2].rpartition(b") ")
        except (FileNotFoundError, ProcessLookupError):
            return False
        except OSError:
            return os.path.exists(f"{_TASKS}/{thread}")  # noqa: PTH110
        if name in _DISPENSABLE:
            return False
        if rest.startswith(b"S") or time.monotonic() > deadline:
            return True
        time.sleep(0.001)


def revive_executors() -> None:
    """In a fork: makes each ThreadPoolExecutor, a library's too, start new threads for its next job."""
    if not (module := sys.modules.get("concurrent.futures.thread")):
        return
    for pool in gc.get_objects():
        if issubclass(type(pool), module.ThreadPoolExecutor) and getattr(pool, "_threads", None):
            pool._threads.clear()
            pool._work_queue = module.queue.SimpleQueue()
            pool._idle_semaphore = module.threading.Semaphore(0)
            pool._shutdown_lock = _thread.allocate_lock()
