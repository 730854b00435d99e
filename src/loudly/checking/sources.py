"""From what a person names (files, folders, `-`, ids, prefixes, `last`) to runs."""

import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from loudly import settings
from loudly.checking.walking import Skipped, exists, matches, walk
from loudly.checking.work_items import Done, File, FolderEnd, ItemReader, Piped, Stored, WorkItem, weight
from loudly.importers.registry import validate_format
from loudly.pool import cores, ordered_map
from loudly.rules.registry import validate
from loudly.rules.stored_run import check_run
from loudly.settings.folders import named_store, using_store
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run

if TYPE_CHECKING:
    from loudly.store.base import Store

__all__ = ["EmptyStore", "Found", "Skipped", "Sources", "check"]

T = TypeVar("T")
Found = Run | Skipped | Unreadable
# Told how many files or stored runs are done, and of how many.
Progress = Callable[[int, int], None]

_IDS_NAMED = 5
_DATABASE = re.compile(r"\s*postgres[\w+]*://", re.IGNORECASE)
# In bytes. Below this, starting processes costs more than they save.
WORTH_A_POOL = 16 * 2**20


class EmptyStore(Unreadable):
    def __init__(self, source: str) -> None:
        super().__init__(source, "no runs yet: record one with `loudly.watch(agent)`, or try `loudly demo`")


def check(path: str | os.PathLike[str], *, format: str | None = None, **options: Any) -> list[Report]:
    """Check the runs in a file or folder, or a stored run by its id, a prefix of it, or "last".

    `options` are the limits of `watch`, with `select` and `ignore`. They override what a run recorded.
    `format` names the files' format, in place of detection.
    Raises `Unreadable` when a source cannot be read, or holds no trace.
    """
    loaded = settings.load(options)
    validate(loaded.options)
    reports = []
    for found in Sources([os.fspath(path)], loaded.privacy, format=format):
        if isinstance(found, Unreadable):
            raise found
        if isinstance(found, Run):
            reports.append(check_run(found, options))
    return reports


