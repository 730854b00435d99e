"""Where reviews in progress are kept. They are people's work, so unlike an index they are never rebuilt."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from loudly.store.locking import locked
from loudly.trace.errors import Unreadable
from loudly.trace.runfile.appending import prepare_folder


class Drafts(Protocol):
    """Bytes by key. A key is letters and digits. Methods raise `Unreadable`."""

    def get(self, key: str) -> bytes | None: ...

    def unsaved(self) -> dict[str, bytes]: ...

    def editing(self, key: str) -> AbstractContextManager["Edit"]:
        """One at a time, across servers. What is written is durable once the block has ended."""


class Edit(Protocol):
    def read(self) -> bytes | None: ...

    def write(self, body: bytes, *, saved: bool) -> None:
        """`saved` takes it out of `unsaved` for good."""

    def delete(self) -> None: ...


class FolderDrafts:
    """A file each, in `drafts/` of a store's folder."""

    def __init__(self, store_folder: Path) -> None:
        self._folder = store_folder / "drafts"

    def get(self, key: str) -> bytes | None:
        with self._named_faults():
            return _File(self._folder, key).read()

    def unsaved(self) -> dict[str, bytes]:
        with self._named_faults():
            paths = self._folder.iterdir() if self._folder.exists() else ()
            keys = [path.stem for path in paths if path.suffix == ".draft"]
            return {key: body for key in keys if (body := self.get(key)) is not None}

    @contextmanager
    def editing(self, key: str) -> Iterator[Edit]:
        with self._named_faults():
            prepare_folder(self._folder)
            with locked(self._folder / "drafts.lock"):
                yield _File(self._folder, key)

    @contextmanager
    def _named_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unreadable(str(self._folder), error.strerror or str(error)) from None


class _File:
    def __init__(self, folder: Path, key: str) -> None:
        self._draft, self._saved = folder / f"{key}.draft", folder / f"{key}.saved"

    def read(self) -> bytes | None:
        for path in (self._draft, self._saved):
            try:
                return path.read_bytes()
            except FileNotFoundError:
                continue
        return None

    def write(self, body: bytes, *, saved: bool) -> None:
        part = self._draft.with_suffix(".part")
        try:
            part.touch(0o600)
            with part.open("wb") as file:
                file.write(body)
                file.flush()
                os.fsync(file.fileno())
            part.replace(self._draft)
        finally:
            part.unlink(missing_ok=True)
        if saved:
            self._draft.replace(self._saved)

    def delete(self) -> None:
        self._draft.unlink(missing_ok=True)
