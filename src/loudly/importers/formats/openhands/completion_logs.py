"""A folder of OpenHands' completion logs.

Each file is one request, and repeats the history before it. One log alone reads as `openai`.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from loudly.importers.chats.reading import read_chats
from loudly.importers.json_values import as_dict
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace
from loudly.trace.run import Run

# The model's name, and the time of the request.
_LOG_FILE = re.compile(r".+-(\d{10}\.\d+)(?:-\w+)?\.json")


def recognises(source: Source) -> bool:
    is_named_so = source.in_folder and source.path and _LOG_FILE.fullmatch(source.path.name)
    return bool(is_named_so) and any(map(_is_log, source.head))


def read(source: Source) -> Iterator[Run]:
    folder = source.path.parent if source.path and recognises(source) else None
    logs = _logs(folder, folder.stat().st_mtime_ns) if folder else []
    if source.path not in logs:
        yield from read_chats(source, "openai")
        return
    if source.path != logs[-1]:
        raise NotATrace(source.name, f"a part of the run that ends in {logs[-1].name}")
    with TemporaryFile() as joined:
        for path in logs:
            joined.write(Source(path.name, path.read_bytes()).text.encode() + b"\n")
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
    return [path for _, path in sorted(named) if _is_whole_log(path)]


def _is_log(value: Any) -> bool:
    return {"messages", "response", "kwargs"} <= as_dict(value).keys()


def _is_whole_log(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    try:
        log = Source(path.name, path.read_bytes())
    except OSError:
        return False
    return len(log.head) == 1 and _is_log(log.head[0]) and not log.json_fault