class Sources:
    """Yields one run at a time, and each failure in its place, so that one bad file stops no other."""

    def __init__(
        self,
        names: Sequence[str],
        privacy: settings.Privacy | None = None,
        *,
        format: str | None = None,
        local: bool = False,
        narrow: "Callable[[Store], Collection[str]] | None" = None,
    ) -> None:
        """Without `names` it reads the whole store.

        With `local`, the store is the folder where runs are recorded, whatever LOUDLY_STORE names.
        `narrow` gives the ids that are worth reading of the whole store.
        """
        validate_format(format)
        self._names = names
        self._privacy = privacy or settings.load().privacy
        self._format = format
        self._narrow = narrow
        self._store_folder = settings.store_folder() if local else None
        self._seen: set[str] = set()

    @cached_property
    def store(self) -> "Store":
        from loudly.store.opening import open_store

        return open_store(self._store_folder)

    def __iter__(self) -> Iterator[Found]:
        return self.map(_itself, parallel=False)

    def one(self) -> Run:
        """The only run of the only source. Raises `Unreadable` if it holds none, or several."""
        runs = []
        for found in islice((each for each in self if not isinstance(each, Skipped)), 2):
            if isinstance(found, Unreadable):
                raise found
            runs.append(found)
        if len(runs) != 1:
            several = "this holds several runs: `loudly import` it, then name one by its id"
            raise Unreadable(self._names[0], several if runs else "this holds no run")
        return runs[0]

    def map(
        self, function: Callable[[Run], T], *, parallel: bool = True, progress: Progress | None = None
    ) -> Iterator[T | Skipped | Unreadable]:
        """`function` of each run, in order. With much to read it runs in other processes, so must pickle."""
        self._seen.clear()
        items = list(self._work_items())
        reader = ItemReader(function, self._privacy, self._format, self._store_folder)
        total = sum(isinstance(item, File | Stored) for item in items)
        done, holds_traces = 0, False
        for item, results in zip(items, _results(reader, items, parallel), strict=True):
            if isinstance(item, FolderEnd):
                if not (holds_traces or item.read_before):
                    yield NotATrace(item.name, "this folder holds no traces")
                holds_traces = False
            for found in results:
                holds_traces |= isinstance(item, File) and item.in_folder and not isinstance(found, Skipped)
                if not isinstance(found, Done):
                    yield found
                elif not isinstance(item, Stored) or self._is_new(found.source):
                    yield found.value
            done += isinstance(item, File | Stored)
            if progress:
                progress(done, total)

    def _work_items(self) -> Iterator[WorkItem]:
        if not self._names:
            yield from _errors_as_items(self.store.location, self._whole_store())
        for name in dict.fromkeys(self._names):
            yield from _errors_as_items(name, self._items_named(name))

    def _items_named(self, name: str) -> Iterator[WorkItem]:
        if name == "-":
            yield Piped()
        elif name == "last":
            yield Stored(self._stored_ids(newest=1)[0])
        elif not name:
            raise Unreadable('""', "an empty name is no file and no run")
        elif "://" in name and name.startswith(f"{self.store.location}#"):
            yield Stored(self._id_for(name.rpartition("#")[2]))
        elif _DATABASE.match(name):
            raise Unreadable("postgresql://...", "a database is no source: name it with --store")
        elif found := matches(name):
            for match in found:
                yield from _errors_as_items(match, self._items_at(match))
        elif not exists(name):
            yield Stored(self._id_for(name))
        else:
            yield from self._items_at(name)

    def _items_at(self, name: str) -> Iterator[WorkItem]:
        status = Path(name).stat()
        if stat.S_ISDIR(status.st_mode):
            yield from self._items_in_folder(name)
        elif self._is_new(name):
            yield File(name, status.st_size) if stat.S_ISREG(status.st_mode) else Piped(name)

    def _whole_store(self) -> Iterator[WorkItem]:
        ids = self._stored_ids()
        if self._narrow is not None:
            # Nobody can tell whether a damaged run would have been chosen.
            yield from self.store.damaged()
            chosen = self._narrow(self.store)
            ids = [each for each in ids if each in chosen]
        yield from map(Stored, ids)

    def _stored_ids(self, newest: int | None = None) -> list[str]:
        if ids := self.store.ids(newest):
            return ids
        raise EmptyStore(self.store.location)

    def _id_for(self, name: str) -> str:
        ids = self.store.matching(name)
        if name in ids:
            return name
        if len(ids) > 1:
            named = ", ".join(ids[:_IDS_NAMED]) + (", ..." if len(ids) > _IDS_NAMED else "")
            raise Unreadable(name, f"{len(ids)} runs start with this ({named}): give more of the id")
        if ids:
            return ids[0]
        if os.sep in name or "." in name:
            raise Unreadable(name, "no such file or folder")
        from loudly.store.folder import FolderStore

        local, advice = FolderStore(settings.store_folder()), "see `loudly list`"
        if local.location != self.store.location and local.matching(name):
            advice = f"it was recorded here, so add `--store {local.location}`, or import it"
        raise Unreadable(name, f"no such file, and no such run in {self.store.location}: {advice}")

    def _items_in_folder(self, name: str) -> Iterator[WorkItem]:
        read_before = False
        for entry in walk(name):
            if not isinstance(entry, Path):
                read_before |= isinstance(entry, Unreadable)
                yield entry
            elif self._is_new(str(entry)):
                item = _item_in_folder(entry)
                read_before |= isinstance(item, Unreadable)
                yield item
            else:
                read_before = True
        yield FolderEnd(name, read_before)

    def _is_new(self, path: str) -> bool:
        """A file that is reached twice, say by name and through its folder, counts once."""
        real = os.path.realpath(path)
        is_new = real not in self._seen
        self._seen.add(real)
        return is_new


def _errors_as_items(source: str, found: Iterator[WorkItem]) -> Iterator[WorkItem]:
    try:
        yield from found
    except Unreadable as error:
        yield error
    except OSError as error:
        yield Unreadable(source, error.strerror or str(error))


def _itself(run: Run) -> Run:
    return run


def _item_in_folder(path: Path) -> WorkItem:
    try:
        status = path.stat()
    except OSError as error:
        return Unreadable(str(path), error.strerror or str(error))
    # Opening a named pipe would wait for ever.
    if not stat.S_ISREG(status.st_mode):
        return Skipped(str(path), "not a regular file")
    return File(str(path), status.st_size, in_folder=True)


def _results(
    reader: ItemReader[T], items: list[WorkItem], parallel: bool
) -> Iterator[Iterable[Done[T] | Skipped | Unreadable]]:
    weights = list(map(weight, items))
    # A pipe is this process's alone, and one file is not shared out.
    shareable = parallel and not any(isinstance(item, Piped) for item in items)
    if shareable and sum(weights) - max(weights, default=0) >= WORTH_A_POOL and cores() > 1:
        return ordered_map(partial(_in_worker, reader, named_store()), items, reader.lost, weights)
    return map(reader.read, items)


def _in_worker(reader: ItemReader[T], store: str, item: WorkItem) -> list[Done[T] | Skipped | Unreadable]:
    with using_store(store):
        return list(reader.read(item))
