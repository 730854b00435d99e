"""Where the project, its store and a workspace are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from loudly.settings.options import SettingsError

_chosen_store: ContextVar[str | None] = ContextVar("chosen_store", default=None)


def project_folder() -> Path:
    """The nearest folder, from here upwards, that looks like a project. Else the current folder."""
    here = Path.cwd()
    for folder, marks, store in _places(here):
        # These, unlike Path's own, are calm about folders that we may not search.
        if any(map(os.path.exists, marks)) or os.path.isdir(store):  # noqa: PTH112
            return folder
    return here


@lru_cache(maxsize=1)
def _places(here: Path) -> list[tuple[Path, list[str], str]]:
    """Settings are loaded for each run, and making these paths costs more than looking at them."""
    marks = ("loudly.toml", "pyproject.toml", ".git")
    return [(up, [str(up / mark) for mark in marks], str(up / ".loudly")) for up in (here, *here.parents)]


def user_path(named: str | os.PathLike[str]) -> Path:
    """With `~` expanded. As in a shell, `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(named))  # noqa: PTH111 - Path's own raises for that


def store_folder() -> Path:
    named = os.environ.get("LOUDLY_DIR")
    return user_path(named).absolute() if named else project_folder() / ".loudly"


def named_store() -> str:
    """The folder or URL that `--store` names, else LOUDLY_STORE. Empty for the project's own store."""
    return (_chosen_store.get() or os.environ.get("LOUDLY_STORE", "")).strip()


@contextmanager
def using_store(location: str | None) -> Iterator[None]:
    """Names the store for this block. A URL may hold a password, so it is kept out of the environment."""
    token = _chosen_store.set(location)
    try:
        yield
    finally:
        _chosen_store.reset(token)


def run_file(store: Path, run_id: str) -> Path:
    """Where the recorder keeps a run."""
    return store / "runs" / f"{run_id}.jsonl"


def writable_folder(workspace: str | os.PathLike[str] | None) -> Path | None:
    """A workspace, which is made if it is not there."""
    if workspace is None:
        return None
    folder = user_path(workspace).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"`workspace` must be a folder: {folder}: {error.strerror}") from None
    return folder
