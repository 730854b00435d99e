"""Finds an object of the user's by `FILE.py:NAME` or `MODULE:NAME`. This runs the user's own file."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from difflib import get_close_matches
from functools import reduce
from inspect import Signature
from pathlib import Path
from types import ModuleType
from typing import Any

from loudly.settings import SettingsError
from loudly.settings.folders import user_path


class LoadError(SettingsError):
    """What the user named cannot be had. The message says why."""


def load_object(spec: str, folder: Path | None = None) -> Any:
    """A relative file or a module is looked for in `folder`, by default the current one."""
    place, _, name = spec.rpartition(":")
    if not place or not name.replace(".", "_").isidentifier():
        raise LoadError(f"{spec!r} should be FILE.py:NAME or MODULE:NAME")
    module = load_module(place, folder)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        near = get_close_matches(name, vars(module), n=1)
        hint = f": did you mean `{near[0]}`?" if near else ""
        raise LoadError(f"{place} has no `{name}`{hint}") from None


def load_module(place: str, folder: Path | None = None) -> ModuleType:
    folder = folder or Path.cwd()
    if not place.endswith(".py"):
        _search_in(folder)
        with users_code(place):
            return importlib.import_module(place)
    path = (folder / user_path(place)).resolve()
    if not path.is_file():
        raise LoadError(f"{place}: no such file")
    _search_in(path.parent)
    # Under its own name where that is free, so that the user's other files import this same module.
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_"
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    assert found.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(found)
    try:
        with users_code(place):
            found.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _stem(place: str) -> str:
    """Of the file that a place names, with or without its `:NAME`."""
    name = Path(place).name.partition(":")[0]
    return name.removesuffix(".py") if name.endswith(".py") else name.rpartition(".")[2]


@contextmanager
def users_code(place: str) -> Iterator[None]:
    """What it prints is no result of ours, and what it raises is no fault of ours."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        stem = _stem(place)
        own = [
            frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).stem == stem
        ]
        line = f", line {own[-1].lineno}" if own else ""
        raise LoadError(f"{place}{line}: {type(error).__name__}: {error}") from error


def accepts(signature: Signature, *args: Any, **kwargs: Any) -> bool:
    """Whether the user's function could be called with these arguments."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
