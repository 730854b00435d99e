"""`tagged`: tags for the runs that begin in a block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from loudly.settings.tags import checked_tags

_tags: ContextVar[Mapping[str, str]] = ContextVar("loudly_tags", default=MappingProxyType({}))


@contextmanager
def tagged(tags: Mapping[str, object] | None = None, /, **more: object) -> Iterator[None]:
    """Add to the tags of the runs that begin in this block, in this thread or task.

        with loudly.tagged(user="u-17"):
            agent.run(task)

    Blocks nest. For the same name an inner block wins over an outer one, and both over `tags=`.
    """
    token = _tags.set({**_tags.get(), **checked_tags({} if tags is None else tags), **checked_tags(more)})
    try:
        yield
    finally:
        _tags.reset(token)


def current_tags() -> Mapping[str, str]:
    """Those of the `tagged` blocks around the caller."""
    return _tags.get()
