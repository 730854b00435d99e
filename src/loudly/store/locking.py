"""One at a time, across processes and threads. The OS lets go however a process ends."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loudly.trace.runfile import liveness


@contextmanager
def locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not _take(descriptor):
            time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        liveness.hold(descriptor)
    except OSError as error:
        # Windows refuses where others wait. Any other failure is a file system without locks.
        return not (sys.platform == "win32" and isinstance(error, PermissionError))
    return True
