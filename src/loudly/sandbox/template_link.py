"""The host's hold on its templates: one for each list of preloaded modules, for as long as the host lives."""

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from loudly.sandbox import wire
from loudly.sandbox.confinement.usage import started_at
from loudly.sandbox.errors import PreloadFailed
from loudly.user_warnings import warn_user

# Given a home folder, a descriptor for the output, and the descriptors to pass on.
Spawn = Callable[[str, int, list[int]], subprocess.Popen[bytes]]

_IMPORT_SECONDS = 120
_FORK_SECONDS = 10


class Fork:
    """A template's child, with the part of `Popen` that the host needs."""

    def __init__(self, pid: int) -> None:
        self._pid, self._started = pid, started_at(pid)

    def _is_running(self) -> bool:
        return self._started is not None and started_at(self._pid) == self._started

    def wait(self, timeout: float = float("inf")) -> None:
        deadline = time.monotonic() + timeout
        while self._is_running():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("the warden", timeout)
            time.sleep(0.001)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            if self._is_running():
                os.kill(self._pid, signal.SIGKILL)


class TemplateLink:
    def __init__(self, modules: tuple[str, ...], path: tuple[str, ...], spawn: Spawn) -> None:
        self._modules, self._path, self._spawn = list(modules), list(path), spawn
        self._lock = threading.RLock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def start(self) -> socket.socket | None:
        """The line to a running template. None if none of the modules can be shared. Raises PreloadFailed."""
        with self._lock:
            if self._running and self._running[0].poll() is not None:
                self.stop()
            while self._modules and not self._running:
                report = self._import_modules()
                if report["type"] == "failed":
                    raise PreloadFailed(
                        f"`preload` names {report['module']}, which cannot be imported: {report['why']}"
                    )
                if report["type"] == "unshareable":
                    self._modules.remove(report["module"])
                    warn_user(
                        f"{report['module']} is not preloaded, since importing it {report['why']}. "
                        "Each sandbox imports it when its code does."
                    )
            return self._running[1] if self._running else None

    def _import_modules(self) -> dict[str, Any]:
        """Leaves the template running only if it is ready."""
        home = tempfile.mkdtemp(prefix="loudly-template-")
        report: dict[str, Any] = {}
        try:
            line, theirs = socket.socketpair()
            with theirs:
                theirs.setblocking(True)
                self._running = self._spawn(home, subprocess.DEVNULL, [theirs.fileno()]), line
            line.settimeout(_IMPORT_SECONDS)
            line.sendall(wire.for_worker(self._modules, self._path, (sys.prefix, sys.exec_prefix)))
            report = _receive(line)
            line.settimeout(_FORK_SECONDS)
        except OSError as error:
            why = f"it took over {_IMPORT_SECONDS} s" if isinstance(error, TimeoutError) else error
            raise PreloadFailed(f"`preload` could not import {', '.join(self._modules)}: {why}") from None
        finally:
            if report.get("type") != "ready":
                self.stop()
            shutil.rmtree(home, ignore_errors=True)
        return report

    def fork(self, output: int, descriptors: list[int]) -> Fork | None:
        """None if there is no template, or if it has just died: the next call replaces it."""
        with self._lock:
            if (line := self.start()) is None:
                return None
            try:
                socket.send_fds(line, [b"."], [output, *descriptors])
                return Fork(_receive(line)["pid"])
            except BaseException as error:
                self.stop()  # Its answer may yet come, and would be taken for the next one.
                if not isinstance(error, OSError):
                    raise
                return None

    def stop(self) -> None:
        """Its forks live on."""
        running, self._running = self._running, None
        if running:
            process, line = running
            with line, suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)  # A fork of the host may hold a copy.
            with suppress(PermissionError):  # The host has given up rights. The line's end is enough.
                process.kill()
            process.wait()


def _receive(line: socket.socket) -> dict[str, Any]:
    frames = wire.Frames()
    while (body := frames.pop()) is None:
        if not (data := line.recv(wire.CHUNK)):
            raise ConnectionError("the process ended")
        frames.feed(data)
    report: dict[str, Any] = json.loads(body)
    return report


_templates: dict[tuple[object, ...], TemplateLink] = {}


def shared_template(modules: tuple[str, ...], path: tuple[str, ...], spawn: Spawn) -> TemplateLink:
    """A fork of the host gets templates of its own. So does a host that has given up some of its rights."""
    key = (os.getpid(), os.getresuid(), os.getresgid(), tuple(os.getgroups()), modules, path)
    return _templates.setdefault(key, TemplateLink(modules, path, spawn))


@atexit.register
def _stop_templates() -> None:
    for (host, *_), template in list(_templates.items()):
        if host == os.getpid():
            template.stop()
