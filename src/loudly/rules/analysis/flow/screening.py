"""Tells the runs whose code need not be followed: it cuts no text, wraps no tool and silences no error.

Any doubt counts against the code. Most steps are settled by their words, without being parsed.
"""

import ast
import builtins
import unicodedata
from collections.abc import Collection, Iterator

from loudly.rules.analysis.flow.calls import CUTTING_NAMES, TOOL_RUNNERS
from loudly.rules.analysis.flow.handlers import speaks
from loudly.rules.analysis.flow.markers import imitated_tool
from loudly.rules.analysis.flow.steps import MAX_CODE_CHARACTERS
from loudly.rules.analysis.syntax import last_name, nodes_in, nodes_of
from loudly.rules.preview import Preview
from loudly.trace.events import AgentStart, Code, RunStart
from loudly.trace.patterns import lazy_pattern

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SUSPECT_WORDS = CUTTING_NAMES | {"suppress"}
_WORDS_TO_PARSE = frozenset({"def", "lambda", "try"})
_SIGNS_TO_SPACES = "".join(sign if sign.isalnum() or sign == "_" else " " for sign in map(chr, range(128)))
# An index or a list that holds no colon and no further bracket, not even in a string or a comment.
_PLAIN_BRACKETS = r"""\[(?:[^][:#"']++|"[^][:"\\]*+"|'[^][:'\\]*+')*+\]"""


def is_worth_following(run: Preview) -> bool:
    to_parse = []
    for code in run.of(Code):
        text = code.code
        if code.marks or len(text) > MAX_CODE_CHARACTERS:
            return True
        # Python reads names in this normal form.
        words = unicodedata.normalize("NFKC", text).translate(_SIGNS_TO_SPACES).split()
        if not _SUSPECT_WORDS.isdisjoint(words):
            return True
        if not _WORDS_TO_PARSE.isdisjoint(words) or _may_slice(text):
            to_parse.append(text)
    agents = [*run.of(RunStart), *run.of(AgentStart)]
    are_listed = all(agent.tools for agent in agents)
    tools = {tool.name for agent in agents for tool in agent.tools} if are_listed else set()
    return not all(_is_harmless(text, tools) for text in to_parse)


def _may_slice(code: str) -> bool:
    """
    >>> [_may_slice(code) for code in ("if row['id']: pass", "page[:5]", "page[page.find(']') : 9]")]
    [False, True, True]
    """
    if "[" not in code or ":" not in code:
        return False
    remove_plain = lazy_pattern(_PLAIN_BRACKETS).sub
    # Twice, for an index within a list.
    return "[" in remove_plain("", remove_plain("", code))


def _is_harmless(code: str, tools: Collection[str]) -> bool:
    """`tools` is empty where they are not known."""
    nodes = nodes_of(code)
    # A call comes before its arguments, so these are known by the time that they are met.
    excused: set[ast.AST] = set()
    for node in nodes:
        if type(node) is ast.Call:
            if type(node.func) is ast.Name and node.func.id == "print":
                excused.update(_printed_slices(node.args))
            excused.update(keyword.value for keyword in node.keywords if keyword.arg == "key")
        elif type(node) is ast.Slice or type(node) is ast.Lambda:
            if node not in excused:
                return False
        elif type(node) is ast.ExceptHandler:
            if not speaks(nodes_in(node), node.name):
                return False
        elif isinstance(node, _FUNCTIONS) and _may_replace_a_tool(node, tools):
            return False
    return True


def _printed_slices(arguments: list[ast.expr]) -> Iterator[ast.Slice]:
    """As in `print(f"Found: {page[:500]}")`, which only has a look."""
    for node in arguments:
        if type(node) is ast.Subscript and type(node.slice) is ast.Slice:
            yield node.slice
        elif type(node) is ast.JoinedStr:
            yield from _printed_slices(
                [part.value for part in node.values if type(part) is ast.FormattedValue]
            )


def _may_replace_a_tool(function: ast.FunctionDef | ast.AsyncFunctionDef, tools: Collection[str]) -> bool:
    """Whether it is named after one, or calls anything but builtins and ordinary methods."""
    if not tools or imitated_tool(function.name, tools):
        return True
    for callee in (node.func for node in nodes_in(function) if type(node) is ast.Call):
        name = last_name(callee)
        is_known = type(callee) is ast.Attribute or (name in vars(builtins) and name not in tools)
        if not is_known or name in TOOL_RUNNERS:
            return True
    return False
