"""Checks that a framework has what its adapter relies on, so that no run is half watched."""

import inspect
from pkgutil import resolve_name


def require_internal(name: str, *parameters: str) -> None:
    """`name` is `module:attribute`. Call it on import: `watch` explains the `ImportError`."""
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ImportError(f"it has no `{name}`") from error
    for parameter in parameters:
        if parameter not in inspect.signature(found).parameters:
            raise ImportError(f"its `{name}` takes no `{parameter}`")
