"""What the strings and names in the code say about its purpose."""

import re
from collections.abc import Container

from loudly.trace.roles import role_of

_MAX_MARKER = 40
_STAND_IN_PREFIXES = ("mock", "mocked", "fake", "dummy", "stub", "simulate", "simulated", "my", "manual")
_STAND_IN_SUFFIXES = ("mock", "fake", "stub", "simulated", "manual", "manually", "fallback", "local", "v2")
# One pass from the left, so that an escaped bracket opens nothing.
_REGEX_SYNTAX = (
    r"(?P<space>\\s[*+?]?)|(?P<escaped>\\[^A-Za-z0-9])|\\(?:x\w{2}|u\w{4}|U\w{8}|N\{[^}]*\}|\w)"
    r"|\[\^?\]?(?:\\.|[^\]\\])*\]|\{[\d,]*\}"
    # What must not follow, a comment, a reference, and a choice of which no branch need be there.
    r"|\(\?(?:<?!|#|P=)(?:\\.|[^()\\])*\)|\((?:\\.|[^()|\\])*\|(?:\\.|[^()\\])*\)"
    r"|\(\?(?:P?<\w+>|<?[=!]|>|[a-zL-]*[:)])"
)
_TOLD_TO_USE = (
    r"(?i)\b(?:use|using|call|with) (?:the |your )?`?"
    r"(?:(\w+)`? tool\b|([a-z]\w*_\w+)\((?:['\"\d][^()\n]{0,80})?\)(?! ?=))"
)
_TOLD_TO_WRITE = r"(?i)\b(?:def|(?:re)?(?:write|implement|define)|create|build|make|fix|mock|simulate)\b"
_READ_OF_A_TASK = 10_000


def marker_in(sought: str, *, is_pattern: bool = False) -> str | None:
    r"""The label or unit that the code looks for. A bare separator is none.

    >>> marker_in(r"Total:\s*\$([\d.]+)", is_pattern=True), marker_in(", ")
    ('Total: $', None)
    """
    sought = sought[:200]
    if is_pattern:
        sought = re.sub(_REGEX_SYNTAX, _as_sought, sought)
        runs = re.findall(r"(?:\\[^\0]|[^\\\0()|.*+?^$])+", sought)
        sought = next((re.sub(r"\\(.)", r"\1", run) for run in runs if re.search(r"[^\W\d]{2}", run)), "")
    sought = " ".join(sought.replace("`", " ").split())
    is_telling = re.search(r"[^\W\d_]|[$€£¥%°]", sought) and sought.isprintable()
    return sought if is_telling and len(sought) <= _MAX_MARKER else None


def _as_sought(syntax: re.Match[str]) -> str:
    return " " if syntax["space"] else syntax["escaped"] or "\0"


def tools_named_in(task: str) -> set[str]:
    """The tools that a task says to use. One that asks for code may be naming what is yet to be written.

    >>> tools_named_in("Use the get_price tool."), tools_named_in("Write it, then call get_price('fig').")
    ({'get_price'}, set())
    """
    if len(task) > _READ_OF_A_TASK or re.search(_TOLD_TO_WRITE, task):
        return set()
    return {named or called for named, called in re.findall(_TOLD_TO_USE, task)}


def imitated_tool(name: str, tools: Container[str]) -> str | None:
    """The tool that a function of this name claims to be.

    >>> imitated_tool("mock_search", ["search"]), imitated_tool("search_all", ["search"])
    ('search', None)
    """
    names = [name, *(name.removeprefix(f"{word}_") for word in _STAND_IN_PREFIXES)]
    names += [name.removesuffix(f"_{word}") for word in _STAND_IN_SUFFIXES]
    return next((tool for tool in names if tool in tools and role_of(tool) != "answer"), None)
