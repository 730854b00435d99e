"""Tags as people give them: names with short values, by which a run is found later."""

from collections.abc import Mapping
from enum import Enum
from numbers import Number
from typing import Any

from loudly.settings.options import SettingsError


def checked_tags(given: Any, where: str = "") -> dict[str, str]:
    """Each value as text. A tag whose value is None is left out, as for a user who has not signed in.

    >>> checked_tags({"user": 17, "beta": True, "team": None})
    {'user': '17', 'beta': 'true'}
    """
    if not isinstance(given, Mapping):
        raise SettingsError(f'{where}`tags` takes names with values, such as {{"env": "prod"}}')
    for key in given:
        if not isinstance(key, str) or not key.strip() or "=" in key:
            raise SettingsError(f"{where}a tag's name is text without `=`, so it cannot be {key!r}")
    return {key.strip(): _text(key, value, where) for key, value in given.items() if value is not None}


def parse_tag(text: str) -> tuple[str, str | None]:
    """`KEY=VALUE`, or a bare `KEY`, whose value is None. Raises ValueError if a side of `=` is blank."""
    key, equals, value = (part.strip() for part in text.partition("="))
    # A blank value is usually an unset shell variable.
    if not key or (equals and not value):
        raise ValueError(f"expected KEY=VALUE or KEY, not {text!r}")
    return key, value or None


def spell_tag(key: str, value: str | None) -> str:
    return f"{key}={value}" if value else key


def _text(key: str, value: Any, where: str) -> str:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool):
        return str(value).lower()
    # A UUID, a date or a path spells itself. A list or a plain object gives nothing to search for.
    kind: Any = type(value)
    if isinstance(value, bytes) or (kind.__str__ is object.__str__ and not isinstance(value, Number)):
        hint = ' (a name with a dot needs quotes: "a.b")' if where and isinstance(value, dict) else ""
        raise SettingsError(f"{where}the tag `{key}` takes text or a number, not a {kind.__name__}{hint}")
    return str(value).strip()
