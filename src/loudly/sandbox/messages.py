"""What the worker may say, and the host's reader of it. Generated code can forge every byte."""

from collections.abc import Mapping
from typing import Any

import msgspec

from loudly import values
from loudly.sandbox.errors import Kind
from loudly.sandbox.wire import Malformed
from loudly.values.decoding import Decoder
from loudly.values.tags import CONTAINERS, expect


class Started(msgspec.Struct, tag="started"):
    """Confinement holds. No generated code has run yet."""


class Unavailable(msgspec.Struct, tag="unavailable"):
    why: str


class Ready(msgspec.Struct, tag="ready"):
    """The worker waits for a request, with a snapshot behind it unless it could not fork."""

    snapshot: bool
    # The loans whose copies are gone, from the snapshot too.
    released: list[int] = []


class Call(msgspec.Struct, tag="call"):
    number: int
    tool: str
    args: list[Any]
    kwargs: dict[str, Any]
    # Made by a thread that the code started.
    threaded: bool = False


class Failure(msgspec.Struct):
    kind: Kind
    message: str
    error_type: str | None = None
    line: int | None = None
    missing_file: str | None = None


class Done(msgspec.Struct, tag="done"):
    value: Any = None
    error: Failure | None = None


class Died(msgspec.Struct, tag="died"):
    """From the snapshot: the worker is gone."""


class TookOver(msgspec.Struct, tag="took-over"):
    """From the snapshot. `stack` is faulthandler's dump of where the worker ended."""

    stack: str
    lost_threads: bool
    held_mb: int = 0
    restarted: bool = False
    # The first names of the variables that the restart could not keep, and how many those are.
    gone: tuple[str, ...] = ()
    gone_count: int = 0


Message = Started | Unavailable | Ready | Call | Done | Died | TookOver

_NESTED = frozenset({list, dict})
_CONTAINER_TAGS = {"namedtuple", "dict", "OrderedDict", "Counter", "defaultdict"} | {
    kind.__name__ for kind in CONTAINERS
}
_DECODER: msgspec.json.Decoder[Message] = msgspec.json.Decoder(Message)


class _CallDecoder(Decoder):
    def __init__(self, lent: Mapping[int, object]) -> None:
        super().__init__()
        self._lent = lent

    def tagged(self, tag: str, data: Any) -> Any:
        if tag == "lent":
            return self._lent[expect(int, data["number"])]
        # numpy and pandas would call the methods of an object that they were given.
        lent, self._lent = self._lent, self._lent if tag in _CONTAINER_TAGS else {}
        value = super().tagged(tag, data)
        self._lent = lent
        return value


def _needs_decoding(call: Call) -> bool:
    return not _NESTED.isdisjoint(map(type, (*call.args, *call.kwargs.values())))


def read_message(body: bytes | bytearray, lent: Mapping[int, object] | None = None) -> Message:
    """The message with its values decoded. A call may name objects of `lent`. Raises only Malformed."""
    try:
        message = _DECODER.decode(body)
        if isinstance(message, Done):
            message.value = values.decode(message.value)
        elif isinstance(message, Call) and _needs_decoding(message):
            # As one value, so that the decoder's caps hold for the call as a whole.
            arguments = [message.args, list(message.kwargs.values())]
            message.args, named = _CallDecoder(lent or {}).decode_untrusted(arguments)
            message.kwargs = dict(zip(message.kwargs, named, strict=True))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Malformed(str(error)[:300]) from None
    return message
