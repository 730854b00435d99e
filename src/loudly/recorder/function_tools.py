"""A plain function, described as a tool."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from loudly.trace.events import ToolSpec

_REMEMBERED_NAMESAKES = 64
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "None": "null"}
_JSON_TYPES |= {"list": "array", "tuple": "array", "dict": "object"}


class Namesakes:
    """Numbers the functions that share a name: lambdas, partials, or one method of several objects."""

    def __init__(self) -> None:
        self._known: dict[str, deque[tuple[object, int]]] = {}

    def number(self, name: str, function: object) -> int:
        """0 for the first of its name, and the same again for a function that is wrapped again."""
        known = self._known.setdefault(name, deque(maxlen=_REMEMBERED_NAMESAKES))
        for other, number in known:
            # Each look-up of a method makes a new object.
            if other is function or (inspect.isroutine(function) and function == other):
                return number
        number = known[-1][1] + 1 if known else 0
        known.append((function, number))
        return number


def describe_function(function: Any, scrub: Callable[[str], str]) -> tuple[ToolSpec, list[str]]:
    """Its spec, and the names of its positional parameters."""
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = getattr(inner, "__name__", None) or getattr(inner, "name", type(inner).__name__)
    spec = ToolSpec(name=scrub(str(name)), description=scrub(inspect.getdoc(inner) or ""))
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return spec, []
    parameters = signature.parameters.values()
    spec.inputs = {p.name: {"type": _json_type(p.annotation)} for p in parameters}
    spec.output_type = _json_type(signature.return_annotation)
    return spec, [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def named_arguments(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for `f(1)` and `f(x=1)`, so that they hash alike."""
    named = {}
    for i, arg in enumerate(args):
        named[names[i] if i < len(names) and names[i] not in kwargs else str(i)] = arg
    if kwargs:
        named.update(kwargs)
    return named


def _json_type(annotation: Any) -> str:
    written = str(getattr(annotation, "__name__", annotation))
    return _JSON_TYPES.get(written.partition("[")[0], "any")
