"""Users' own rules: read from their files, and held to what a rule must be."""

import hashlib
import sys
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import get_args

from loudly.decoding import decode_text, detect_encoding
from loudly.rules.base import HANDLER_NAMES, Rule
from loudly.settings import SettingsError, is_rule_name, suggestion
from loudly.trace.findings import Severity


def rules_in(source: Path | type) -> tuple[type[Rule], ...]:
    if not isinstance(source, Path):
        return (_sound(source),)
    try:
        return _rules_in_file(source, source.read_bytes())
    except OSError as error:
        raise SettingsError(f"cannot read the rules in {source}: {error.strerror}") from None


@lru_cache(maxsize=64)
def _rules_in_file(path: Path, code: bytes) -> tuple[type[Rule], ...]:
    # Named after its content, so that the store's fingerprint follows each edit.
    module = ModuleType(f"_loudly_rules_{hashlib.sha256(code).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        # Given bytes, Python heeds a `coding:` line.
        text = code if detect_encoding(code) == "utf-8" else decode_text(code)
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        from traceback import extract_tb

        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise SettingsError(f"cannot load the rules in {where}: {type(error).__name__}: {error}") from None
    classes = dict.fromkeys(each for each in vars(module).values() if isinstance(each, type))
    defined = [each for each in classes if issubclass(each, Rule) and each.__module__ == module.__name__]
    # A nameless class that others build on is no rule itself.
    rules = [each for each in defined if hasattr(each, "name") or not each.__subclasses__()]
    if not rules:
        raise SettingsError(f"{path} defines no subclass of `loudly.Rule`")
    return tuple(map(_sound, rules))


def _sound(rule: type) -> type[Rule]:
    title = f"`{rule.__name__}`"
    if not issubclass(rule, Rule):
        raise SettingsError(f"{title} is not a subclass of `loudly.Rule`")
    if not is_rule_name(getattr(rule, "name", None)):
        raise SettingsError(f'{title} needs a name of letters, digits and hyphens: name = "big-refund"')
    if rule.severity not in get_args(Severity):
        raise SettingsError(f'{title}: `severity` is "warning" or "error", not {rule.severity!r}')
    handlers = HANDLER_NAMES.values()
    for method in dir(rule):
        if method.startswith("on_") and method not in handlers:
            hint = suggestion(method, handlers) or f"the handlers are {', '.join(handlers)}"
            raise SettingsError(f"{title}: no event is given to `{method}`: {hint}")
    return rule
