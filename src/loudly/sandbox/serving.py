"""The host's side of one step's tool calls, and the step's clock, which stands still during them.

The calls of the code's main thread run on the caller's thread. Each call of another thread gets a thread.
"""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from time import monotonic
from typing import Any, Self

from loudly.sandbox import wire
from loudly.sandbox.errors import EndStep
from loudly.sandbox.link import Interrupted, Link
from loudly.sandbox.messages import Call, Done, read_message
from loudly.sandbox.packing import Loans
from loudly.sandbox.refusals import blame_on, too_large
from loudly.sandbox.tool_errors import describe_exception

# As many as confined code can have. Further calls take turns on the caller's thread.
_MAX_THREADS = 128


class CallServer:
    def __init__(
        self, link: Link, tools: Mapping[str, Callable[..., Any]], loans: Loans, aborted: threading.Event
    ) -> None:
        self.tools = tools
        # The first answer, once there is one.
        self.answers: list[Any] = []
        self._link, self._loans, self._aborted = link, loans, aborted
        self._under_way = 0
        # From each thread: its reply, or what it raised past the code, such as a stop.
        self._finished: SimpleQueue[bytes | BaseException] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """No tool outlasts its step, however that ended, except at Ctrl-C."""
        stop = None
        while self._under_way and not isinstance(error, KeyboardInterrupt):
            self._under_way -= 1
            if isinstance(outcome := self._finished.get(), BaseException):
                stop = stop or outcome
        if stop and (error is None or isinstance(error, Exception)):
            raise stop

    def serve(self, seconds: float) -> Done:
        """Until the step is done. Raises Interrupted or Malformed."""
        deadline = monotonic() + seconds
        while True:
            if self._under_way:
                body, waited = self._listen_during_calls(deadline)
                deadline += waited
            else:
                body = self._link.listen(deadline, self._aborted)
            if body is None:
                continue
            paused = monotonic()
            message = read_message(body, self._loans.objects)
            if isinstance(message, Done):
                return message
            if not isinstance(message, Call):
                raise wire.Malformed("it came during a step")
            # Handing a call to a thread counts, or threads that call without end would stop the clock.
            if not (message.threaded and self._start_thread(message)):
                self._send(self._reply_to(message))
                deadline += monotonic() - paused

    def _listen_during_calls(self, deadline: float) -> tuple[bytearray | None, float]:
        """Also gives the seconds that it waited, and sends the replies that are ready."""
        if (paused := monotonic()) > deadline:
            raise Interrupted("time")
        body = self._link.listen(math.inf, self._aborted)
        waited = monotonic() - paused
        while not self._finished.empty():
            self._under_way -= 1
            self._send(self._finished.get())
        return body, waited

    def _start_thread(self, call: Call) -> bool:
        def work() -> None:
            try:
                self._finished.put(self._reply_to(call))
            except BaseException as stop:
                self._finished.put(stop)
            self._link.wake()

        if call.tool != wire.ANSWER_TOOL and self._under_way < _MAX_THREADS:
            with suppress(RuntimeError):  # The host can start no more threads.
                threading.Thread(target=copy_context().run, args=[work], daemon=True).start()
                self._under_way += 1
                return True
        return False

    def _send(self, outcome: bytes | BaseException) -> None:
        if isinstance(outcome, BaseException):
            raise outcome
        # Without a reply, the code cannot get one statement further.
        if not self._aborted.is_set():
            self._link.send_frame(outcome)

    def _reply_to(self, call: Call) -> bytes:
        try:
            value = self._call_tool(call)
            try:
                return wire.for_worker("returned", call.number, self._loans.pack(value))
            except wire.TooLarge as error:
                advice = "The tool did run. Ask it for less at a time."
                raise too_large(f"The result of {call.tool} is too large: {error}.", advice) from None
        except EndStep:
            return wire.for_worker("end", call.number)
        except Exception as error:
            blame = blame_on(error) or self._link.files.blame_for(call, error)
            return wire.for_worker(
                "raised", call.number, wire.exact_strings(describe_exception(error)), blame
            )

    def _call_tool(self, call: Call) -> Any:
        if call.tool not in self.tools:
            raise NameError(f"there is no tool named {call.tool[:100]!r}")
        if call.tool != wire.ANSWER_TOOL:
            value = self.tools[call.tool](*call.args, **call.kwargs)
            self._link.files.note_call(call, value)
            return value
        if not self.answers:
            self.answers.append(self.tools[call.tool](*call.args, **call.kwargs))
        return None
