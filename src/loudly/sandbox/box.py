"""The host's side of the sandbox: runs steps in a worker, serves its tool calls and keeps its time."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self

from loudly.sandbox.errors import CodeError, SandboxUnavailable
from loudly.sandbox.files import Files
from loudly.sandbox.interruptions import explain_interruption
from loudly.sandbox.link import Interrupted, Link
from loudly.sandbox.messages import Done, Ready, TookOver, read_message
from loudly.sandbox.packing import Loans
from loudly.sandbox.policy import Policy
from loudly.sandbox.serving import CallServer
from loudly.sandbox.wire import Malformed

# The least that the worker gets for its own chores: a fork, or importing pandas to take a variable.
_CHORE_SECONDS = 30


@dataclass(frozen=True)
class Result:
    value: Any
    prints: str
    is_final: bool


class Box:
    """Runs code step by step in one worker, which starts when first needed and ends with the box."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._tools: dict[str, Callable[..., Any]] = {}
        # All are kept, for the worker that replaces a lost one.
        self._variables: dict[str, Any] = {}
        self._unsent: dict[str, Any] = {}
        self._link: Link | None = None
        self._loans = Loans()
        self._step_number = 0
        self._aborted = threading.Event()
        self._starting = threading.RLock()
        self._running = threading.Lock()
        self._closing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def has_worker(self) -> bool:
        return self._link is not None

    def start(self) -> None:
        """Starts the worker now, if there is none. Raises SandboxUnavailable."""
        self._ensure_worker()

    @property
    def files(self) -> Files | None:
        """Those of the worker, while there is one."""
        link = self._link
        return link.files if link else None

    def set_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        """Replaces all tools, from the next step on."""
        self._tools = dict(tools)

    def set_variables(self, variables: Mapping[str, Any]) -> None:
        """Copies the values as they are now. They arrive before the next step."""
        packed = {str.__str__(name): self._loans.pack(value, name) for name, value in variables.items()}
        self._variables |= packed
        self._unsent |= packed

    def run(self, code: str, step: int | None = None) -> Result:
        """Runs one step and its tool calls. Raises CodeError or SandboxUnavailable.

        Later errors in this code call it `step`: by default, the last one's number plus 1.
        """
        if not self._running.acquire(blocking=False):
            raise CodeError("This sandbox is already running a step. Each agent needs a sandbox of its own.")
        try:
            self._aborted.clear()
            if self._closing:  # Another thread's `close` came just before that.
                self._aborted.set()
            self._step_number = self._step_number + 1 if step is None else step
            link = self._ensure_worker()
            with CallServer(link, self._tools, self._loans, self._aborted) as server:
                return self._step(link, server, str.__str__(code))
        finally:
            self._running.release()
            if self._closing:
                self.close()

    def abort(self) -> None:
        """Ends the running step, if any, as a limit would. A tool that is running finishes first."""
        self._aborted.set()
        if link := self._link:
            link.wake()

    def close(self) -> None:
        """Ends the worker and forgets the variables. A running step is aborted first. The tools stay."""
        self._closing = True
        if not self._running.acquire(blocking=False):
            self.abort()
            return
        try:
            self._closing = False
            self._variables, self._unsent, self._step_number = {}, {}, 0
            self._loans = Loans()
            self._drop_link()
        finally:
            self._running.release()

    def _ensure_worker(self) -> Link:
        with self._starting:
            if self._link is None or self._link.owner != os.getpid():
                if not hasattr(os, "fork"):
                    raise SandboxUnavailable("the worker needs fork(), even unconfined. On Windows, use WSL.")
                self._link = Link(self.policy)
                self._link.send("snapshot")
                self._unsent = dict(self._variables)
                self._loans.restart()
            return self._link

    def _drop_link(self) -> None:
        with self._starting:
            link, self._link = self._link, None
        if link:
            link.close()

    def _step(self, link: Link, server: CallServer, code: str) -> Result:
        try:
            done = self._deliver_variables(link)
            if not done.error:
                self._await_snapshot(link)
                free = link.free_space()
                link.send("run", code, [str.__str__(name) for name in server.tools], self._step_number)
                done = server.serve(self.policy.max_seconds)
                link.check_disk(free)
                # The worker forks its next snapshot while the host does other things.
                link.send("snapshot")
        except (Interrupted, Malformed) as problem:
            takeover, prints = self._undo(link, problem)
            if server.answers:
                return Result(server.answers[0], prints, is_final=True)
            error = explain_interruption(problem, self.policy, takeover, given=self._variables)
            error.prints = prints
            raise error from None
        except BaseException as problem:
            self._undo(link, problem)
            raise
        prints = link.take_prints()
        if server.answers:
            return Result(server.answers[0], prints, is_final=True)
        if done.error:
            failure = link.files.explain_missing(done.error)
            raise CodeError(failure.message, failure.kind, failure.error_type, failure.line, prints)
        return Result(done.value, prints, is_final=False)

    def _deliver_variables(self, link: Link) -> Done:
        if not self._unsent:
            return Done()
        self._await_snapshot(link)
        variables, self._unsent = self._unsent, {}
        try:
            link.send("set", variables)
            seconds = max(self.policy.max_seconds, _CHORE_SECONDS)
            done = CallServer(link, {}, self._loans, self._aborted).serve(seconds)
        except Interrupted as problem:
            # A variable that itself broke the worker is not sent again.
            if problem.cause == "abort":
                self._unsent = variables | self._unsent
            raise
        link.send("snapshot")
        return done

    def _await_snapshot(self, link: Link) -> None:
        """`abort` and alarms wait: until this message, the snapshot may still be that of the step before."""
        deadline, alarm, body = monotonic() + _CHORE_SECONDS, None, None
        while body is None:
            try:
                body = link.receive(deadline)
            except Interrupted as problem:
                if problem.cause not in ("disk", "memory"):
                    raise
                alarm = problem
        message = read_message(body)
        if not isinstance(message, Ready):
            raise Malformed("it came between steps")
        link.has_snapshot = message.snapshot
        self._loans.release(message.released)
        if alarm:
            raise alarm

    def _undo(self, link: Link, problem: BaseException) -> tuple[TookOver | None, str]:
        lost = isinstance(problem, Interrupted) and problem.cause == "lost"
        takeover = None
        try:
            takeover = None if lost else link.roll_back()
            if takeover and takeover.restarted:
                # The code cannot define again what the user gave it.
                self._unsent |= {
                    name: self._variables[name] for name in takeover.gone if name in self._variables
                }
                self._loans.restart()
            return takeover, link.take_prints()
        finally:
            if takeover:
                link.send("snapshot")
            else:
                self._drop_link()
