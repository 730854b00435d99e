"""Takes secrets out of text and tagged data before they are stored. See docs/privacy.md."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import is_
from pathlib import Path
from typing import Any

from loudly.trace.redaction.secret_arguments import positional_secrets
from loudly.trace.redaction.secret_names import (
    assigned_secrets,
    is_password_name,
    is_secret_name,
    is_stand_in,
)
from loudly.trace.redaction.secret_shapes import shaped_secrets
from loudly.values import TAG

# In code it reads as a list, so code that held a bare secret still parses.
REDACTED = "[REDACTED]"
MAX_REMEMBERED = 128
_MAX_SECRET_LENGTH = 4096
# The fields of a tag that hold its value, as against its type and shape.
_TAG_CONTENT = ("text", "items", "repr")
_MAX_PLAIN_KEYS = 1024
_MAX_PLAIN_KEY_LENGTH = 100
_MAX_RECURRING = 4096
_SEQUENCES = (list, tuple)
_TEXTLESS = frozenset({int, float, bool, type(None)})


class Redactor:
    """Redacts for one run. What holds no secret comes back as the very same object."""

    def __init__(self, patterns: tuple[str, ...] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._from_environment = tuple(_environment_secrets())
        # Replaced, never changed, so that threads need no lock to read it.
        self._remembered: tuple[str, ...] = ()
        # Keys that neither name nor hold a secret. Replaced after each secret that is learnt.
        self._plain_keys: set[str] = set()
        # By tool, the positions of its arguments that have secret names. Replaced, never changed.
        self._secret_positions: dict[str, set[int]] = {}

    def know_tool(self, name: str, arguments: Iterable[str]) -> None:
        if positions := {at for at, argument in enumerate(arguments) if is_secret_name(str(argument))}:
            self._secret_positions = self._secret_positions | {name: positions}

    def text(self, text: str, *, recurs: bool = False) -> str:
        """`recurs`: other runs are likely to hold the same text, such as a tool's description."""
        is_plain = len(text) < 8 or (
            recurs and len(text) <= _MAX_RECURRING and not self._secret_positions and _is_plain(text)
        )
        spans = [] if is_plain else self._found(text)
        for secret in self._from_environment + self._remembered:
            if secret in text:
                spans += _occurrences(secret, text)
        for pattern in self._patterns:
            spans += (match.span() for match in pattern.finditer(text) if match[0])
        return _blank(text, spans) if spans else text

    def data(self, data: Any) -> Any:
        known = self._remembered
        if type(data) is dict and self._plain_keys.issuperset(data):
            redacted = self._walk_values(data)
        else:
            redacted = self._walk(data, "")
        # A secret may stand bare before the place that names it.
        return redacted if self._remembered is known else self._walk(data, "")

    def _found(self, text: str) -> list[tuple[int, int]]:
        spans = _telltale_secrets(text)
        if self._secret_positions:
            for tool, positions in self._secret_positions.items():
                spans += positional_secrets(text, tool, positions)
        if spans:
            for start, end in spans[:MAX_REMEMBERED]:
                self._remember(text[start:end])
        return spans

    def _walk(self, data: Any, secret_name: str) -> Any:
        if isinstance(data, str):
            if not secret_name or is_stand_in(data):
                return self.text(data)
            # Also learns the token within "Bearer ...".
            self._found(data)
            self._remember(data)
            return REDACTED
        if isinstance(data, dict):
            return self._walk_dict(data, secret_name)
        if isinstance(data, _SEQUENCES):
            if len(data) == 2 and isinstance(data[0], str) and data[0] != data[1] and _names_pair(data[0]):
                items = [data[0], self._walk(data[1], data[0])]
            else:
                items = [self._walk(item, secret_name) for item in data]
            return data if all(map(is_, items, data)) else items
        if secret_name and type(data) is int and is_password_name(secret_name):
            return REDACTED
        return data

    def _walk_dict(self, data: dict[Any, Any], secret_name: str) -> dict[Any, Any]:
        plain_keys = self._plain_keys
        if not secret_name and plain_keys.issuperset(data):
            return self._walk_values(data)
        redacted: dict[Any, Any] = {}
        changed = False
        for key, value in data.items():
            if key == TAG:
                new_key, new_value = key, value
            elif not isinstance(key, str):
                new_key, new_value = key, self._walk(value, "")
            else:
                inherits = key == "value" or (TAG in data and key in _TAG_CONTENT)
                name = key if is_secret_name(key) else secret_name if inherits else ""
                new_key, new_value = self.text(key), self._walk(value, name)
                has_room = len(plain_keys) < _MAX_PLAIN_KEYS and len(key) <= _MAX_PLAIN_KEY_LENGTH
                if has_room and not name and new_key is key:
                    plain_keys.add(key)
            changed = changed or new_key is not key or new_value is not value
            if new_key in redacted:
                new_key = f"{new_key} {len(redacted)}"
            redacted[new_key] = new_value
        if secret_name and data.get(TAG) in ("bytes", "bytearray"):
            return {TAG: data[TAG], "text": REDACTED} if changed or "base64" in data else data
        return redacted if changed else data

    def _walk_values(self, data: dict[Any, Any]) -> dict[Any, Any]:
        changes = {}
        for key, value in data.items():
            if type(value) not in _TEXTLESS:
                redacted = self.text(value) if type(value) is str else self._walk(value, "")
                if redacted is not value:
                    changes[key] = redacted
        return data | changes if changes else data

    def _remember(self, secret: str) -> None:
        if _is_distinctive(secret) and secret not in self._remembered:
            self._remembered = (*self._remembered[1 - MAX_REMEMBERED :], secret)
            self._plain_keys = set()


