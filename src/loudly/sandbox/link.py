"""The host's hold on one worker: its process, its sockets and its output. Nothing here waits unbounded."""

import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from time import monotonic
from typing import Literal

from loudly.sandbox import launch, wire
from loudly.sandbox.errors import SandboxUnavailable
from loudly.sandbox.files import Files
from loudly.sandbox.messages import Died, Message, Started, TookOver, Unavailable, read_message
from loudly.sandbox.policy import Policy
from loudly.sandbox.prints import Prints

Cause = Literal["time", "abort", "disk", "memory", "crash", "lost"]

_START_SECONDS = 60
_TAKE_OVER_SECONDS = 5
_CLOSE_SECONDS = 10
# A step that changed the free space by less is not worth a walk of the workspace.
_NOTABLE_BYTES = 1 << 18
_MEASURE_SECONDS = 2
# More than a pipe or a socket holds. It bounds a drain while a stray process keeps writing.
_DRAIN_CHUNKS = 64


class Interrupted(Exception):
    """The step cannot go on. After "lost", neither can the worker or its snapshot."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause)
        self.cause = cause


class Link:
    def __init__(self, policy: Policy) -> None:
        self._prints = Prints(policy.max_output)
        self.has_snapshot = False
        self.owner = os.getpid()
        self._frames, self._control_frames = wire.Frames(), wire.Frames(1 << 17)
        self._unsent: deque[memoryview] = deque()
        resources = ExitStack()
        self.close = weakref.finalize(self, _release, resources, self.owner)
        try:
            self._spawn(policy, resources)
            self._await_start()
        except BaseException:
            self.close()
            raise

    def _spawn(self, policy: Policy, resources: ExitStack) -> None:
        try:
            scratch = os.path.realpath(tempfile.mkdtemp(prefix="loudly-sandbox-"))
        except OSError as error:
            why = f"its scratch folder could not be made ({error}). Set TMPDIR to a writable folder."
            raise SandboxUnavailable(why) from error
        resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        plan = launch.plan(policy, scratch)
        self.files = Files(scratch, plan["workspace"])
        self._folders = [folder for folder in (scratch, plan["workspace"]) if folder]
        if plan["workspace"]:
            Path(plan["workspace"]).mkdir(parents=True, exist_ok=True)
        with ExitStack() as handed_over:
            pairs = [socket.socketpair() for _ in range(3)]
            self._channel, self._control, self._lifeline = (resources.enter_context(a) for a, _ in pairs)
            theirs = [handed_over.enter_context(b) for _, b in pairs]
            for end in theirs:
                end.setblocking(True)  # Whatever socket.setdefaulttimeout() says.
            self._woken, self._waker = map(resources.enter_context, socket.socketpair())
            self._output, printed = os.pipe()
            resources.callback(os.close, self._output)
            handed_over.callback(os.close, printed)
            warden = launch.start(policy, scratch, printed, [end.fileno() for end in theirs])
        resources.callback(_dismiss, warden, self._lifeline, self._control, self._channel)
        os.set_blocking(self._output, False)
        self._poll = select.poll()
        self._poll.register(self._output, select.POLLIN)
        for end in (self._channel, self._control, self._lifeline, self._woken, self._waker):
            end.setblocking(False)
            self._poll.register(end, select.POLLIN)
        path = launch.import_path(plan["readable"])
        self.send(plan, list(policy.imports), path, (sys.prefix, sys.exec_prefix))

    def _await_start(self) -> None:
        try:
            message = read_message(self.receive(monotonic() + _START_SECONDS))
        except (Interrupted, wire.Malformed):
            message = None
        if isinstance(message, Unavailable):
            raise SandboxUnavailable(message.why)
        if not isinstance(message, Started):
            said = self.take_prints().strip()[-1000:]
            raise SandboxUnavailable(f"the worker did not start. {said}".strip())

    def send(self, *message: object) -> None:
        """Never blocks: what does not fit goes out during `receive`."""
        self.send_frame(wire.for_worker(*message))

    def send_frame(self, frame: bytes) -> None:
        sent = 0
        if not self._unsent:
            try:  # noqa: SIM105 - `suppress` is slow, and every tool call comes through here
                sent = self._channel.send(frame)
            except OSError:
                pass
        if sent < len(frame):
            self._unsent.append(memoryview(frame)[sent:])
            self._flush()

    def _flush(self) -> None:
        try:
            while self._unsent:
                self._unsent[0] = self._unsent[0][self._channel.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The next read finds the worker gone.
        self._poll.modify(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))

    def wake(self) -> None:
        """Makes `receive` look at its `aborted`. Safe from any thread."""
        with suppress(OSError):
            self._waker.send(b".")

    def receive(self, deadline: float, aborted: threading.Event | None = None) -> bytearray:
        """The worker's next message. Raises Interrupted or Malformed."""
        while (body := self.listen(deadline, aborted)) is None:
            pass
        return body

    def listen(self, deadline: float, aborted: threading.Event | None = None) -> bytearray | None:
        """As `receive`, but None whenever something else happened first, such as `wake`."""
        if aborted and aborted.is_set():
            raise Interrupted("abort")
        left = deadline - monotonic()
        if left <= 0:
            raise Interrupted("time")
        if (body := self._frames.pop()) is not None:
            return body
        ready = dict(self._poll.poll(min(left, 3600) * 1000))
        if self._output in ready:
            self._read_output()
        if self._woken.fileno() in ready:
            _read(self._woken)
        if self._channel.fileno() in ready:
            if self._unsent:
                self._flush()
            self._frames.feed(_read(self._channel))
            # Last words come before the news of a death.
            if (body := self._frames.pop()) is not None:
                return body
        if self._lifeline.fileno() in ready:
            self._hear_warden()
        if self._control.fileno() in ready and self._hear_snapshot():
            raise Interrupted("crash")
        return None

    def free_space(self) -> int:
        """Of the writable folders' file systems: a cheap sign of whether a step wrote much."""
        free = 0
        for folder in self._folders:
            with suppress(OSError):
                space = os.statvfs(folder)
                free += space.f_bfree * space.f_frsize + space.f_ffree * 4096
        return free

    def check_disk(self, free_before: int) -> None:
        """Raises Interrupted now for an excess that the warden would only see during the next step."""
        if abs(free_before - self.free_space()) < _NOTABLE_BYTES:
            return
        self._hear_warden()  # An answer that came too late for an earlier question.
        with suppress(OSError):
            self._lifeline.send(b"?")
        waiting = select.poll()
        waiting.register(self._lifeline, select.POLLIN)
        if waiting.poll(_MEASURE_SECONDS * 1000):
            self._hear_warden()

    def _hear_warden(self) -> None:
        said = _read(self._lifeline)
        if b"disk" in said or b"memory" in said:
            raise Interrupted("disk" if b"disk" in said else "memory")

    def _hear_snapshot(self) -> Message | None:
        if (body := self._control_frames.pop()) is None:
            self._control_frames.feed(_read(self._control))
            body = self._control_frames.pop()
        return None if body is None else read_message(body)

    def roll_back(self) -> TookOver | None:
        """Has the snapshot end the worker and take its place. None if there is no snapshot that can."""
        if not self.has_snapshot:
            return None
        self._unsent.clear()
        self._flush()
        deadline = monotonic() + _TAKE_OVER_SECONDS
        waiting = select.poll()
        waiting.register(self._control, select.POLLIN)
        with suppress(OSError, Interrupted, wire.Malformed):
            self._control.send(b"!")
            while monotonic() < deadline:
                # The warden keeps every process stopped, the snapshot too, until its alarm is read.
                _drain(self._lifeline)
                message = self._hear_snapshot()
                if isinstance(message, TookOver):
                    _drain(self._channel)
                    _drain(self._lifeline)
                    self._frames = wire.Frames()
                    return message
                if not isinstance(message, Died):
                    waiting.poll(50)
        return None

    def _read_output(self) -> bool:
        try:
            data = os.read(self._output, wire.CHUNK)
        except BlockingIOError:
            return False
        if not data:
            with suppress(KeyError):
                self._poll.unregister(self._output)
        self._prints.feed(data)
        return bool(data)

    def take_prints(self) -> str:
        for _ in range(_DRAIN_CHUNKS):
            if not self._read_output():
                break
        return self._prints.take() + self.files.take_notes()


def _read(end: socket.socket) -> bytes:
    try:
        if data := end.recv(wire.CHUNK):
            return data
    except BlockingIOError:
        return b""
    except OSError:
        pass
    raise Interrupted("lost")


def _drain(end: socket.socket) -> None:
    for _ in range(_DRAIN_CHUNKS):
        if not _read(end):
            return


def _dismiss(warden: launch.Process, *ends: socket.socket) -> None:
    # Closing would not be heard while a fork of the host holds a copy.
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
    try:
        warden.wait(_CLOSE_SECONDS)
    except subprocess.TimeoutExpired:
        warden.kill()
        warden.wait()


def _release(resources: ExitStack, owner: int) -> None:
    # A fork of the host must leave its parent's worker alone.
    if os.getpid() == owner:
        resources.close()
