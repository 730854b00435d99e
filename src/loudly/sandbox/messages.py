"""What the worker may say, and the host's reader of it. Generated code can forge every byte."""

from typing import Any

import msgspec

from loudly import values
from loudly.sandbox.errors import Kind
from loudly.sandbox.wire import Malformed


class Started(msgspec.Struct, tag="started"):
    """Confinement holds. No generated code has run yet."""


class Unavailable(msgspec.Struct, tag="unavailable"):
    why: str


class Ready(msgspec.Struct, tag="ready"):
    """The worker waits for a request, with a snapshot behind it unless it could not fork."""

    snapshot: bool


class Call(msgspec.Struct, tag="call"):
    number: int
    tool: str
    args: list[Any]
    kwargs: dict[str, Any]


class Failure(msgspec.Struct):
    kind: Kind
    message: str
    error_type: str | None = None
    line: int | None = None


class Done(msgspec.Struct, tag="done"):
    value: Any = None
    error: Failure | None = None


class Died(msgspec.Struct, tag="died"):
    """From the snapshot: the worker is gone."""


class TookOver(msgspec.Struct, tag="took-over"):
    """From the snapshot. `stack` is faulthandler's account of where the worker ended."""

    stack: str
    lost_threads: bool
    held_mb: int = 0
    restarted: bool = False
    # The first names of the variables that the restart could not keep, and how many those are.
    gone: tuple[str, ...] = ()
    gone_count: int = 0


Message = Started | Unavailable | Ready | Call | Done | Died | TookOver

_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


def read_message(body: bytes | bytearray) -> Message:
    """The message with its values decoded. Raises only Malformed."""
    try:
        message = _DECODER.decode(body)
        if isinstance(message, Done):
            message.value = values.decode(message.value)
        elif isinstance(message, Call):
            # As one value, so that the decoder's caps hold for the call as a whole.
            message.args, named = values.decode([message.args, list(message.kwargs.values())])
            message.kwargs = dict(zip(message.kwargs, named, strict=True))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Malformed(str(error)[:300]) from None
    return message
