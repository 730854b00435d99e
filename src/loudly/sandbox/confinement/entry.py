"""Splits a fresh process into the warden and the confined worker."""

from __future__ import annotations

import os
import sys

from loudly.sandbox.confinement.offer import Unavailable, probe

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from typing import Any

_MB = 2**20
_MAX_OPEN_FILES = 1024
_SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 36, 38


def enter(plan: dict[str, Any], lifeline: int) -> None:
    """Fork. The parent becomes the warden and never returns. The child returns confined.

    Call it first, while the process has one thread. It raises Unavailable rather than return unconfined.
    The child and its descendants may form process groups, but cannot leave the warden's session.

    `plan` is what `launch.plan` makes. `lifeline` is a stream socket to the host. The warden writes `disk`
    or `memory` to it when a cap is passed. A byte from the host has it measure the disk at once, and then
    write `measured`. When the lifeline closes or the host dies, the warden kills every descendant and
    removes the scratch folder.
    """
    offer = probe()
    if plan["confined"] and not offer.available:
        raise Unavailable(offer.why)
    writable = [os.path.realpath(folder) for folder in (plan["scratch"], plan["workspace"]) if folder]
    try:
        handover = _fork_warden(plan, writable, lifeline)
        try:
            _set_rlimits(plan)
            if plan["confined"]:
                _confine(offer.landlock_abi, plan["readable"], writable, handover)
        finally:
            handover.close()
    except OSError as error:
        raise Unavailable(f"the kernel refused a step of the set-up: {error}") from error


def _fork_warden(plan: dict[str, Any], writable: list[str], lifeline: int) -> _socket.socket:
    """Returns, in the child alone, a socket to the warden."""
    import _socket

    from loudly.sandbox.confinement.disk import Disk

    # The session is how the warden knows its own. It also leaves Ctrl-C to the host.
    if os.getsid(0) != os.getpid():
        os.setsid()
    _adopt_orphans()
    disk = Disk(writable)
    wardens_end, workers_end = _socket.socketpair()
    worker = os.fork()
    if worker == 0:
        os.setpgid(0, 0)
        os.close(lifeline)
        wardens_end.close()
        return workers_end
    try:
        from loudly.sandbox.confinement.warden import Warden

        workers_end.close()
        Warden(plan, lifeline, disk).serve(plan["host"], wardens_end)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def _adopt_orphans() -> None:
    try:
        from loudly.sandbox.confinement import syscalls
    except ImportError:  # A Python without ctypes, which only the unconfined opt-in gets this far with.
        return
    if sys.platform == "linux" and syscalls.NUMBERS:
        syscalls.call("prctl", _SET_CHILD_SUBREAPER, 1)


def _set_rlimits(plan: dict[str, Any]) -> None:
    import resource

    from loudly.sandbox.confinement.usage import unused_memory

    for limit, cap in (
        (resource.RLIMIT_DATA, int(plan["max_memory_mb"] * _MB) + unused_memory(os.getpid())),
        (resource.RLIMIT_FSIZE, int(plan["max_file_mb"] * _MB)),
        (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(limit)[1]
        lowest = cap if hard == resource.RLIM_INFINITY else min(cap, hard)
        # The gate raises this one by what is only reserved. The filter keeps the worker from doing so.
        is_movable = limit == resource.RLIMIT_DATA and plan["confined"]
        try:
            resource.setrlimit(limit, (lowest, hard if is_movable else lowest))
        except (OSError, ValueError) as error:
            if plan["confined"]:
                raise Unavailable(f"a resource limit could not be set: {error}") from error


def _confine(abi: int, readable: list[str], writable: list[str], warden: _socket.socket) -> None:
    import _socket
    import struct

    from loudly.sandbox.confinement import landlock, seccomp, selfcheck, syscalls, usage

    # Each guard below binds only the calling thread and those that it starts.
    if len(usage.threads(os.getpid())) > 1:
        raise Unavailable("a thread was started before the confinement, and would escape it")
    # This also keeps root from regaining its capabilities by running a program.
    syscalls.call("prctl", _SET_NO_NEW_PRIVILEGES, 1)
    syscalls.call("capset", selfcheck.CAPABILITY_HEADER, bytes(24))
    landlock.restrict(abi, readable, writable)
    listener = seccomp.install(abi, warden_group=os.getsid(0))
    try:
        warden.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    finally:
        os.close(listener)
    selfcheck.verify(writable)
