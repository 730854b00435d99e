"""A run is alive while its recorder holds a lock on its file. The OS lets go however the process ends."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    # A Windows lock bars readers from the bytes that it covers, so it sits far past the content.
    _LOCKED_BYTE = 1 << 40

    def hold(descriptor: int) -> None:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _is_held(path: str | os.PathLike[str]) -> bool:
        with Path(path).open("rb", buffering=0) as file:
            file.seek(_LOCKED_BYTE)
            try:
                file.read(1)
            except PermissionError:
                return True
        return False

else:
    import fcntl

    def hold(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _is_held(path: str | os.PathLike[str]) -> bool:
        with Path(path).open("rb", buffering=0) as file:
            try:
                # Shared, so that two readers never take each other for the recorder.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


def is_alive(path: str | os.PathLike[str]) -> bool:
    try:
        return Path(path).is_file() and _is_held(path)
    except OSError:
        return False
