"""A folder of OpenHands' completion logs.

Each file is one request, and repeats the history before it. One log alone reads as `openai`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from loudly.importers.chats.records import read_chats
from loudly.importers.json_values import as_dict
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace
from loudly.trace.run import Run

# The model's name, and the time of the request.
_LOG_FILE = re.compile(r".+-(\d{10}\.\d+)(?:-\w+)?\.json")


def recognises(source: Source) -> bool:
    is_named_so = source.in_folder and source.path and _LOG_FILE.fullmatch(source.path.name)
    return bool(is_named_so) and any(
        {"messages", "response", "kwargs"} <= as_dict(v).keys() for v in source.head
    )


def read(source: Source) -> Iterator[Run]:
    if not (source.path and recognises(source)):
        yield from read_chats(source, "openai")
        return
    logs = _logs(source.path.parent, source.path.parent.stat().st_mtime_ns)
    if source.path not in logs:
        yield from read_chats(source, "openai")
        return
    if source.path != logs[-1]:
        raise NotATrace(source.name, f"a part of the run that ends in {logs[-1].name}")
    with TemporaryFile() as joined:
        for path in logs:
            joined.write(path.read_bytes() + b"\n")
        runs = list(read_chats(whole := Source(source.name, joined, source.path, source.privacy), "openai"))
    source.notes += whole.notes
    if len(runs) == 1:
        # It is the run that its last log gives alone, with the tokens of the others.
        runs[0].start.run_id = next(read_chats(source, "openai")).id
    yield from runs


@lru_cache(maxsize=1)
def _logs(folder: Path, changed: int) -> list[Path]:
    """The whole logs in the order of time. A broken one is left to be reported by itself.

    Every file of the folder asks for them, so they are kept until the folder has `changed`.
    """
    named = [(float(log[1]), path) for path in folder.iterdir() if (log := _LOG_FILE.fullmatch(path.name))]
    return [path for _, path in sorted(named) if path.is_file() and not path.is_symlink() and _is_log(path)]


def _is_log(path: Path) -> bool:
    try:
        return {"messages", "response", "kwargs"} <= as_dict(msgspec.json.decode(path.read_bytes())).keys()
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return False
