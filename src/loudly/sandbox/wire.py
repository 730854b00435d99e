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


def frame(body: bytes, limit: int, before: bytes = b"") -> bytes:
    if len(body) > limit:
        raise TooLarge(f"{len(body) >> 20} MB is too much to cross the sandbox's wall: {limit >> 20} MB can")
    return before + len(body).to_bytes(_HEADER, "big") + body


def exact_strings(data: "Any") -> "Any":
    """`marshal` refuses a subclass of `str`, such as a member of a StrEnum, or takes it for bytes."""
    kind = type(data)
    if kind is dict:
        return dict(map(exact_strings, data.items()))
    if kind is list or kind is tuple:
        return kind(map(exact_strings, data))
    return str.__str__(data) if isinstance(data, str) else data


def for_worker(*message: object) -> bytes:
    """A large one comes after a notice, which stands for it if the worker has no room to read it.

    The notice has the call's number if the message is a reply, and its megabytes.
    """
    body, notice = marshal.dumps(message), b""  # type: ignore[arg-type, unused-ignore]
    if len(body) > CHUNK:
        number = message[1] if message[0] in ("returned", "raised") else None
        notice = for_worker("unread", number, (len(body) >> 20) or 1)
    return frame(body, _MAX_REQUEST_BYTES, notice)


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
        self._to_skip = 0

    def feed(self, data: bytes) -> None:
        if self._to_skip:
            data, self._to_skip = data[self._to_skip :], max(self._to_skip - len(data), 0)
        self._buffer += data

    def skip(self, unfed: bytes) -> None:
        """Drops the message that has begun, with what is still to come of it. `unfed` found no room."""
        if len(header := (self._buffer[:_HEADER] + unfed[:_HEADER])[:_HEADER]) == _HEADER:
            end = _HEADER + int.from_bytes(header, "big")
            self._to_skip = max(end - len(self._buffer), 0)
            self._buffer = self._buffer[end:]
        self.feed(unfed)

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
        self._notice: Any = None

    def send(self, data: bytes) -> None:
        write_all(self._descriptor, data)

    def receive(self) -> "Any":
        if self._notice is None:
            message = marshal.loads(self._read())
            if message[0] != "unread":
                return message
            self._notice = message
        try:
            message = marshal.loads(self._read())
        except MemoryError:
            message = self._notice
        self._notice = None
        return message

    def _read(self) -> bytearray:
        """After a MemoryError, the next message is the one that follows."""
        data = b""
        try:
            while (body := self._frames.pop()) is None:
                if not (data := os.read(self._descriptor, CHUNK)):
                    os._exit(0)
                self._frames.feed(data)
                data = b""
        except MemoryError:
            self._frames.skip(data)
            raise
        return body
