# ruff: noqa: PTH101, PTH118
"""chmod and utime, which Landlock does not guard: the warden does them for the worker, in its folders only.

Letting the worker's own call go on after a check would race with a thread that swaps the path. So the
warden opens the file, checks what it opened, and changes that.
"""

import ctypes
import errno
import os
import stat

from loudly.sandbox.confinement.disk import Disk
from loudly.sandbox.confinement.syscalls import call, peek

_WORKING_FOLDER, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX = 4096


def change(name: str, pid: int, arguments: list[int], disk: Disk) -> None:
    """Carry out the system call `name` for `pid`, or raise the OSError that it should see."""
    first, second, third, fourth = arguments[:4]
    if name == "chmod":
        target, value = _open(pid, _WORKING_FOLDER, first, 0), second
    elif name == "fchmod":
        target, value = _open(pid, first, 0, 0), second
    else:
        target, value = _open(pid, first, second, 0 if name == "fchmodat" else fourth), third
    try:
        if not disk.holds(target):
            raise OSError(errno.EPERM, "outside the writable folders")
        if os.geteuid() == 0 and os.fstat(target).st_uid != 0:
            raise OSError(errno.EPERM, "the warden does not lend out the rights of root")
        path = f"/proc/self/fd/{target}"
        if name == "utimensat":
            times = peek(pid, value, 32).ljust(32, b"\xff") if value else None
            call("utimensat", _WORKING_FOLDER, path.encode(), times, 0)
        elif stat.S_ISLNK(os.fstat(target).st_mode):
            raise OSError(errno.EOPNOTSUPP, "a link has no mode")
        else:
            # Never set-user-ID or set-group-ID.
            os.chmod(path, value & 0o1777)
    finally:
        os.close(target)


def _open(pid: int, folder: int, address: int, flags: int) -> int:
    folder = ctypes.c_int(folder).value
    base = f"/proc/{pid}/cwd" if folder == _WORKING_FOLDER else f"/proc/{pid}/fd/{folder}"
    path = os.fsdecode(peek(pid, address, _PATH_MAX).partition(b"\0")[0]) if address else ""
    if not path:
        if address and not flags & _EMPTY_PATH:
            raise OSError(errno.ENOENT, "empty path")
        return os.open(base, os.O_PATH)
    # libc names an open file this way.
    if path.startswith("/proc/self/"):
        path = path.replace("self", str(pid), 1)
    return os.open(os.path.join(base, path), os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0))
