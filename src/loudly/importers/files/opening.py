"""From an open file or a pipe to a `Source`: unpacked, and within the limits."""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from loudly.importers.files.decompression import inflate
from loudly.importers.source import CHUNK, Source
from loudly.settings import Privacy
from loudly.trace.errors import NotATrace, Unreadable

# Of one file, once unpacked.
MAX_BYTES = 2**30
# Larger content is read from disk piece by piece.
IN_MEMORY = 8 * 2**20
# Traces shrink far less than this, and gzip's own ceiling is about 1,000. Small content may shrink freely.
MAX_RATIO = 500
_RATIO_FROM = 32 * 2**20
# Those that no terminal's output has. A tenth of random bytes are such, and a log may hold a few.
_CONTROLS = re.compile(r"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_MOST_CONTROLS = 0.04
_GZIP = b"\x1f\x8b"
_OTHER_PACKINGS = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh9": "bzip2"}


@contextmanager
def opened(file: IO[bytes], name: str, path: Path | None, privacy: Privacy | None) -> Iterator[Source]:
    status = os.fstat(file.fileno()) if path else None
    on_disk = status.st_size if status and stat.S_ISREG(status.st_mode) else 0
    chunks: Iterator[bytes] = iter(partial(file.read, CHUNK), b"")
    # A read that asks for far more than there is has the system map fresh memory for each file.
    first = file.read(min(on_disk + 1, CHUNK) if on_disk else CHUNK)
    if 0 < len(first) == on_disk <= min(IN_MEMORY, MAX_BYTES) and not first.startswith(_GZIP):
        yield Source(name, first, path, privacy)
        return
    if len(first) == 1:
        first += next(chunks, b"")
    chunks = chain([first], chunks)
    notes: list[str] = []
    if first.startswith(_GZIP):
        chunks = _unzipped(chunks, name, notes)
    elif on_disk > MAX_BYTES:
        raise _too_large(name, first)
    elif on_disk > IN_MEMORY:
        yield Source(name, file, path, privacy)
        return
    chunks = _limited(chunks, name)
    held, size = [], 0
    for chunk in chunks:
        held.append(chunk)
        if (size := size + len(chunk)) > IN_MEMORY:
            break
    else:
        data = b"".join(held)
        held.clear()
        yield Source(name, data, path, privacy, notes)
        return
    from tempfile import TemporaryFile

    with TemporaryFile() as copy:
        copy.writelines(chain(held, chunks))
        held.clear()
        yield Source(name, copy, path, privacy, notes)


def binary_refusal(source: Source) -> NotATrace | None:
    start = source.start(4096)
    for magic, packing in _OTHER_PACKINGS.items():
        if start.startswith(magic):
            return NotATrace(source.name, f"packed with {packing}: unpack it, or pipe its content in as `-`")
    if start[257:262] == b"ustar":
        return NotATrace(source.name, "a tar archive: unpack it, and name the folder")
    text = start.decode(source.encoding, "replace").lstrip()
    # Zeros among its first bytes make a video pass for UTF-32, which it then fails to be.
    is_binary = "\x00" in text or (0 in start[:2] and "\ufffd" in text[:-1])
    if is_binary and not text.startswith(("[", "{")):
        return NotATrace(source.name, "binary data in no trace format that loudly knows")
    return None


def is_large_binary(source: Source) -> bool:
    """Whether its first bytes rule out text, so that the rest need not be searched for a log."""
    if source.size <= CHUNK:
        return False
    # A log that was truncated under its writer starts with zeros, however many.
    start = next((chunk for chunk in source.chunks() if chunk.count(0) < len(chunk)), b"")
    text = start.decode(source.encoding, "replace").lstrip("\x00")[: 2**16]
    if text.lstrip().startswith(("[", "{")):
        return False
    return not start or len(_CONTROLS.findall(text)) > _MOST_CONTROLS * len(text) > 1


def _limited(chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    first, size = b"", 0
    for chunk in chunks:
        first = first or chunk
        if (size := size + len(chunk)) > MAX_BYTES:
            raise _too_large(name, first)
        yield chunk


def _too_large(name: str, start: bytes) -> Unreadable:
    refusal = Unreadable(name, f"larger than the limit of {MAX_BYTES // 2**20:,} MiB: split it")
    # OTLP's protobuf starts so. A video or a model's weights beside the traces is no reason to fail a check.
    return refusal if start.startswith(b"\n") else binary_refusal(Source(name, start)) or refusal


def _unzipped(chunks: Iterator[bytes], name: str, notes: list[str]) -> Iterator[bytes]:
    unpacked = 0
    try:
        for piece, packed in inflate(chunks):
            if (unpacked := unpacked + len(piece)) > max(_RATIO_FROM, MAX_RATIO * packed):
                raise Unreadable(name, f"unpacks to over {MAX_RATIO} times its size: unpack it yourself")
            yield piece
    except zlib.error as error:
        cause = str(error).rpartition(": ")[2]
        raise Unreadable(name, f"the gzip data is damaged: {cause}") from None
    except EOFError:
        if not unpacked:
            raise Unreadable(name, "the gzip data is cut off at its start") from None
        notes.append("the gzip data is cut off, and was read as far as it goes")
