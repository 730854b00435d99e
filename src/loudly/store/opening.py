"""Which store a command works on."""

import os
from functools import lru_cache

from loudly import settings
from loudly.settings.folders import named_store, user_path
from loudly.store.base import Store
from loudly.store.folder import FolderStore
from loudly.trace.errors import Unreadable


def open_store(location: str | os.PathLike[str] | None = None) -> Store:
    """A folder or a `postgresql://` URL; else the named store, or the project's. Touches nothing yet."""
    named = os.fspath(location or named_store()).strip()
    if named.startswith(("postgresql://", "postgres://")):
        return _shared(named)
    # Not repeated in the message, since it may hold a password.
    if "://" in named or "password=" in named or named.lower().startswith(("postgresql:", "postgres:")):
        raise Unreadable("the store", "name a folder, or a URL that starts with postgresql://")
    return FolderStore(user_path(named).absolute() if named else settings.store_folder())


@lru_cache(maxsize=4)
def _shared(url: str) -> Store:
    """One for a process, so that its connections are reused."""
    try:
        import psycopg  # noqa: F401
    except ImportError:
        how = 'run `pip install ".[postgres]"` in a clone of loudly, or `pip install "psycopg[binary]"`'
        raise Unreadable("the store", f"PostgreSQL needs psycopg: {how}") from None
    from loudly.store.postgres.store import PostgresStore

    return PostgresStore(url)