def _telltale_secrets(text: str) -> list[tuple[int, int]]:
    """Those that the text alone gives away."""
    # The patterns are ASCII, which is far quicker to search. One other letter has an ASCII lower case.
    lower = text.lower() if text.isascii() or "\N{KELVIN SIGN}" in text else ""
    if len(lower) != len(text):
        lower = text.encode("ascii", "replace").decode().lower()
    return shaped_secrets(text, lower) + assigned_secrets(text, lower)


@lru_cache(maxsize=1024)
def _is_plain(text: str) -> bool:
    return not _telltale_secrets(text)


def _names_pair(first: str) -> bool:
    """Headers and query items come as pairs. `["token", "user"]` is more likely a list of words."""
    return is_secret_name(first) and first.lower() not in ("token", "secret", "cookie")


def _environment_secrets() -> Iterator[str]:
    for name in _telling_names(tuple(os.environ)):
        value = os.environ.get(name, "")
        named = is_secret_name(name) or len(value) >= 16
        # GOOGLE_APPLICATION_CREDENTIALS and its like name a file.
        if named and _is_distinctive(value.strip()) and not _is_file(value):
            yield value.strip()


@lru_cache(maxsize=1)
def _telling_names(names: tuple[str, ...]) -> list[str]:
    return [n for n in names if is_secret_name(n) or (n.endswith("_KEY") and "PUBLIC" not in n)]


def _is_file(value: str) -> bool:
    try:
        return Path(value).is_file()
    except (OSError, ValueError):
        return False


def _is_distinctive(secret: str) -> bool:
    """Whether it can be blanked wherever it stands. A password such as "admin" is also a word."""
    if not 6 <= len(secret) <= _MAX_SECRET_LENGTH or REDACTED in secret or is_stand_in(secret):
        return False
    is_words = re.sub(r"[-_ .:=]", "", secret).isalpha()
    if is_words and is_secret_name(secret):
        return False
    return len(secret) >= 12 or not (is_words or secret.isdigit())


def _occurrences(secret: str, text: str) -> Iterator[tuple[int, int]]:
    at = text.find(secret)
    while at >= 0:
        yield at, at + len(secret)
        at = text.find(secret, at + len(secret))


def _blank(text: str, spans: list[tuple[int, int]]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            parts += (text[done:start], REDACTED)
        done = max(done, end)
    blanked = "".join(parts) + text[done:]
    return text if blanked == text else blanked
