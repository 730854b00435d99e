# ruff: noqa: PTH115
"""What this machine offers. Asking changes nothing in the process that asks."""

import os
import sys


class Unavailable(Exception):
    """Code cannot be confined here. The message says why."""


class Offer:
    """`why` is empty where confinement is available. `landlock_abi` is 0 without Landlock."""

    # Not a dataclass: importing that module takes about as long as starting Python.
    def __init__(self, why: str = "", landlock_abi: int = 0) -> None:
        self.available = not why
        self.why = why
        self.landlock_abi = landlock_abi


def probe() -> Offer:
    """Ask the kernel for the features that confinement needs. Works on any OS."""
    system: str = sys.platform
    if system != "linux":
        return Offer(f"confinement needs Linux, and this is {system}")
    try:
        from loudly.sandbox.confinement import landlock, seccomp, syscalls
    except ImportError as error:
        return Offer(f"this Python cannot call the kernel ({error})")
    if not syscalls.NUMBERS or sys.maxsize < 2**32:
        return Offer(f"confinement needs a 64-bit Python on x86-64 or ARM64 (this is {syscalls.MACHINE})")
    try:
        abi = landlock.abi()
    except OSError as error:
        return Offer(
            f"the kernel offers no Landlock ({error.strerror}). It needs Linux 5.13 or later with "
            "`landlock` in the `lsm=` boot option, and a container runtime that lets it through"
        )
    if not seccomp.can_notify():
        return Offer("the kernel offers no seccomp filters with user notification", abi)
    if not _proc_is_ours():
        return Offer("/proc is missing or shows another PID namespace, so the caps cannot be measured", abi)
    return Offer(landlock_abi=abi)


def _proc_is_ours() -> bool:
    try:
        return os.readlink("/proc/self") == str(os.getpid())
    except OSError:
        return False
