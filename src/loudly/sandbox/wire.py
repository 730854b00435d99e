"""The frames between host and worker: four bytes of length, then the message.

The host sends `marshal`, which costs the worker no import. The worker sends JSON, which is only ever
data: `messages.py` reads it. The worker loads this file, so it imports next to nothing.
"""

import _json
import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Where the code is given a tool of this name, calling it ends the step with an answer.
ANSWER_TOOL = "final_answer"

# Of one message from the worker.
MAX_MESSAGE_BYTES = 64 << 20
_MAX_REQUEST_BYTES = 1 << 30
CHUNK = 1 << 16
_HEADER = 4
# The `json` package imports `re`, which takes as long as Python's own start.
_speedups: "Any" = _json
_write_json = _speedups.make_encoder(None, None, _json.encode_basestring_ascii, None, ":", ",", *[False] * 3)


class Malformed(ValueError):
    """The worker sent something that is no message."""


class TooLarge(ValueError):
    """A message would pass its cap, and was not sent."""


def frame(body: bytes, limit: int) -> bytes:
    if len(body) > limit:
        raise TooLarge(f"{len(body) >> 20} MB is too much to cross the sandbox's wall: {limit >> 20} MB can")
    return len(body).to_bytes(_HEADER, "big") + body


def for_worker(*message: object) -> bytes:
    return frame(marshal.dumps(message), _MAX_REQUEST_BYTES)  # type: ignore[arg-type, unused-ignore]


def for_host(kind: str, **fields: object) -> bytes:
    return frame("".join(_write_json({"type": kind, **fields}, 0)).encode(), MAX_MESSAGE_BYTES)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


class Frames:
    """Cuts a stream into messages, however it arrives."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def pop(self) -> bytearray | None:
        if len(self._buffer) < _HEADER:
            return None
        size = int.from_bytes(self._buffer[:_HEADER], "big")
        if size > self._limit:
            raise Malformed(f"a message claims {size:,} bytes, and the cap is {self._limit:,}")
        if len(self._buffer) < _HEADER + size:
            return None
        body = self._buffer[_HEADER : _HEADER + size]
        del self._buffer[: _HEADER + size]
        return body


class HostLine:
    """The worker's end of the channel."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._frames = Frames(_MAX_REQUEST_BYTES)

    def send(self, data: bytes) -> None:
        write_all(self._descriptor, data)

    def receive(self) -> "Any":
        while (body := self._frames.pop()) is None:
            data = os.read(self._descriptor, CHUNK)
            if not data:
                os._exit(0)
            self._frames.feed(data)
        return marshal.loads(body)
