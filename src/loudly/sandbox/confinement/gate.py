"""Answers the system calls that the filter puts to the warden: forks, threads, signals, metadata, opens for
reading and large mappings."""

import ctypes
import errno
import os
import resource
import struct

from loudly.sandbox.confinement import metadata, own_proc, seccomp, usage
from loudly.sandbox.confinement.disk import Disk
from loudly.sandbox.confinement.syscalls import NUMBERS, call

MAX_THREADS = 128
# The snapshot, and a killed worker that has yet to be reaped.
SPARE_PROCESSES = 2

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_THREAD_BYTES = 2 << 20
_GO_ON = _WAKE_ON_SAME_CORE = 1
_NAMES = {number: name for name, number in NUMBERS.items()}


class Gate:
    def __init__(self, listener: int, max_processes: int, max_memory: int, disk: Disk) -> None:
        self._listener = listener
        self._max_memory = max_memory
        self._disk = disk
        self._processes = _Quota(max_processes + SPARE_PROCESSES, of_threads=False)
        self._threads = _Quota(MAX_THREADS, of_threads=True)
        try:
            call("ioctl", listener, _SET_FLAGS, _WAKE_ON_SAME_CORE)
        except OSError:  # Before Linux 6.6, answers merely take longer.
            return

    def answer(self) -> None:
        question = ctypes.create_string_buffer(80)
        try:
            call("ioctl", self._listener, _RECEIVE, question)
            ticket, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", question.raw)
            try:
                result = self._decide(ticket, _NAMES[number], pid, arguments)
                reply = (0, 0, _GO_ON) if result is None else (result, 0, 0)
            except OSError as error:
                reply = 0, -(error.errno or errno.EPERM), 0
            self._tell(_SEND, struct.pack("QqiI", ticket, *reply))
        except OSError as error:
            # The process that asked was killed or interrupted meanwhile.
            if error.errno not in (errno.ENOENT, errno.EINTR):
                raise

    def _tell(self, request: int, data: bytes) -> int:
        """A signal to the warden, as when a child ends, must not cost the asker its answer."""
        while True:
            try:
                return call("ioctl", self._listener, request, data)
            except InterruptedError:
                continue

    def _decide(self, ticket: int, name: str, pid: int, arguments: list[int]) -> int | None:
        """The call's result if the warden has carried it out, and None to let the kernel do so."""
        if name in seccomp.OPENS:
            return self._open(ticket, pid, *(arguments[:2] if name == "open" else arguments[1:3]))
        if name in seccomp.METADATA:
            metadata.change(name, pid, arguments, self._disk)
            return 0
        if name == "mmap":
            self._make_room(pid, size=arguments[1], flags=arguments[3])
        elif name in seccomp.SIGNALS:
            _check_target(ctypes.c_int(arguments[0]).value)
        elif name == "clone" and arguments[0] & seccomp.CLONE_THREAD:
            self._threads.take(pid)
        else:
            self._processes.take(pid)
        return None

    def _make_room(self, pid: int, size: int, flags: int) -> None:
        # `Thread.start` waits for ever for a thread that has a stack and no memory to begin with.
        if flags & seccomp.MAP_STACK and usage.held_by(pid) + _THREAD_BYTES > self._max_memory:
            raise OSError(errno.ENOMEM, "no room for a thread")
        is_reservation = flags & (seccomp.MAP_NORESERVE | seccomp.MAP_STACK)
        _raise_data_limit(pid, self._max_memory + (size if is_reservation else 0))

    def _open(self, ticket: int, pid: int, address: int, flags: int) -> int | None:
        if (opened := own_proc.open_for(pid, address)) is None:
            return None
        try:
            # This fails if the asker is gone, so a pid that was used again gives nothing away.
            request = struct.pack("QIIII", ticket, 0, opened, 0, flags & os.O_CLOEXEC)
            return self._tell(_ADD_DESCRIPTOR, request)
        finally:
            os.close(opened)


def _raise_data_limit(pid: int, allowed: int) -> None:
    """The kernel's limit gives a prompt MemoryError, but counts untouched memory too, so that is added to it.

    Touching it later is for the warden's gauge to see. The limit never falls: another thread's mapping may
    have been granted and not yet made.
    """
    try:
        soft, hard = resource.prlimit(pid, resource.RLIMIT_DATA)
        wanted = min(allowed + usage.unused_memory(pid), 2**62 if hard == resource.RLIM_INFINITY else hard)
        if wanted > soft:
            resource.prlimit(pid, resource.RLIMIT_DATA, (wanted, hard))
    except OSError:  # The limit stays as it is.
        return


def _check_target(target: int) -> None:
    """Before Landlock could scope signals. 0 is the asker's own group, and -N is group N."""
    if target == 0 or usage.group_of(target):
        return
    if target < -1 and -target in map(usage.group_of, usage.members()):
        return
    gone = target > 0 and not usage.status(target)
    raise OSError(errno.ESRCH if gone else errno.EPERM, "not one of the worker's processes")


class _Quota:
    """Caps processes or threads. Exits go unseen, so it counts afresh only when its grants have run out."""

    def __init__(self, cap: int, of_threads: bool) -> None:
        self._cap = cap
        self._of_threads = of_threads
        self._at_most = 0 if of_threads else 1
        self._granted: set[int] = set()

    def take(self, asker: int) -> None:
        self._granted.discard(asker)
        if self._at_most >= self._cap:
            self._at_most = self._count()
        if self._at_most >= self._cap:
            raise OSError(errno.EAGAIN, "the cap is reached")
        self._at_most += 1
        self._granted.add(asker)

    def _count(self) -> int:
        # One that was told yes and has not been seen asleep since may have a child on the way.
        self._granted = {pid for pid in self._granted if usage.status(pid)[:1] in ([b"R"], [b"D"])}
        members = usage.members()
        if self._of_threads:
            return len(self._granted) + sum(len(usage.threads(pid)[1:]) for pid in members)
        return len(self._granted) + len(members)
