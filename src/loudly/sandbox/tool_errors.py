"""Carries a tool's exception from the host to generated code, where it can be caught by its type."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_DEPTH = 6
# Built-in exceptions keep these outside their `__dict__`.
_FIELDS = ("errno", "strerror", "filename", "filename2", "name", "path")

_stand_ins: dict[tuple[Any, ...], type[Exception]] = {}


def describe_exception(error: BaseException, _depth: int = 0) -> dict[str, Any]:
    """Built-in values only. Any other argument or attribute becomes its repr."""
    try:
        text = str(error)
    except Exception:
        text = ""
    own = {name: value for name in _FIELDS if (value := _field(error, name)) is not None} | vars(error)
    is_group = isinstance(error, BaseExceptionGroup)
    members = getattr(error, "exceptions", ()) if is_group and _depth < _MAX_DEPTH else ()
    return {
        "type": _describe_class(type(error)),
        "text": text,
        # Not `error.args`, which a class may have put to another use.
        "args": [_plain(value) for value in vars(BaseException)["args"].__get__(error)],
        "attributes": {name: _plain(value) for name, value in own.items() if isinstance(name, str)},
        "members": [describe_exception(member, _depth + 1) for member in members],
    }


def rebuild_exception(data: dict[str, Any]) -> Exception:
    kind, args = _rebuild_class(data["type"]), tuple(data["args"])
    if data["members"]:
        args = (str(args[0]) if args else "", [rebuild_exception(member) for member in data["members"]])
    try:
        error = _instance(kind, args, data["attributes"])
        if _says(error, data["text"]):
            return error
        # Its `__str__` stayed in the host, or needs something that did.
        error = _instance(
            _stand_in(kind.__module__, kind.__name__, (kind,), "text"), args, data["attributes"]
        )
    except Exception:
        error = _instance(_stand_in(kind.__module__, kind.__name__, (Exception,), "class"), args, {})
    vars(error)["_text"] = data["text"]
    return error


def stand_ins_of(error: BaseException) -> list[type]:
    """Those of the error's classes that were made here, since only the host has the real ones."""
    return [kind for kind in type(error).__mro__ if vars(kind).get("_stands_in") == "class"]


def is_stand_in(value: object) -> bool:
    return hasattr(value, "_stands_in")


def _field(error: BaseException, name: str) -> Any:
    try:
        return getattr(error, name, None)
    except Exception:
        return None


def _plain(value: Any) -> Any:
    try:
        return value if _is_plain(value) else repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _is_plain(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind in (list, tuple, set, frozenset, dict):
        parts = [*value, *value.values()] if kind is dict else value
        return depth < _MAX_DEPTH and all(_is_plain(part, depth + 1) for part in parts)
    return value is None or kind in (bool, int, float, str, bytes)


def _describe_class(kind: type) -> dict[str, Any]:
    bases = [] if kind.__module__ == "builtins" and kind in (Exception, BaseException) else kind.__bases__
    return {
        "module": kind.__module__ if isinstance(kind.__module__, str) else "__main__",
        "name": kind.__name__,
        "bases": [_describe_class(base) for base in bases if issubclass(base, Exception)],
    }


def _rebuild_class(data: dict[str, Any]) -> type[Exception]:
    """The real class where the worker has it. Only the standard library is imported for that: other code
    may be slow or unreadable, and generated code that names such a class has imported it already."""
    module, name = data["module"], data["name"]
    if module not in sys.modules and module.partition(".")[0] in sys.stdlib_module_names:
        try:  # noqa: SIM105 - contextlib is slow to import
            __import__(module)
        except Exception:
            pass
    real = None if module == "__main__" else getattr(sys.modules.get(module), name, None)
    if isinstance(real, type) and issubclass(real, Exception):
        return real
    bases = tuple(_rebuild_class(base) for base in data["bases"]) or (Exception,)
    try:
        return _stand_in(module, name, bases, "class")
    except TypeError:
        return _stand_in(module, name, (Exception,), "class")


def _stand_in(module: str, name: str, bases: tuple[type, ...], purpose: str) -> type[Exception]:
    """The same class each time, so that a name which generated code holds goes on matching."""
    key = module, name, bases, purpose
    if key not in _stand_ins:

        def text(self: Exception) -> str:
            return str(vars(self)["_text"] if "_text" in vars(self) else inherited(self))

        inherited: Any = bases[0].__str__
        _stand_ins[key] = type(name, bases, {"__module__": module, "__str__": text, "_stands_in": purpose})
    return _stand_ins[key]


def _instance(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    """Only a built-in constructor runs: another may not take the arguments that it left in `args`."""
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = builtin.__new__(kind, *args)
    try:  # noqa: SIM105
        builtin.__init__(error, *args)
    except Exception:
        pass
    error.args = args
    for name, value in attributes.items():
        try:  # noqa: SIM105
            setattr(error, name, value)
        except Exception:
            pass
    return error


def _says(error: Exception, text: str) -> bool:
    try:
        return str(error) == text
    except Exception:
        return False
