"""The pieces of work that sources come down to. They pickle, so that any process can do them."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from msgspec import Struct

from loudly.checking.walking import Skipped
from loudly.importers.reading import read_runs, read_stream
from loudly.settings import Privacy
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

if TYPE_CHECKING:
    from loudly.store.base import Store

T = TypeVar("T")

# Opening and checking even the smallest run costs about as much as reading this many bytes.
_OVERHEAD = 2**15


class File(Struct, frozen=True):
    name: str
    size: int
    in_folder: bool = False


class Piped(Struct, frozen=True):
    name: str = "-"


class Stored(Struct, frozen=True):
    # The run's id.
    name: str


class FolderEnd(Struct, frozen=True):
    name: str
    # Some file in it was reached another way, or was already reported.
    read_before: bool


class Done(Struct, Generic[T], frozen=True):
    source: str
    value: T


WorkItem = File | Piped | Stored | FolderEnd | Skipped | Unreadable


def weight(item: WorkItem) -> int:
    """Roughly how much work it is, in bytes."""
    if isinstance(item, File):
        return item.size + _OVERHEAD
    return _OVERHEAD if isinstance(item, Stored) else 0


@dataclass
class ItemReader(Generic[T]):
    function: Callable[[Run], T]
    privacy: Privacy
    format: str | None
    store_folder: Path | None = None

    @cached_property
    def _store(self) -> "Store":
        from loudly.store.opening import open_store

        return open_store(self.store_folder)

    def read(self, item: WorkItem) -> Iterator[Done[T] | Skipped | Unreadable]:
        if isinstance(item, Skipped | Unreadable):
            yield item
        elif not isinstance(item, FolderEnd):
            for found in self._found(item):
                yield Done(found.source, self.function(found)) if isinstance(found, Run) else found

    def lost(self, item: WorkItem) -> list[Done[T] | Skipped | Unreadable]:
        """What stands for an item whose process died."""
        if isinstance(item, File | Stored):
            return [Unreadable(item.name, "the process that was to read it died, perhaps for lack of memory")]
        return list(self.read(item))

    def _restore_notes(self, run: Run, path: Path) -> None:
        """A file out of some store has them beside its events."""
        from loudly.importers.privacy_filter import PrivacyFilter
        from loudly.store import run_files

        if path.suffix == run_files.SUFFIX:
            run_files.read_notes(run, path)
            run.notes = list(map(PrivacyFilter(self.privacy).scrub, run.notes))

    def _found(self, item: File | Piped | Stored) -> Iterator[Run | Skipped | Unreadable]:
        try:
            if isinstance(item, Stored):
                yield self._store.read(item.name)
            elif isinstance(item, File):
                runs = read_runs(
                    item.name, privacy=self.privacy, format=self.format, in_folder=item.in_folder
                )
                for number, run in enumerate(runs):
                    if number == 0 and isinstance(run, Run) and run.start.imported:
                        self._restore_notes(run, Path(item.name))
                    yield run
            elif item != Piped():
                yield from read_runs(item.name, privacy=self.privacy, format=self.format)
            elif sys.stdin is None or sys.stdin.isatty():
                yield Unreadable("-", "nothing is piped in")
            else:
                yield from read_stream(sys.stdin.buffer, "-", privacy=self.privacy, format=self.format)
        except NotATrace as error:
            in_folder = isinstance(item, File) and item.in_folder
            yield Skipped(error.source, error.reason) if in_folder else NotATrace(error.source, error.reason)
        except Unreadable as error:
            # A fresh one, since a traceback would keep the file's content alive.
            yield Unreadable(error.source, error.reason)
        except OSError as error:
            yield Unreadable(item.name, error.strerror or str(error))
