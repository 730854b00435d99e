"""The agents as `review --due` last built them. No page builds an agent, so the viewer goes by these."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from loudly import settings
from loudly.studies.review.schedule import Built
from loudly.trace.runfile.appending import prepare_folder


def recall() -> dict[str, Built]:
    """By `KnownTask.identity`. The next `--due` mends a file that is missing or damaged."""
    try:
        return msgspec.json.decode(_path().read_bytes(), type=dict[str, Built])
    except (OSError, ValueError):
        return {}


def remember(built: Mapping[str, Built | None]) -> None:
    """None forgets one, whose agent could not be built. A store that cannot be written is no error."""
    before, path = recall(), _path()
    now = {task: each for task, each in {**before, **built}.items() if each}
    if now != before:
        with suppress(OSError):
            prepare_folder(path.parent)
            part = path.with_suffix(f".{os.getpid()}")
            part.write_bytes(msgspec.json.encode(now))
            part.replace(path)


def _path() -> Path:
    return settings.store_folder() / ".due" / "agents.json"
