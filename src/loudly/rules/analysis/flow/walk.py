"""The state of the walk through one step, and how it notes what it finds."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from loudly.rules.analysis.flow.markers import marker_in
from loudly.rules.analysis.flow.step_flow import Call, Cut, Guard, Helper, How, Place, StepFlow
from loudly.rules.analysis.flow.values import Function, Listing, Scope, Value, derived, union
from loudly.rules.analysis.syntax import columns_of, nodes_in

MAX_GUARDS = 32
_MAX_WORDS = 8
Located = ast.stmt | ast.expr | ast.excepthandler


def note(words: list[str], word: str | None) -> None:
    if word and word not in words and len(words) < _MAX_WORDS:
        words.append(word)


class OutOfFuel(Exception):
    """The code asks for more work than its length accounts for."""


class Memory(Struct):
    """What lasts from one step of an agent to the next."""

    tools: Collection[str]
    infers: bool
    scope: Scope = field(default_factory=Scope)
    inferred: set[str] = set()
    # After `from x import *` or unread code, an unknown name may be anything.
    blind: bool = False


class Frame(Struct):
    function: Function
    site: ast.AST
    returned: list[Value] = []


class Walk(ABC):
    def __init__(self, memory: Memory, listing: Listing, text_tools: Collection[str], fuel: int) -> None:
        self.memory = memory
        self.listing = listing
        self.text_tools = text_tools
        self.fuel = fuel
        self.scope = memory.scope
        self.found = StepFlow(listing.step)
        self.frames: list[Frame] = []
        self.guards: list[Guard] = []
        self.defined: list[Function] = []
        self.helpers: dict[Helper, None] = {}
        # Every visit to a call, so that a `try` or a helper can tell which were its own.
        self.visited: list[Call] = []
        self.calls: dict[tuple[object, ...], Call] = {}
        self.cuts: dict[tuple[Place, str], Cut] = {}
        # How often a value was parsed or indexed so far, which can raise errors of its own.
        self.parses = 0
        self.printing = False

    @abstractmethod
    def value(self, node: ast.expr | None) -> Value: ...

    @abstractmethod
    def block(self, body: list[ast.stmt]) -> None: ...

    @abstractmethod
    def bind(self, target: ast.expr, value: Value) -> None: ...

    def spend(self, amount: int = 1) -> None:
        self.fuel -= amount
        if self.fuel < 0:
            raise OutOfFuel

    def nodes(self, root: ast.AST) -> list[ast.AST]:
        nodes = nodes_in(root)
        self.spend(len(nodes))
        return nodes

    def place(self, node: Located) -> Place:
        line = self.listing.lines[node.lineno - 1]
        self.spend(len(line) // 2000)
        return Place(self.listing.step, node.lineno, columns_of(node, line))

    @property
    def helper(self) -> Helper | None:
        return next((frame.function.helper for frame in reversed(self.frames) if frame.function.helper), None)

    def condition(self, test: ast.expr) -> Guard:
        tested = self.value(test)
        guard = Guard("if", self.place(test), union((tested.calls, tested.deciders)))
        for call in tested.calls:
            call.tested = call.tested or guard.place
        return guard

    @contextmanager
    def guarded(self, *guards: Guard) -> Iterator[None]:
        """Guards that are added inside end here too."""
        depth = len(self.guards)
        self.guards += guards
        try:
            yield
        finally:
            del self.guards[depth:]

    @contextmanager
    def inside(self, scope: Scope, listing: Listing) -> Iterator[None]:
        outer = self.scope, self.listing
        self.scope, self.listing = scope, listing
        try:
            yield
        finally:
            self.scope, self.listing = outer

    def looped(self, node: ast.expr) -> Value:
        items = self.value(node)
        if items.cut:
            items.cut.listed = True
        return items

    def cut(self, subject: Value, how: How, place: Place, sought: str | None = None) -> Value:
        """The piece that is cut from `subject`. Noted only where that is a tool's result."""
        self.parses += 1
        call, cut = subject.source, subject.cut
        if call is None or subject.form in ("field", "position"):
            return derived(subject)
        if cut is None:
            cut = self.cuts.setdefault((place, call.tool), Cut(call, how, place, self.helper))
            if cut.helper:
                cut.helper.cleans.setdefault(call.tool, {}).setdefault(place, cut)
        if sought:
            note(cut.markers, marker_in(sought, is_pattern=how == "regex"))
        return replace(derived(subject), source=call, cut=cut)
