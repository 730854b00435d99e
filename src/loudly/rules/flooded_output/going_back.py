"""What a call or a step's code asks to see, so that a second look at the same thing can be told."""

import ast
from typing import NamedTuple

from loudly.rules.analysis.contents import leaves
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.readers import is_address
from loudly.rules.analysis.syntax import nodes_of
from loudly.rules.analysis.writes import is_open_ended, looks_like_write
from loudly.trace.events import ToolCall
from loudly.trace.patterns import lazy_pattern
from loudly.trace.roles import role_of

_READ_OF_A_COMMAND = 2_000
_SHELLS = word_set("bash shell sh terminal command cmd")
_VIEWERS = word_set("cat nl head tail sed awk grep rg less more ls find tree")
_PAGING = word_set("page offset start cursor skip next down more")
# A redirection or an edit in place.
_WRITES = r"(?<![2&])>|<<|\s-i\b"
_PREAMBLE = r"\A(?:\s*(?:cd\s+\S+\s*(?:&&|;)|(?:ba|z)?sh\s+-l?c\b))+"


class ViewRequest(NamedTuple):
    tool: str = ""
    # The files, addresses, keys or variables that it shows.
    subjects: frozenset[str] = frozenset()
    # The variables of which it shows a part.
    sliced: frozenset[str] = frozenset()
    command: str = ""
    only_looks: bool = False
    turns_page: bool = False

    @property
    def program(self) -> str:
        return self.command.partition(" ")[0]

    def joined(self, other: "ViewRequest") -> "ViewRequest":
        return self._replace(subjects=self.subjects | other.subjects)

    def goes_back_to(self, first: "ViewRequest") -> bool:
        if self.sliced & first.subjects:
            return True
        if self.command and first.command and _narrows(self.command, first.command):
            return True
        if self.turns_page and not self.subjects:
            return self.tool == first.tool or not _PAGING.isdisjoint(name_words(self.tool))
        shared = self.subjects & first.subjects if self.only_looks and first.only_looks else ()
        # A key such as "A-17" means another thing to another tool.
        return any(self.tool == first.tool or is_address(subject) for subject in shared)


def request_in_call(call: ToolCall) -> ViewRequest:
    texts = [leaf for leaf in leaves(call.arguments) if isinstance(leaf, str)][::-1]
    if command := _command(call, texts):
        words = [word.strip("'\"") for word in command.split()]
        only_looks = words[0] in _VIEWERS and not lazy_pattern(_WRITES).search(command)
        files = frozenset(word for word in words[1:] if is_address(word))
        return ViewRequest(call.tool, files, command=command, only_looks=only_looks)
    named = {word for name in (call.tool, *call.arguments) for word in name_words(name)}
    acts = call.writes or looks_like_write(call.tool) or any(map(looks_like_write, _modes(call)))
    return ViewRequest(
        call.tool,
        frozenset([text for text in texts if is_address(text)] or texts[:1]),
        only_looks=not acts,
        turns_page=not acts and not _PAGING.isdisjoint(named),
    )


def request_in_code(code: str) -> ViewRequest:
    """Its variables, as `$name`. Code that answers has seen enough."""
    nodes = nodes_of(code)
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    called = {getattr(call.func, "id", "") for call in calls}
    if any(role_of(name) == "answer" for name in called):
        return ViewRequest()
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    sliced = {
        getattr(node.value, "id", "")
        for node in nodes
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice)
    }
    return ViewRequest(
        subjects=frozenset(f"${name.id}" for name in names if name.id not in called),
        sliced=frozenset(f"${name}" for name in sliced - bound),
    )


def _modes(call: ToolCall) -> list[str]:
    """An editor's "view" or "str_replace"."""
    mode = call.arguments.get("command")
    return [mode] if isinstance(mode, str) else []


def _command(call: ToolCall, texts: list[str]) -> str:
    """On one line, and without a leading `cd`."""
    if not is_open_ended(call.tool) or "path" in call.arguments or not texts:
        return ""
    given = call.arguments.get("command") or call.arguments.get("cmd")
    if given is None and _SHELLS.isdisjoint(name_words(call.tool)):
        return ""
    text = " ".join(map(str, given)) if isinstance(given, list) else str(given or texts[0])
    return " ".join(lazy_pattern(_PREAMBLE).sub("", text[:_READ_OF_A_COMMAND]).split())


def _narrows(command: str, first: str) -> bool:
    """The same command again, piped into a filter."""
    before, pipe, _ = command.partition("|")
    return bool(pipe) and before.replace("2>&1", "").split() == first.replace("2>&1", "").split()
