"""The default store: a folder of run files, and an index of them in SQLite."""

from loudly.store.folder.store import FolderStore

__all__ = ["FolderStore"]
