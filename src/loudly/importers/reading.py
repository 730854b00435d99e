"""From a file or a stream to its runs, whatever the format."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from loudly.importers.files.opening import IN_MEMORY, binary_refusal, is_large_binary, opened
from loudly.importers.files.stderr_lines import without_stderr
from loudly.importers.registry import crash, detect, importer
from loudly.importers.source import HEAD_ITEMS, Source
from loudly.settings import Privacy
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

_WRAPPED_JSON = re.compile(r"\s*(?:(?:```|//|#)[^\n]*\n\s*)+[\[{]\s*[{\"]")


def read_runs(
    path: str | os.PathLike[str],
    *,
    privacy: Privacy | None = None,
    format: str | None = None,
    in_folder: bool = False,
) -> Iterator[Run]:
    """The runs in a file. Raises `NotATrace` if it is in no known format, `Unreadable` if it is broken.

    `in_folder` says that its whole folder is being read. A part of another file's run is then `NotATrace`.
    """
    name, path = os.fspath(path), Path(path)
    try:
        with path.open("rb") as file, opened(file, name, path, privacy) as source:
            source.in_folder = in_folder
            yield from _runs(source, format)
    except OSError as error:
        raise Unreadable(name, _cause(error)) from None


def read_stream(
    binary_file: IO[bytes], source: str, *, privacy: Privacy | None = None, format: str | None = None
) -> Iterator[Run]:
    """As `read_runs`, for a pipe or an upload. `source` names it in messages."""
    try:
        with opened(binary_file, source, None, privacy) as content:
            yield from _runs(content, format)
    except OSError as error:
        raise Unreadable(source, _cause(error)) from None


def _cause(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def _runs(source: Source, forced: str | None) -> Iterator[Run]:
    source = without_stderr(source)
    name = forced or detect(source)
    if name is None:
        raise _refusal(source)
    # Each run waits for the next, so that the last can carry a note about the file's end.
    waiting: Run | None = None
    failure: Unreadable | None = None
    try:
        for run in importer(name).read(source):
            if not isinstance(run, Run):
                raise TypeError(f"it gave a {type(run).__name__} in place of a Run")
            if waiting:
                yield _noted(waiting, source)
            waiting = run
    except Unreadable as error:
        failure = error
    except Exception as error:
        failure = crash(name, source, error)
    if waiting:
        yield _noted(waiting, source)
    if failure:
        raise failure
    if not waiting and forced:
        fault = source.json_fault
        raise source.unreadable(fault) if fault else NotATrace(source.name, f"no run in the {name} format")
    if not waiting:
        raise source.unreadable(source.json_fault or f"in the {name} format, but it holds no run")


def _noted(run: Run, source: Source) -> Run:
    run.notes += [note for note in source.notes if note not in run.notes]
    return run


def _refusal(source: Source) -> Unreadable:
    if refusal := binary_refusal(source):
        return refusal
    if is_large_binary(source):
        return NotATrace(source.name, "binary data in no trace format that loudly knows")
    # Many whole items that are no trace's settle it, whatever may be broken far behind them.
    is_settled = source.size > IN_MEMORY and len(source.head) == HEAD_ITEMS
    if not is_settled and (fault := source.json_fault):
        return source.unreadable(fault)
    start = source.start(4096).decode(source.encoding, "replace")
    if source.head or start.strip() in ("[]", "{}"):
        return NotATrace(source.name, "JSON, but in no trace format that loudly knows")
    if not start.strip() and not source.text.strip():
        return NotATrace(source.name, "it is empty")
    if _WRAPPED_JSON.match(start):
        return NotATrace(source.name, "a code fence or a comment stands before the JSON: remove it")
    return NotATrace(source.name, "text in no trace format that loudly knows")
