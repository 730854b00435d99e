"""Matches the names of tools and rules, and finds the one that a typo meant."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache


@lru_cache(maxsize=1024)
def matches(name: str, patterns: tuple[str, ...] | None) -> bool:
    """Whether a tool's name is among these names or globs."""
    return any(fnmatchcase(name, pattern) for pattern in patterns or ())


def covers(entries: tuple[str, ...], rule: str, tool: str | None = None) -> bool:
    """Whether one of these `RULE` or `RULE:TOOL` globs takes in the rule's findings on that tool."""
    parts = (entry.partition(":") for entry in entries)
    return any(fnmatchcase(rule, name) and fnmatchcase(tool or "", tools or "*") for name, _, tools in parts)


def closeness(entries: tuple[str, ...], rule: str, tool: str | None) -> int:
    """How much the most exact entry that covers the finding spells out. -1 if none covers it."""
    return max((_spelled_out(each) for each in entries if covers((each,), rule, tool)), default=-1)


def closest(name: str, patterns: Iterable[str]) -> str | None:
    """Of the globs that match the name, the one that spells out most of it."""
    matching = (pattern for pattern in patterns if pattern == name or fnmatchcase(name, pattern))
    return max(matching, key=lambda pattern: (pattern == name, _spelled_out(pattern)), default=None)


def _spelled_out(pattern: str) -> int:
    return sum(character not in "*?:" for character in pattern)


def is_rule_name(name: object) -> bool:
    return isinstance(name, str) and name.replace("-", "").replace("_", "").isalnum()


def suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    near = get_close_matches(word, list(known), n=1)
    return f"did you mean `{near[0]}`?" if near else ""
