"""Lets a process read what /proc says about itself.

A Landlock rule names one process's folder, and the worker is another process after each undone step. So the
warden opens these few files for whoever asks. Any other path goes on to Landlock, so a thread that swaps the
path meanwhile gains nothing.
"""

import os

from loudly.sandbox.confinement import usage
from loudly.sandbox.confinement.syscalls import peek

# No link (`root`, `fd`, `exe`), no memory, environment or command line, and no mounts or network.
_FILES = (b"comm", b"limits", b"maps", b"smaps", b"smaps_rollup", b"stat", b"statm", b"status")
# These would describe the host. Libraries take an empty one for "no container", and fail on a refusal.
_EMPTY = (b"cgroup",)
_LONGEST_PATH = 64


def open_for(thread: int, address: int) -> int | None:
    """Opens the path at `address` in the thread's memory, if it is one of its own process's files."""
    try:
        path = peek(thread, address, _LONGEST_PATH).partition(b"\0")[0]
        if not path.startswith(b"/proc/"):
            return None
        target = _target(thread, path.split(b"/")[2:])
        return os.open(target, os.O_RDONLY) if target else None
    except OSError:
        return None


def _target(thread: int, parts: list[bytes]) -> bytes | None:
    pid = b"%d" % usage.process_of(thread)
    who, *rest = parts
    if who == b"thread-self":
        rest = [b"task", b"%d" % thread, *rest]
    elif who not in (b"self", pid):
        return None
    match rest:
        case [name] if name in _EMPTY:
            return os.devnull.encode()
        case [name] if name in _FILES or name == b"task":
            pass
        case [b"task", number, name] if number.isdigit() and name in _FILES:
            pass
        case _:
            return None
    return b"/".join([b"/proc", pid, *rest])
