"""The default store: one run file a run, at `runs/<id>.jsonl` in a folder, and an index of them."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from loudly.store import admission, run_files
from loudly.store.base import Receipt
from loudly.store.drafts import FolderDrafts
from loudly.store.indexed import IndexedStore
from loudly.store.keys import id_range
from loudly.store.locking import locked
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run
from loudly.trace.runfile import is_alive, journal
from loudly.trace.runfile.appending import prepare_folder

if TYPE_CHECKING:
    from loudly.store.folder.index import Index
    from loudly.store.tables import Tables

_T = TypeVar("_T")


class FolderStore(IndexedStore):
    def __init__(self, folder: Path) -> None:
        self._runs = folder / "runs"
        self.location = str(folder)
        self.drafts = FolderDrafts(folder)

    @cached_property
    def _index(self) -> "Index":
        from loudly.store.folder.index import Index

        return Index(self._runs.parent)

    def ids(self, newest: int | None = None) -> list[str]:
        # A damaged run keeps its place, so that `last` reports it rather than pass for an older run.
        sql = "SELECT id FROM files ORDER BY time DESC, id DESC LIMIT ?"
        found = self._ask(lambda tables: list(tables.db.execute(sql, (newest or -1,))))
        return [run_id for (run_id,) in reversed(found)]

    def matching(self, prefix: str) -> list[str]:
        # Listing a large store takes long.
        if admission.safe_id(prefix) == prefix and os.path.lexists(self.path(prefix)):
            return [prefix]
        ids = sorted(run_id for run_id, _ in run_files.listing(self._runs) if run_id.startswith(prefix))
        return [prefix] if prefix in ids else ids

    def starting_with(self, prefixes: Iterable[str]) -> set[str]:
        sql, ranges = "SELECT id FROM files WHERE id >= ? AND id < ?", list(map(id_range, prefixes))
        return self._ask(
            lambda tables: {run_id for ends in ranges for (run_id,) in tables.db.execute(sql, ends)}
        )

    def read(self, run_id: str) -> Run:
        return run_files.read(self.path(run_id))

    def path(self, run_id: str) -> Path:
        name = f"{run_id}{run_files.SUFFIX}"
        if Path(name).name != name or "\0" in name:
            raise Unreadable(run_id, "this is not the id of a run")
        return self._runs / name

    def add(self, run: Run) -> Receipt:
        prepare_folder(self._runs)
        with locked(self._runs / ".lock"):
            admitted, is_new = admission.admit(run, self._stored)
            path = self.path(admitted.id)
            if added := is_new and not is_alive(path):
                run_files.write(admitted, path)
        return Receipt(admitted.id, admitted.start.job, added)

    def put(self, run: Run) -> Receipt:
        run = admission.as_named(run)
        path = self.path(run.id)
        prepare_folder(self._runs)
        with locked(self._runs / ".lock"):
            if added := not is_alive(path):
                run_files.write(run, path)
        return Receipt(run.id, run.start.job, added)

    def delete(self, run_ids: Iterable[str]) -> list[str]:
        deleted = []
        for run_id, path in [(run_id, self.path(run_id)) for run_id in run_ids]:
            if not is_alive(path):
                try:
                    with journal.noting(path):
                        path.unlink()
                except FileNotFoundError:
                    continue
                deleted.append(run_id)
        if unfinished := run_files.unfinished(self._runs):
            # With the lock held, those that remain are what killed processes left.
            with locked(self._runs / ".lock"):
                for path in unfinished:
                    path.unlink(missing_ok=True)
        # The index holds some of their text, which should not outlive them until the next reader.
        self.count()
        return deleted

    def damaged(self, since_run: str | None = None) -> list[Unreadable]:
        sql = (
            "SELECT id, fault FROM files AS damaged WHERE watch <> '' AND fault IS NOT NULL AND NOT EXISTS ("
            "SELECT 1 FROM files WHERE id = ? AND (time, id) > (damaged.time, damaged.id)) ORDER BY id"
        )
        found = self._ask(lambda tables: list(tables.db.execute(sql, (since_run,))))
        # A recorder's file is empty for a moment.
        paths = ((self.path(run_id), fault) for run_id, fault in found)
        return [Unreadable(str(path), fault) for path, fault in paths if not is_alive(path)]

    def _ask(self, question: "Callable[[Tables], _T]") -> _T:
        return self._index.ask(question)

    def _source(self, run_id: str) -> str:
        return str(self.path(run_id))

    def _stored(self, run_id: str) -> Run | None:
        path = self.path(run_id)
        # An empty file is what a power cut leaves of an import.
        return self.read(run_id) if path.exists() and path.stat().st_size else None
