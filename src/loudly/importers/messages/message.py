"""A message in no vendor's terms."""

from typing import Any, Literal

from msgspec import Struct

from loudly.trace.events import CutShort, Lack, ToolSpec
from loudly.trace.roles import role_of
from loudly.trace.usage import Usage

# A `rejection` tells the model that its reply held no action that could be run.
Role = Literal["system", "user", "assistant", "tool", "rejection", "unknown"]


class SubAgent(Struct):
    """The conversation of an agent that a call started."""

    name: str
    turns: "list[Message]"
    tools: list[ToolSpec] = []


class Request(Struct):
    """The model asks for a tool."""

    name: str
    # None: the source does not show them.
    arguments: Any = None
    id: str = ""
    # The format says that this call is a write.
    writes: bool = False
    sub_agent: SubAgent | None = None

    @property
    def is_answer(self) -> bool:
        """Whether this is no work for a tool, but the model's way to hand in its answer."""
        return role_of(self.name) == "answer"

    @property
    def answer(self) -> Any:
        """The lone argument, or else all of them."""
        if isinstance(self.arguments, dict) and len(self.arguments) == 1:
            return next(iter(self.arguments.values()))
        return "" if self.arguments is None else self.arguments


class Result(Struct):
    """What a tool gave back."""

    # As the source has it. None: the call ended, and the source does not show with what.
    content: Any
    id: str = ""
    name: str = ""
    # None leaves the verdict to the exit code, or else to the wording.
    ok: bool | None = None
    exit_code: int | None = None


class Message(Struct):
    role: Role
    # In order: words as strings, and anything else (an image, an unknown block) as the source has it.
    parts: list[Any] = []
    requests: list[Request] = []
    # A reply has results of its own where the vendor's server ran the tool.
    results: list[Result] = []
    model: str | None = None
    usage: Usage = Usage()
    # Its tokens are part of a total that another reply carries, and so are not missing.
    is_in_total: bool = False
    # The role, such as "human", and the usage as the source writes them.
    written_role: str = ""
    written_usage: Any = None
    time: float | None = None
    # Why the model gave no reply, or only a part of one.
    error: str | None = None
    cut_short: CutShort | None = None
    # An agent that ran at this point though no call started it, such as one that compacts the context.
    aside: SubAgent | None = None
    # What was not understood, such as "the block 'hologram'".
    unread: list[str] = []
    # What is malformed, such as "a tool call in message 3 has no name".
    faults: list[str] = []
    # For whoever reads the run.
    remarks: list[str] = []

    @property
    def text(self) -> str:
        """The words alone. `text_of(message.parts)` also stands in for the other parts."""
        return "\n".join([part for part in self.parts if isinstance(part, str)])

    @property
    def asked(self) -> list[dict[str, Any]]:
        """The requests, as `RunBuilder.model` takes them."""
        return [{"id": r.id or None, "name": r.name, "arguments": r.arguments} for r in self.requests]

    @property
    def unread_affects(self) -> tuple[Lack, ...]:
        """What the unread parts may have held, going by who speaks."""
        if self.role in ("assistant", "unknown"):
            return ("tool-calls", "tool-results")
        return () if self.role == "system" else ("tool-results",)

    def extend(self, more: "Message") -> None:
        """Join a further piece of the same reply."""
        self.parts += more.parts
        self.requests += more.requests
        self.results += more.results
        self.unread += more.unread
        self.faults += more.faults
        self.cut_short = more.cut_short or self.cut_short
        self.error = more.error or self.error
