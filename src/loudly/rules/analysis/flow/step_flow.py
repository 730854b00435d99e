"""What the analysis finds in a step."""

from typing import Literal, NamedTuple

from msgspec import Struct

How = Literal["split", "slice", "regex", "json", "eval", "number"]


class Place(NamedTuple):
    """Where code was written. That is an earlier step for the body of a helper that was defined there."""

    step: int
    line: int
    # In characters of that line: from 0, the end left out.
    columns: tuple[int, int]


class Call(Struct, eq=False):
    """A place that calls a tool, however often it loops. In a helper, one for each use of the helper."""

    tool: str
    place: Place
    # The step that ran it.
    step: int
    # Calls whose results flow into the arguments. In a loop, the call itself may be among them.
    inputs: list["Call"] = []
    # Calls whose results decided which value an argument got.
    deciders: list["Call"] = []
    # Outermost first. A condition that leaves early guards all that follows it.
    guards: tuple["Guard", ...] = ()
    # The first condition that reads the result.
    tested: Place | None = None
    # An argument is a URL, a path or an SQL query, by its text or its name.
    given_address: bool = False


class Guard(NamedTuple):
    kind: Literal["if", "for", "while", "except"]
    place: Place
    # Calls whose results are tested or looped over. For `except`, those that may have failed.
    calls: tuple[Call, ...]


class Helper(Struct, eq=False):
    """A function that the agent defined. The dicts are ordered sets of tools."""

    name: str
    place: Place
    stands_in_for: str | None = None
    # There are no cuts where it only tidies the result.
    cleans: dict[str, dict[Place, "Cut"]] = {}
    wraps: dict[str, None] = {}
    silences: dict[str, None] = {}


class Cut(Struct, eq=False):
    """A tool's result is taken apart. Further cuts into the pieces belong to the first."""

    call: Call
    how: How
    place: Place
    helper: Helper | None = None
    # The texts that the code looks for, such as "Total: $".
    markers: list[str] = []
    # The variables that get a number which is read from a piece.
    targets: list[str] = []
    numeric: bool = False
    # The code loops over the pieces, so the result is a list in disguise.
    listed: bool = False

    @property
    def marker(self) -> str | None:
        return self.markers[0] if self.markers else None


class Catch(NamedTuple):
    """A handler that swallows what a call raises."""

    call: Call
    place: Place
    retries: bool
    # It names only errors that the parsing next to the call would raise as well.
    doubtful: bool


class StepFlow(Struct):
    step: int
    # In the order in which they first run. The answer tool is left out.
    calls: list[Call] = []
    cuts: list[Cut] = []
    catches: list[Catch] = []
    # Those defined or used in this step.
    helpers: list[Helper] = []
    # Calls whose results flow into the answer tool. None when the step does not call it.
    answer: list[Call] | None = None
    # False when the code passed a limit, and only its start was read.
    complete: bool = True
