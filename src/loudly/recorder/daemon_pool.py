"""Runs calls on daemon threads, so that one that hangs holds up neither its caller nor the process's exit."""

import contextvars
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_Job = tuple[contextvars.Context, Callable[[], Any], "Future[Any]"]


class _Thread(threading.local):
    is_ours = False
    has_forked = False


class DaemonPool:
    """The thread that finished last is used next, so a tool that is tied to its thread keeps working."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[_Job | None]] = []
        self._inboxes: list[queue.SimpleQueue[_Job | None]] = []
        self.this_thread = _Thread()

    def submit(self, call: Callable[[], T]) -> "Future[T]":
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            self._inboxes.append(inbox)
            threading.Thread(target=self._serve, args=(inbox,), name="loudly-call", daemon=True).start()
        future: Future[T] = Future()
        inbox.put((contextvars.copy_context(), call, future))
        return future

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)

    def forget_threads(self) -> None:
        """In a forked child, where only the thread that forked lives on."""
        self._idle, self._inboxes = [], []
        self.this_thread.has_forked, self.this_thread.is_ours = True, False

    def _serve(self, inbox: "queue.SimpleQueue[_Job | None]") -> None:
        self.this_thread.is_ours = True
        while job := inbox.get():
            context, call, future = job
            try:
                result = context.run(call)
            except BaseException as error:
                if self.this_thread.has_forked:
                    _end_child(error)
                self._idle.append(inbox)
                future.set_exception(error)
            else:
                if self.this_thread.has_forked:
                    _end_child(SystemExit())
                self._idle.append(inbox)
                future.set_result(result)


def _end_child(error: BaseException) -> NoReturn:
    """The call forked, and this is the child. Its caller's thread is not here, so it would idle for ever."""
    code = error.code if isinstance(error, SystemExit) else 1
    with suppress(Exception):
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code if isinstance(code, int) else int(code is not None))
