"""The only ways in which a trace's text becomes source: as a literal, or as a checked identifier."""

import ast
import builtins
import keyword
import math
import re
from typing import Any

MODULES = ("json", "math", "re", "statistics")
_RESERVED = {*dir(builtins), *keyword.kwlist, *MODULES, "tools", "run"}


def is_name(text: str) -> bool:
    # ASCII only: Python folds other letters together, so two names could become one.
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text) and text[:2] != "__"


def literal(value: Any) -> str | None:
    """Source that gives exactly this value, if it is plain data."""
    kind = type(value)
    if kind is str:
        text = repr(value)
        return text if '"' in value else f'"{text[1:-1]}"'
    if value is None or kind in (bool, bytes) or (kind is float and math.isfinite(value)):
        return repr(value)
    if kind is int:
        return repr(value) if value.bit_length() < 2000 else hex(value)
    if kind in (list, tuple, dict):
        parts = [literal(item) for item in (value.values() if kind is dict else value)]
        return container(value, parts)
    return None


def container(like: Any, parts: list[str | None]) -> str | None:
    """Source for a list, tuple or dict shaped as `like`, from the source of its items."""
    keys = [literal(key) for key in like] if isinstance(like, dict) else []
    if None in parts or None in keys:
        return None
    if isinstance(like, dict):
        return "{" + ", ".join(f"{key}: {part}" for key, part in zip(keys, parts, strict=True)) + "}"
    items = ", ".join(map(str, parts))
    return f"[{items}]" if isinstance(like, list) else f"({items}{',' * (len(parts) == 1)})"


def template(parts: list[tuple[bool, str]]) -> str:
    """An f-string. A part is (True, source) or (False, text)."""
    nodes: list[ast.expr] = [
        ast.FormattedValue(ast.parse(text, mode="eval").body, -1, None) if is_source else ast.Constant(text)
        for is_source, text in parts
        if text
    ]
    return unparse(ast.JoinedStr(nodes)) or " + ".join(
        f"str({text})" if is_source else repr(text) for is_source, text in parts if text
    )


def unparse(node: ast.expr) -> str | None:
    """None unless the source is one printable line that reads back the same."""
    try:
        source = ast.unparse(node)
        stable = ast.unparse(ast.parse(source, mode="eval")) == source
    except (ValueError, SyntaxError, RecursionError):
        return None
    return source if stable and source.isprintable() else None


class Names:
    """Hands out snake_case identifiers, each once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, name_hint: str) -> str:
        words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name_hint).lower())
        base = "_".join(words)[:40] or "value"
        if base[0].isdigit():
            base = f"value_{base}"
        # `each` names the variables of comprehensions.
        if base in _RESERVED or re.fullmatch(r"each\d*", base):
            base += "_value"
        name, number = base, 1
        while name in self._taken:
            number += 1
            name = f"{base}_{number}"
        self._taken.add(name)
        return name
