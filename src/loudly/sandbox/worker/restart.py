# ruff: noqa: PTH123
"""Starts Python afresh in the worker's own process, and carries the plain variables over.

A snapshot does this when it takes over without a library's threads. The process, and so the confinement, the
files and the line to the host, stay. The pickles never leave the sandbox.
"""

import _signal  # type: ignore[import-not-found]
import importlib
import io
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from loudly.sandbox.confinement.usage import SNAPSHOT_MARK

# Their values pickle without the help of a thread. A polars frame, for one, does not.
_PLAIN_PACKAGES = (
    *("array", "builtins", "collections", "datetime", "decimal", "fractions", "pathlib", "re", "uuid"),
    *("dateutil", "numpy", "pandas", "PIL", "pyarrow", "pytz", "zoneinfo"),
)
# The host waits five seconds for a snapshot to take over.
_SORTING_SECONDS = 3
# By its file: the confinement may not let the folder around the package be listed.
_BOOT = """
import importlib.util, sys
spec = importlib.util.spec_from_file_location("loudly", sys.argv[1])
sys.modules["loudly"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["loudly"])
from loudly.sandbox.worker.main import resume
resume(int(sys.argv[2]))
"""


class _PlainPickler(pickle.Pickler):
    def __init__(self, write: Callable[[bytes], object]) -> None:
        super().__init__(SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
            return _import, (value.__name__, _loaded_below(value.__name__))
        # What was imported by name is imported again. Pickle refuses what generated code defined.
        if isinstance(value, type | FunctionType) or _is_plain(value):
            return NotImplemented
        raise pickle.PicklingError(type(value).__name__)


def _is_plain(value: object) -> bool:
    package = type(value).__module__.partition(".")[0]
    return package in _PLAIN_PACKAGES or type(value).__name__ == "cython_function_or_method"


def _loaded_below(package: str) -> list[str]:
    """`import a.b` binds only `a`, and the code goes on to use `a.b`."""
    return [name for name in list(sys.modules) if name.startswith(f"{package}.") and "._" not in name]


def _import(name: str, below: list[str]) -> ModuleType:
    module = importlib.import_module(name)
    for inner in below:
        with suppress(Exception):
            importlib.import_module(inner)
    return module


def sort_variables(variables: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that can be carried over, and the names of the rest."""
    deadline = time.monotonic() + _SORTING_SECONDS

    def discard(_: bytes) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    kept, gone = {}, []
    # Small ones first, so that a huge one cannot use up their time.
    for name, value in sorted(variables.items(), key=lambda item: _length(item[1])):
        try:
            _PlainPickler(discard).dump(value)
            kept[name] = value
        except Exception:
            gone.append(name)
    return kept, sorted(gone)


def _length(value: Any) -> int:
    return len(value) if type(value) in (list, tuple, set, dict) else 0


def restart(settings: object, variables: dict[str, Any], descriptors: tuple[int, ...]) -> NoReturn:
    """The new Python calls `main.resume`, while a copy of the old one feeds it through a pipe."""
    try:
        source, sink = os.pipe()
        if os.fork() == 0:
            os.close(source)
            # Like a snapshot, this copy does not count against the cap.
            _signal.pthread_sigmask(_signal.SIG_BLOCK, [SNAPSHOT_MARK])
            with open(sink, "wb") as file:
                pickle.dump((os.getpid(), sys.path, sys.prefix, sys.exec_prefix, descriptors, settings), file)
                # An import fails if its file has changed since, and must not take the data along.
                imports = {name: _pickled(value) for name, value in variables.items() if _is_import(value)}
                data = {name: value for name, value in variables.items() if name not in imports}
                pickle.dump((imports, list(variables)), file)
                _PlainPickler(file.write).dump(data)
        else:
            for descriptor in (source, *descriptors):
                os.set_inheritable(descriptor, True)
            python = [sys.executable, *sys.orig_argv[1 : sys.orig_argv.index("-c")]]
            os.execv(sys.executable, [*python, "-c", _BOOT, str(sys.modules["loudly"].__file__), str(source)])
    finally:
        os._exit(0)


def _is_import(value: object) -> bool:
    return isinstance(value, ModuleType | type | FunctionType)


def _pickled(value: object) -> bytes:
    _PlainPickler((written := io.BytesIO()).write).dump(value)
    return written.getvalue()


def receive(source: int) -> tuple[Any, dict[str, Any]]:
    """In the new Python: the settings and the variables that `restart` was given."""
    sys.argv[:] = [""]
    sys.dont_write_bytecode = True
    with open(source, "rb") as file:
        feeder, sys.path[:], sys.prefix, sys.exec_prefix, descriptors, settings = pickle.load(file)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        imports, names = pickle.load(file)
        variables = {}
        for name, pickled in imports.items():
            with suppress(Exception, SystemExit):
                variables[name] = pickle.loads(pickled)
        # As one pickle, so that two names for one list stay so.
        with suppress(Exception, SystemExit):
            variables |= pickle.load(file)
    os.waitpid(feeder, 0)
    if lost := ", ".join(f"`{name}`" for name in names if name not in variables):
        sys.stdout.write(
            f"Note: the sandbox could not load these after its restart. Define them again: {lost}.\n"
        )
    return settings, variables
