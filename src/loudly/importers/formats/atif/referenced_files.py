"""Finds the trajectories that an ATIF file refers to: each once, and only within that file's folder."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from loudly.importers.files.opening import MAX_BYTES
from loudly.importers.json_values import as_dict, as_list, as_text, first
from loudly.importers.source import CHUNK, Source

Trajectory = dict[str, Any]
_REFERENCE_KEYS = (b"trajectory_path", b"continued_trajectory_ref")


def is_trajectory(value: Any) -> bool:
    return as_text(as_dict(value).get("schema_version")).upper().startswith("ATIF")


def referring_files(folder: Path) -> Iterator[Path]:
    """The JSON files in a folder that may refer to others, told without decoding them."""
    for path in sorted(folder.glob("[!.]*.json")):
        with suppress(OSError):
            if path.is_file() and not path.is_symlink() and _names_a_reference(path):
                yield path


def _names_a_reference(path: Path) -> bool:
    with path.open("rb") as file:
        window = b""
        while chunk := file.read(CHUNK):
            window = window[-64:] + chunk
            if any(key in window for key in _REFERENCE_KEYS):
                return True
    return False


class ReferencedFiles:
    def __init__(self, source: Source, remark: Callable[[str], None]) -> None:
        # The files that were read, by their names as they were referred to.
        self.joined: dict[str, Path] = {}
        # How many of the trajectories that were referred to could not be read.
        self.missing = 0
        self._path = source.path
        self._remark = remark
        self._seen = {source.path.resolve()} if source.path else set()
        # None once it has been handed out.
        self._embedded: dict[str, Trajectory | None] = {}

    def add_embedded(self, trajectory: Trajectory) -> None:
        for inner in map(as_dict, as_list(trajectory.get("subagent_trajectories"))):
            self._embedded[_identity(inner)] = inner

    def subagent(self, reference: dict[str, Any]) -> Trajectory | None:
        name = _identity(reference)
        if name in self._embedded:
            found, self._embedded[name] = self._embedded[name], None
            return found
        if path := as_text(reference.get("trajectory_path")):
            return self.file(path)
        self.missing += 1
        self._remark(f"the sub-agent {name!r} is left out: no file is named for it")
        return None

    def file(self, reference: str) -> Trajectory | None:
        try:
            return self._load(reference)
        except FileNotFoundError:
            cause = "the file is missing"
        except OSError as error:
            cause = (error.strerror or "it cannot be opened").lower()
        except (ValueError, RuntimeError) as error:
            cause = str(error)
        self.missing += 1
        self._remark(f"the steps in {reference} are left out: {cause}")
        return None

    def _load(self, reference: str) -> Trajectory | None:
        path = self._locate(reference)
        if path in self._seen:
            return None
        self._seen.add(path)
        if path.stat().st_size > MAX_BYTES or not path.is_file():
            raise ValueError(f"it is no plain file of up to {MAX_BYTES // 2**20:,} MiB")
        neighbour = Source(reference, path.read_bytes())
        if not neighbour.head or not is_trajectory(neighbour.head[0]):
            raise ValueError(neighbour.json_fault or "it is no ATIF trajectory")
        for note in neighbour.notes:
            self._remark(f"{reference}: {note}")
        self.joined[reference] = path
        return as_dict(neighbour.head[0])

    def _locate(self, reference: str) -> Path:
        if self._path is None:
            raise ValueError("piped input has no folder to look in")
        folder = self._path.parent.resolve()
        # Judged by its spelling first: on Windows, to resolve a network path is to connect to it.
        spelled = PureWindowsPath(reference)
        if not (spelled.anchor or ".." in spelled.parts or "://" in reference):
            path = folder.joinpath(*spelled.parts).resolve()
            if path.is_relative_to(folder):
                return path
        raise ValueError("it lies outside this file's folder")


def _identity(trajectory: Trajectory) -> str:
    return as_text(first(trajectory, "trajectory_id", "session_id"))
