"""Where a store notes how much of each run an endpoint has. `prune` needs this without the `otel` extra."""

from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

from loudly.render.spans import trace_id

# Hidden, so that reading the store as a folder passes over it.
_FOLDER = ".sent"


def note_path(store: Path, url: str, run_id: str) -> Path:
    return store / _FOLDER / blake2b(url.encode(), digest_size=16).hexdigest() / trace_id(run_id)


def delete_notes(store: Path, run_ids: Iterable[str]) -> None:
    """For every endpoint."""
    names = set(map(trace_id, run_ids))
    for note in store.glob(f"{_FOLDER}/*/*"):
        if note.name in names:
            note.unlink(missing_ok=True)
