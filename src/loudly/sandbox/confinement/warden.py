# ruff: noqa: PTH101, PTH104, PTH106, PTH108, PTH112
"""The worker's parent. It stays outside the confinement, holds the caps and cleans up after the host."""

from __future__ import annotations

# The worker's start waits for this module, and `signal` would bring in `enum` and `collections`.
import _signal as signal  # type: ignore[import-not-found]
import _socket
import _thread
import fcntl
import os
import select
import sys
import time

from loudly.sandbox.confinement import usage
from loudly.sandbox.confinement.disk import Disk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MB = 2**20
_TICK = 0.05
# How long the host gets to end the step, once it has heard an alarm.
_PATIENCE = 0.5
# Past a cap, so much more raises no new alarm: a step needs some room to clean up.
_LEEWAY = {"disk": _MB, "memory": 16 * _MB}
_UNSENT_BYTES = 0x5411


class Warden:
    def __init__(self, plan: dict[str, Any], lifeline: int, disk: Disk) -> None:
        self._plan = plan
        self._lifeline = lifeline
        self._disk = disk
        self._alarm_lock = _thread.allocate_lock()
        self._must_end = False
        # Released when the host asks for the disk to be measured now.
        self._asked = _thread.allocate_lock()
        self._asked.acquire()

    def serve(self, host: int, handover: _socket.socket) -> None:
        try:
            self._close_all_but(self._lifeline, handover.fileno())
            self._watch(host, handover)
        finally:
            self._kill_all()
            _remove(self._disk.folders[0])

    def _close_all_but(self, *kept: int) -> None:
        """The host must see the worker's channels close when the worker's processes are gone."""
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in {0, 1, 2} - set(kept):
            os.dup2(null, descriptor)
        for name in usage.names_in("/proc/self/fd") or usage.names_in("/dev/fd"):
            if int(name) > 2 and int(name) not in kept:
                os.closerange(int(name), int(name) + 1)

    def _watch(self, host: int, handover: _socket.socket) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_must_end", True))
        exits, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poller = select.poll()
        poller.register(exits, select.POLLIN)
        poller.register(self._lifeline, select.POLLIN)
        if self._plan["confined"]:
            from loudly.sandbox.confinement.gate import Gate
        for _, _, data in handover.recvmsg(1, _socket.CMSG_LEN(4))[1]:
            listener = int.from_bytes(data, sys.byteorder)
            memory = int(self._plan["max_memory_mb"] * _MB)
            gate = Gate(listener, self._plan["max_processes"], memory, self._disk)
            poller.register(listener, select.POLLIN)
        self._start_gauges()
        # A warden that was forked from a template is not the host's child.
        host_started = usage.started_at(host) or b"gone"
        # A fork of the host may keep the lifeline open after the host itself has died.
        while (os.getppid() == host or usage.started_at(host) == host_started) and not self._must_end:
            for descriptor, event in poller.poll(_TICK * 1000):
                if descriptor == self._lifeline:
                    if _at_end(descriptor):
                        return
                    if self._asked.locked():
                        self._asked.release()
                elif descriptor == exits:
                    os.read(exits, 4096)
                elif event & select.POLLIN:
                    gate.answer()
                elif event & select.POLLHUP:
                    poller.unregister(descriptor)
            _reap()

    def _start_gauges(self) -> None:
        """Each has a thread, so that walking a large workspace delays neither forks nor the other."""
        memory = int(self._plan["max_memory_mb"] * _MB)
        disk = int(self._plan["max_disk_mb"] * _MB)
        _thread.start_new_thread(self._enforce, ("memory", memory, lambda pids: usage.memory(pids, memory)))
        _thread.start_new_thread(self._enforce, ("disk", disk, self._disk.growth))

    def _enforce(self, name: str, cap: int, measure: Callable[[list[int]], int]) -> None:
        """Raise an alarm when use passes the cap, and again only if it grows further."""
        allowed, ticks, cost, measured = cap, 0, 0.0, 0.0
        try:
            while True:
                asked = self._pause(name, max(_TICK, 2 * cost))
                pids = usage.members()
                ticks_before, ticks = ticks, usage.cpu_ticks(pids)
                started = time.monotonic()
                if not asked and ticks == ticks_before and started < measured + 100 * cost:
                    continue
                used = measure(pids)
                measured = time.monotonic()
                cost = measured - started
                if used > allowed:
                    used = allowed = self._alarm(name, allowed, measure)
                    allowed += _LEEWAY[name]
                allowed = cap if used <= cap else min(allowed, used + _LEEWAY[name])
                if asked:
                    os.write(self._lifeline, b"measured\n")
        except BaseException:
            # Fail closed: no worker runs on with a cap that nobody holds.
            self._must_end = True
            raise

    def _pause(self, name: str, seconds: float) -> bool:
        """Returns whether the host is waiting for this measurement."""
        if name == "disk":
            return self._asked.acquire(timeout=seconds)
        time.sleep(seconds)
        return False

    def _alarm(self, name: str, allowed: int, measure: Callable[[list[int]], int]) -> int:
        """Returns the use after the host has dealt with it, so that one excess makes one alarm."""
        with self._alarm_lock:
            _signal_all(signal.SIGSTOP)
            # Measured again at rest: a fork or an exit in mid-count makes shared pages count twice.
            used = measure(usage.members())
            _signal_all(signal.SIGCONT)
            if used <= allowed:
                return used
            living = _living()
            os.write(self._lifeline, f"{name}\n".encode())
            time.sleep(_TICK / 5)
            # Between steps and during a tool call the host is not listening. Nothing may grow meanwhile.
            if self._unheard():
                while self._unheard():
                    _signal_all(signal.SIGSTOP)
                    time.sleep(_TICK)
                _signal_all(signal.SIGCONT)
            deadline = time.monotonic() + _PATIENCE
            while time.monotonic() < deadline and living <= _living():
                time.sleep(0.002)
            return measure(usage.members())

    def _unheard(self) -> bool:
        try:
            return any(fcntl.ioctl(self._lifeline, _UNSENT_BYTES, bytes(4)))
        except OSError:  # Only Linux tells.
            return False

    def _kill_all(self) -> None:
        _signal_all(signal.SIGKILL)
        me = [str(os.getpid()).encode()]
        while _reap():
            time.sleep(0.001)
            _signal_all(signal.SIGKILL)
            if not self._plan["confined"]:
                # These can leave the session, but each becomes a child here when its parent dies.
                for pid in usage.processes():
                    if usage.status(pid)[1:2] == me:
                        _signal(pid, signal.SIGKILL)


def _signal_all(number: int) -> None:
    for pid in usage.processes() or _processes_by_ps():
        if group := usage.group_of(pid):
            # The group takes in a child that was forked since the list was made.
            _signal(pid if group == os.getpid() else -group, number)
            _signal(pid, number)


def _processes_by_ps() -> list[int]:
    with os.popen("/bin/ps -A -o pid=") as listing:
        return [int(pid) for pid in listing]


def _signal(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return


def _reap() -> bool:
    """Returns whether any child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _living() -> set[int]:
    return {pid for pid in usage.members() if usage.status(pid)[:1] not in ([], [b"Z"])}


def _at_end(lifeline: int) -> bool:
    try:
        return not os.read(lifeline, 4096)
    except ConnectionError:
        return True


def _remove(scratch: str) -> None:
    """Moves each inner folder to the top before emptying it, so that no depth or mode is in the way."""
    waiting = [scratch] if os.path.isdir(scratch) else []
    for folder in waiting:
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                waiting.append(f"{scratch}/{os.urandom(12).hex()}")
                os.rename(entry, waiting[-1])
            else:
                os.unlink(entry)
    for folder in reversed(waiting):
        os.rmdir(folder)
