"""The worker's side of tool calls. Any number of threads may wait for replies on the one line."""

from __future__ import annotations

import _thread

from loudly.sandbox import wire
from loudly.sandbox.refusals import blamed, refusal, too_large
from loudly.sandbox.tool_errors import rebuild_exception
from loudly.sandbox.worker.toolbox import Ended

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_modules: dict[str, Any] = {}


class Caller:
    def __init__(self, host: wire.HostLine) -> None:
        self._host = host
        self._main_thread = _thread.get_ident()
        self._lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]
        self._in_step = False
        self._calls = 0
        # By number, the calls under way, with the reply once it has come.
        self._replies: dict[int, Any] = {}
        # One waiting thread reads for all. The others sleep, each on a lock of its own.
        self._is_read = False
        self._sleepers: list[_thread.LockType] = []

    def begin_step(self) -> None:
        self._in_step = True

    def end_step(self) -> None:
        """Waits for the calls that threads have under way."""
        with self._lock:
            self._in_step = False
            numbers = list(self._replies)
        for number in numbers:
            self._await(number)

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        as_text: list[str] = []
        if not all(map(is_plain, (*args, *kwargs, *kwargs.values()) if kwargs else args)):
            args, kwargs, as_text = _loaded("loudly.sandbox.worker.arguments").encode_arguments(
                name, args, kwargs
            )
        reply = self._exchange(name, args, kwargs)
        if reply[0] == "returned":
            return unpack(reply[2])
        if reply[0] == "unread":
            raise blamed(
                MemoryError(f"{name} did run, but there is no room for its result of {reply[2]} MB"),
                "limit",
                "The code reached the sandbox's limit on memory. Ask for less, or `del` large variables.",
            )
        if reply[0] == "end":
            raise Ended
        error = rebuild_exception(reply[2])
        if reply[3]:
            raise blamed(error, *reply[3])
        if as_text and (isinstance(error, AttributeError | TypeError) or "Opaque" in reply[2]["text"]):
            raise refusal(
                error,
                f"This {as_text[0]} cannot leave the sandbox, so `{name}` got only its "
                "text. Pass plain data, such as a dict or a list, or an object just as a tool returned it.",
            )
        raise error

    def _exchange(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        threaded, number = _thread.get_ident() != self._main_thread, 0
        try:
            with self._lock:
                if not self._in_step:
                    error = RuntimeError(f"{name} was called by a thread after its step had ended.")
                    raise refusal(error, "Wait for your threads in the step that starts them.")
                self._calls = number = self._calls + 1
                call = wire.for_host(
                    "call", number=number, tool=name, args=args, kwargs=kwargs, threaded=threaded
                )
                self._replies[number] = None
                self._host.send(call)
            self._await(number)
            return self._replies[number]
        except wire.TooLarge as error:
            advice = "Send less at a time, or write it to a file and pass the file's full path."
            raise too_large(f"The arguments of {name} are too large: {error}.", advice) from None
        finally:
            self._replies.pop(number, None)

    def _await(self, number: int) -> None:
        while True:
            with self._lock:
                if self._replies.get(number, True) is not None:
                    return
                sleep = None
                if self._is_read:
                    self._sleepers.append(sleep := _thread.allocate_lock())
                    sleep.acquire()
                self._is_read = True
            if sleep:
                sleep.acquire()
            else:
                self._read_one()

    def _read_one(self) -> None:
        reply = None
        try:
            reply = self._host.receive()
        finally:
            with self._lock:
                # Nobody waits for the reply to a call that an exception has cut short.
                if reply and reply[1] in self._replies:
                    self._replies[reply[1]] = reply
                self._is_read = False
                while self._sleepers:
                    self._sleepers.pop().release()


def is_plain(value: Any) -> bool:
    """The commonest values need no codec, and so no import."""
    kind = type(value)
    if kind is int or kind is float:
        return bool(abs(value) < 1 << 63)
    return value is None or kind is bool or (kind is str and value.isascii())


def unpack(data: Any) -> Any:
    if not isinstance(data, (list, dict)):
        return data
    return _loaded("loudly.sandbox.worker.unpacking").unpack(data)


def _loaded(name: str) -> Any:
    """Imports it at the first need. An `import` statement would cost each call some microseconds."""
    if name not in _modules:
        _modules[name] = __import__(name, fromlist=["__name__"])
    return _modules[name]
