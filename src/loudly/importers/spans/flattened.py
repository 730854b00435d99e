"""Lists of objects that a span spells out in dotted keys, such as `llm.input_messages.0.message.role`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from loudly.importers.json_values import as_list
from loudly.importers.spans.span import HIDDEN, Span


def unflattened(span: Span, prefix: str) -> Iterable[dict[str, Any]]:
    """The objects whose keys begin with `prefix` and a number, lazily."""
    layout = _layout_under(prefix, tuple(span.attributes))
    return (_filled(entry, span.attributes) for entry in layout if isinstance(entry, dict)) if layout else ()


# The same step of each run has the same keys.
@lru_cache(maxsize=128)
def _layout_under(prefix: str, keys: tuple[str, ...]) -> list[Any]:
    return _layout(tuple([key for key in keys if key.startswith(prefix)]), prefix)


# And all steps share the keys of their replies and tools.
@lru_cache(maxsize=128)
def _layout(keys: tuple[str, ...], prefix: str) -> list[Any]:
    """The nested lists and objects that dotted keys spell, with each key in the place of its value."""
    nested: dict[str, Any] = {}
    for key in keys:
        *path, leaf = key.removeprefix(prefix).split(".")
        holder = nested
        for name in path:
            if not isinstance(holder.get(name), dict):
                holder[name] = {}
            holder = holder[name]
        holder.setdefault(leaf, key)
    return as_list(_with_lists({name: inner for name, inner in nested.items() if name.isdecimal()}))


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=lambda key: (len(key), key))]
    return {key: _with_lists(inner) for key, inner in value.items()}


def _filled(layout: Any, attributes: dict[str, Any]) -> Any:
    if type(layout) is list:
        return [_filled(inner, attributes) for inner in layout]
    if type(layout) is str:
        return None if attributes[layout] == HIDDEN else attributes[layout]
    filled = {}
    for name, inner in layout.items():
        value = attributes[inner] if type(inner) is str else _filled(inner, attributes)
        if value is not None and value != HIDDEN:
            filled[name] = value
    return filled
