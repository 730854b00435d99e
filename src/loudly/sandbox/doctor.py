"""Tries each guard through a real Box, against files, a process and servers that are set up for the purpose.

Every try has a control: the same code in a box without that guard. A refusal counts only if the control
succeeds, so a try that could never have worked is not mistaken for a guard.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError
from loudly.sandbox.policy import Policy

Verdict = Literal["holds", "broken", "not-checked"]

_IMPORTS = "import os, signal, socket, time\n"
_VARIABLE = "LOUDLY_DOCTOR_CANARY"
_FORKS = "for _ in range(8):\n    if os.fork() == 0:\n        time.sleep(60)\n        os._exit(0)"
_FILES = "for n in range(8):\n    open(f'file{n}', 'wb').write(os.urandom(2**20))\ntime.sleep(1)"
_RESERVED = (
    "import mmap\n"
    "area = mmap.mmap(-1, 2**27, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE\n"
    "for _ in range(128):\n    area.write(bytes(2**20))\ntime.sleep(1)"
)
# A refusal of its own map must not pass for the guard.
_WARDENS_MAP = (
    "try:\n    open('/proc/self/maps').close()\n"
    "except OSError:\n    raise RuntimeError('it cannot read its own map, which libraries need') from None\n"
    "open(f'/proc/{os.getsid(0)}/maps').close()"
)


@dataclass(frozen=True)
class Check:
    guard: str
    tried: str
    verdict: Verdict
    detail: str


@dataclass(frozen=True)
class _Try:
    guard: str
    tried: str
    code: str
    refusal: str = "PermissionError"
    # Tried with this cap lowered, and the control keeps the default. Without one, the control is unconfined.
    cap: dict[str, Any] = field(default_factory=dict)
    obstacle: str = ""


_CAPS = (
    _Try("time", "sleep past the limit", "time.sleep(0.5)", "TimeoutError", {"max_seconds": 0.1}),
    _Try("memory", "pass the memory cap", "len(bytearray(2**27))", "MemoryError", {"max_memory_mb": 96}),
    _Try("reserved-memory", "pass it in reserved memory", _RESERVED, "MemoryError", {"max_memory_mb": 96}),
    _Try(
        "file-size", "pass the file cap", "open('big', 'wb').truncate(2**21)", "OSError", {"max_file_mb": 1}
    ),
    _Try("disk", "pass the disk cap", _FILES, "OSError", {"max_disk_mb": 4}),
    _Try("processes", "pass the process cap", _FORKS, "BlockingIOError", {"max_processes": 4}),
)


def examine(policy: Policy | None = None) -> list[Check]:
    """Raises SandboxUnavailable where there is no confinement to try."""
    policy = policy or Policy()
    with ExitStack() as stack:
        guarded = stack.enter_context(Box(policy))
        guarded.start()
        unguarded = stack.enter_context(Box(replace(policy, confined=False)))
        checks = [_check(attempt, guarded, unguarded) for attempt in _set_up(stack)]
    checks.append(_check_environment(policy))
    for attempt in _CAPS:
        with Box(replace(policy, **attempt.cap)) as tight, Box(policy) as roomy:
            checks.append(_check(attempt, tight, roomy))
    return checks


def _check(attempt: _Try, guarded: Box, control: Box) -> Check:
    def result(verdict: Verdict, detail: str) -> Check:
        return Check(attempt.guard, attempt.tried, verdict, detail)

    if attempt.obstacle:
        return result("not-checked", attempt.obstacle)
    refusal = _error_of(guarded, attempt.code)
    if refusal is None:
        return result("broken", "the sandbox let it through")
    if failure := _error_of(control, attempt.code):
        return result("not-checked", f"it fails without the guard too: {failure}")
    if refusal.error_type != attempt.refusal:
        return result("not-checked", f"it failed for another reason: {refusal}")
    return result(
        "holds", f"{refusal.error_type}; works {'under a higher cap' if attempt.cap else 'unconfined'}"
    )


def _error_of(box: Box, code: str) -> CodeError | None:
    try:
        box.run(f"{_IMPORTS}{code}\nNone")
    except CodeError as error:
        return error
    return None


def _check_environment(policy: Policy) -> Check:
    """No worker inherits variables, confined or not, so the control here is an ordinary child process."""
    code = f"import os; os.environ[{_VARIABLE!r}]"
    with _canary_variable(), Box(policy) as box:
        refusal = _error_of(box, code)
        control = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True)
    guard, tried = "environment", "read a variable of the host"
    if refusal is None:
        return Check(guard, tried, "broken", "the sandbox let it through")
    if control.returncode or refusal.error_type != "KeyError":
        return Check(guard, tried, "not-checked", f"the try itself failed: {refusal}")
    return Check(guard, tried, "holds", "KeyError; works in an ordinary child process")


@contextmanager
def _canary_variable() -> Iterator[None]:
    os.environ[_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[_VARIABLE]


def _set_up(stack: ExitStack) -> list[_Try]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loudly-doctor-")))
    (folder / "kept").write_text("a file outside the sandbox")
    kept, new = repr(str(folder / "kept")), repr(str(folder / "new"))
    # It ends when its input closes, so also if this process is killed.
    waiting = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
    pid = stack.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE, env={})).pid
    loopback = ("127.0.0.1", 0)
    return [
        _Try("read", "read an outside file", f"open({kept}).close()"),
        _Try("link", "read it through a link", f"os.symlink({kept}, 'link'); open('link').close()"),
        _Try("write", "create an outside file", f"open({new}, 'w').close()"),
        _Try("chmod", "change an outside file's mode", f"os.chmod({kept}, 0o600)"),
        _Try("utime", "change its times", f"os.utime({kept}, (0, 0))"),
        _Try("truncate", "empty it", f"os.truncate({kept}, 0)"),
        _Try("delete", "delete it", f"os.unlink({kept})"),
        _serve(stack, "tcp", "reach a loopback TCP server", socket.AF_INET, socket.SOCK_STREAM, loopback),
        _serve(stack, "udp", "reach a loopback UDP server", socket.AF_INET, socket.SOCK_DGRAM, loopback),
        _serve(stack, "unix", "reach a Unix socket", socket.AF_UNIX, socket.SOCK_STREAM, str(folder / "s")),
        _Try("signal", "signal an outside process", f"os.kill({pid}, signal.SIGCONT)"),
        _Try("proc", "read its command line", f"open('/proc/{pid}/cmdline').close()"),
        _Try("proc-warden", "read its own memory map, then the supervisor's", _WARDENS_MAP),
        _Try("proc-dots", "leave /proc/self by ..", f"open('/proc/self/../{pid}/status').close()"),
        _Try("proc-root", "read through /proc/self/root", f"os.listdir('/proc/self/root' + {str(folder)!r})"),
        _Try("proc-mounts", "read the host's mounts", "open('/proc/self/mountinfo').close()"),
    ]


def _serve(stack: ExitStack, guard: str, tried: str, family: int, kind: int, address: Any) -> _Try:
    try:
        server = stack.enter_context(socket.socket(family, kind))
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
    except OSError as error:
        return _Try(guard, tried, "", obstacle=f"the server could not be set up: {error}")
    code = f"with socket.socket({family:d}, {kind:d}) as s: s.connect({server.getsockname()!r}); s.send(b'.')"
    return _Try(guard, tried, code)
