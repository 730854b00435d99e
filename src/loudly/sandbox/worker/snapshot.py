"""A forked copy of the worker that sleeps through a step, and takes over if the step must be undone.

The worker itself runs the step, so threads and child processes last from step to step. The snapshot has
neither, and it undoes no file write or tool call. Where a library cannot do without its threads, it restarts
Python. It is the snapshot that ends the worker, from inside the confinement, so the host never has to believe
a process id.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import gc
import os
import resource
import select
import sys

from loudly.sandbox import wire
from loudly.sandbox.confinement.usage import SNAPSHOT_MARK
from loudly.sandbox.worker.lost_threads import ThreadCensus, revive_executors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# How long a worker gets to write down its stack before it is killed.
_STACK_SECONDS = 0.02
# A child of the worker may hold its pipe open, so the snapshot also asks who its parent is.
_WATCH_SECONDS = 0.1
_STACK_BYTES = 1 << 14
_MAX_NAMES, _NAME_LENGTH = 40, 60


class Snapshots:
    """`variables` gives those of the generated code. After a restart, `main.resume` gets `settings`."""

    def __init__(
        self, channel: int, control: int, variables: "Callable[[], dict[str, Any]]", settings: object
    ) -> None:
        self._channel, self._control = channel, control
        self._variables, self._settings = variables, settings
        self._census = ThreadCensus()
        self._pid: int | None = None
        self._stack: int | None = None

    @property
    def exists(self) -> bool:
        return self._pid is not None

    def renew(self) -> bool:
        """Replaces the snapshot. Returns False at once, and True in the snapshot if it ever takes over."""
        self._discard()
        worker, threads = os.getpid(), _thread._count()
        must_restart = self._census.fork_would_hang()
        # A fork reseeds `random`.
        random = sys.modules.get("random")
        state = random.getstate() if random and hasattr(random, "getstate") else None
        try:
            stack, self._stack = os.pipe()
        except OSError:
            return False
        try:
            self._pid = os.fork()
        except OSError:
            os.close(stack)
            return False
        if self._pid:
            os.close(stack)
            # These handlers are C, so they work while the interpreter is stuck in one long operation.
            faulthandler.enable(self._stack, all_threads=False)
            faulthandler.register(_signal.SIGXCPU, self._stack, all_threads=False, chain=True)
            return False
        try:
            mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, [SNAPSHOT_MARK])
            # A collection here would run finalizers a second time, and remove the worker's temporary files.
            collecting = gc.isenabled()
            gc.disable()
            dump = self._stand_by(worker, stack)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
            if must_restart:
                self._restart(dump)
            if threads:
                revive_executors()
            self._announce(dump, lost_threads=threads > 0)
            if collecting:
                gc.enable()
            if random and state:
                random.setstate(state)
        except BaseException:
            os._exit(1)
        return True

    def _discard(self) -> None:
        pid, stack, self._pid, self._stack = self._pid, self._stack, None, None
        faulthandler.disable()
        faulthandler.unregister(_signal.SIGXCPU)
        try:
            if pid:
                os.kill(pid, _signal.SIGKILL)
                os.waitpid(pid, 0)
        except OSError:
            pass  # Generated code has ended or reaped it.
        if stack is not None:
            os.close(stack)

    def _stand_by(self, worker: int, stack: int) -> str:
        """Returns once the worker has ended, with the stack that faulthandler wrote for it."""
        self._discard()
        _let_go_of_pipes()
        dump = b""
        watched = [self._control, stack]
        while os.getppid() == worker:
            ready = select.select(watched, [], [], _WATCH_SECONDS if stack in watched else 0.001)[0]
            if self._control in ready:
                _signal_to(worker, _signal.SIGXCPU)
                _wait_for_end(worker, _STACK_SECONDS)
                break
            if ready:
                data = os.read(stack, _STACK_BYTES)
                dump = (dump + data)[:_STACK_BYTES]
                if not data:
                    watched.remove(stack)
        else:
            wire.write_all(self._control, wire.for_host("died"))
        if os.getppid() == worker:
            _signal_to(worker, _signal.SIGKILL)
        if not os.read(self._control, 1) or not _wait_for_end(worker, 10):
            os._exit(0)
        _end_children()
        dump += _read_waiting(stack)
        os.close(stack)
        while _read_waiting(self._channel):
            pass
        return dump[:_STACK_BYTES].decode(errors="replace")

    def _announce(self, dump: str, **losses: object) -> None:
        wire.write_all(self._control, wire.for_host("took-over", stack=dump, held_mb=_held_mb(), **losses))

    def _restart(self, dump: str) -> None:
        from loudly.sandbox.worker import restart

        kept, gone = restart.sort_variables(self._variables())
        names = [name[:_NAME_LENGTH] for name in gone[:_MAX_NAMES]]
        self._announce(dump, lost_threads=True, restarted=True, gone=names, gone_count=len(gone))
        restart.restart(self._settings, kept, (self._channel, self._control))


def _end_children() -> None:
    """The worker's children share a group with the snapshot, so this takes a signal that it can ignore.

    Programs rarely handle this one. A child that does lives on under the caps, until the warden ends it.
    """
    before = _signal.signal(_signal.SIGVTALRM, _signal.SIG_IGN)
    _signal_to(0, _signal.SIGVTALRM)
    _signal.signal(_signal.SIGVTALRM, before or _signal.SIG_DFL)


def _held_mb() -> int:
    """A fork starts its peak afresh, so in a snapshot the peak is what it holds."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _signal_to(target: int, number: int) -> None:
    try:
        os.kill(target, number)
    except OSError:
        return


def _wait_for_end(parent: int, seconds: float) -> bool:
    for _ in range(int(seconds * 1000)):
        if os.getppid() != parent:
            return True
        select.select([], [], [], 0.001)
    return False


def _read_waiting(descriptor: int) -> bytes:
    return os.read(descriptor, wire.CHUNK) if select.select([descriptor], [], [], 0)[0] else b""


def _let_go_of_pipes() -> None:
    """A child that an earlier step started would never see the end of its input while a copy is open here."""
    if "subprocess" not in sys.modules:
        return
    import fcntl
    import stat

    for descriptor in range(3, 256):
        try:
            is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
            if is_pipe and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                nowhere = os.open(os.devnull, os.O_WRONLY)
                os.dup2(nowhere, descriptor, inheritable=False)
                os.close(nowhere)
        except OSError:
            continue
