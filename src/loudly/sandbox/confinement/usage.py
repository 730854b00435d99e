# ruff: noqa: PTH123, PTH208
"""Finds the worker's processes in /proc, and measures their time and memory. Without /proc it finds none."""

import os

# A snapshot blocks this signal, which Linux never sends (SIGSTKFLT), so that the warden can tell it apart.
SNAPSHOT_MARK = 16


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on. Empty once the process is gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def started_at(pid: int) -> bytes | None:
    """Tells a process from a later one with the same id. None once it has ended."""
    fields = status(pid)
    return fields[19] if fields and fields[0] != b"Z" else None


def processes() -> list[int]:
    return [int(name) for name in names_in("/proc") if name.isdigit()]


def group_of(pid: int) -> int | None:
    """The process group of one of the worker's processes, and None for any other. For the warden only."""
    warden = os.getpid()
    try:
        return os.getpgid(pid) if pid > 0 and pid != warden and os.getsid(pid) == warden else None
    except OSError:
        return None


def members() -> list[int]:
    return [pid for pid in processes() if group_of(pid)]


def threads(pid: int) -> list[str]:
    return names_in(f"/proc/{pid}/task")


def cpu_ticks(pids: list[int]) -> int:
    return sum(int(ticks) for pid in pids for ticks in status(pid)[11:15])


def view_of(pid: int) -> str:
    """/proc/PID looks empty once the first thread has exited, while others may run on."""
    return f"/proc/{pid}/task/{(threads(pid) or [str(pid)])[-1]}"


def _sum_of(text: bytes, keys: tuple[bytes, ...]) -> int:
    return sum(int(line.split()[1]) for line in text.split(b"\n") if line.startswith(keys))


def _kilobytes(path: str, keys: tuple[bytes, ...]) -> int:
    return _sum_of(_read(path), keys)


def process_of(thread: int) -> int:
    return _sum_of(_read(f"/proc/{thread}/status"), (b"Tgid:",))


def unused_memory(pid: int) -> int:
    """Bytes of private, writable memory that the process has mapped and not touched."""
    text = _read(f"/proc/{pid}/status")
    return 1024 * max(_sum_of(text, (b"VmData:",)) - _sum_of(text, (b"RssAnon:", b"VmSwap:")), 0)


def held_by(pid: int) -> int:
    """Bytes that one process holds, with those that it shares and without mapped files."""
    return 1024 * _kilobytes(f"{view_of(pid)}/status", (b"RssAnon:", b"RssShmem:", b"VmSwap:"))


def memory(pids: list[int], cap: int) -> int:
    """Bytes held, without mapped files. Exact wherever `cap` is at stake: then pages shared after a fork
    count once, and those that only the snapshot holds do not count.
    """
    total = sum(map(held_by, pids))
    if total <= cap:
        return total
    # Exact, but the kernel walks every page for it.
    shares = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
    total = spared = 0
    for pid in pids:
        rollup = f"{view_of(pid)}/smaps_rollup"
        total += 1024 * _kilobytes(rollup, shares)
        if _is_snapshot(pid):
            # Code can wear the mark too, so only one process is spared, and only up to the cap.
            spared = max(spared, min(1024 * _kilobytes(rollup, (b"Private_Dirty:",)), cap))
    return total - spared


def _is_snapshot(pid: int) -> bool:
    return any(int(blocked) >> (SNAPSHOT_MARK - 1) & 1 for blocked in status(pid)[29:30])
