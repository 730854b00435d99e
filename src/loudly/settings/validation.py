"""Checks options as people write them, and gives each its one form."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from loudly.settings.folders import user_path
from loudly.settings.names import is_rule_name, suggestion
from loudly.settings.options import Labels, Options, Outlets, Prices, Privacy, RuleSource, SettingsError
from loudly.settings.tags import checked_tags

_KEYS = {key: group for group in (Options, Privacy, Outlets, Labels) for key in group.__struct_fields__}
_LISTS = {
    key
    for key, group in _KEYS.items()
    if group.__annotations__[key] in (tuple[str, ...], tuple[str, ...] | None)
}


def checked_options(values: Mapping[str, Any], where: str, folder: Path | None = None) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for written, value in values.items():
        key = written.replace("-", "_")
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f"the options are {', '.join(sorted(_KEYS))}"
            if isinstance(value, dict):
                hint += ' (a job with a dot in its name needs quotes: [jobs."a.b"])'
            raise SettingsError(f"{where}unknown option `{written}`: {hint}")
        if key == "tags":
            checked[key] = checked_tags(value, where)
            continue
        if key == "prices":
            checked[key] = _as_prices(value, where)
            continue
        if key == "rules":
            checked[key] = tuple(_as_rule(item, where, folder) for item in _as_list(value))
            continue
        if key == "repeats" and isinstance(value, Mapping):
            value = {_as_name(tool): times for tool, times in value.items()}
        checked[key] = _as_names(value) if key in _LISTS else _as_list(value) if key == "alerts" else value
        try:
            msgspec.convert({key: checked[key]}, _KEYS[key])
        except msgspec.ValidationError as error:
            cause = str(error).partition(" - at ")[0]
            kind = _KEYS[key].__annotations__[key]
            origin: object = get_origin(kind)
            if origin is Literal:
                cause = f"write {' or '.join(map(repr, get_args(kind)))}"
            raise SettingsError(f"{where}`{written}` cannot be {value!r}: {cause}") from None
    for pattern in checked.get("redact", ()):
        try:
            re.compile(pattern)
        except re.error as error:
            raise SettingsError(f"{where}`redact` has a broken pattern {pattern!r}: {error}") from None
    return checked


def _as_prices(value: Any, where: str) -> Prices:
    form = 'write {"MODEL": {"input": 1.0, "output": 4.0}} in dollars a million tokens'
    form += ', and maybe "cached" and "cache_written"'
    try:
        prices = msgspec.convert(value, Prices)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at ")[0]
        # TOML reads [prices.gpt-4.1] as a table within a table.
        form += " (a name with a dot needs quotes)" if where else ""
        raise SettingsError(f"{where}`prices` cannot be {value!r}: {cause}: {form}") from None
    for model, price in prices.items():
        if not {"input", "output"} <= price.keys():
            raise SettingsError(f'{where}`prices` of {model!r} needs both "input" and "output": {form}')
    return prices


def _as_names(value: Any) -> Any:
    """People write one name for a list of one, a tool for its name, a compiled pattern for its text."""
    return [_as_name(item) for item in _as_list(value)]


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        # A set's order differs from one process to the next.
        return sorted(value, key=lambda item: str(_as_name(item)))
    return list(value) if isinstance(value, list | tuple) else [value]


def _as_rule(item: Any, where: str, folder: Path | None) -> RuleSource:
    if isinstance(item, type) or (isinstance(item, str) and is_rule_name(item)):
        return item
    if isinstance(item, str | os.PathLike) and str(item) and "\0" not in str(item):
        return (folder or Path.cwd()) / user_path(item)
    raise SettingsError(f"{where}`rules` takes subclasses of `loudly.Rule` and Python files, not {item!r}")


def _as_name(item: Any) -> Any:
    if isinstance(item, re.Pattern):
        flags = "".join(
            c for c, flag in zip("imsx", (re.I, re.M, re.S, re.X), strict=True) if item.flags & flag
        )
        return f"(?{flags}){item.pattern}" if flags else item.pattern
    return getattr(item, "name", None) or getattr(item, "__name__", item) if callable(item) else item
