# ruff: noqa: PTH123
"""A process that imports the preloaded modules once, and forks a copy of itself for each new sandbox.

It runs no generated code and learns nothing about a sandbox: each copy reads its plan from the host and
confines itself, as a fresh process does. `template_link.py` is the host's side.
"""

import gc
import importlib
import os
import select
import signal
import socket
import sys

from loudly.sandbox import wire
from loudly.sandbox.confinement import usage
from loudly.sandbox.worker.main import main as run_worker

_WATCH_SECONDS = 0.2
_MAX_DESCRIPTORS = 16


def main(descriptor: int) -> None:
    host = os.getppid()
    rights = _rights_of(host)
    line = socket.socket(fileno=descriptor)
    modules, path, prefixes = wire.HostLine(descriptor).receive()
    sys.path[:] = path
    sys.prefix, sys.exec_prefix = prefixes
    # What an import prints is no step's output.
    with open(os.devnull, "wb") as nowhere:
        _print_to(nowhere.fileno())
    report = _preload(modules)
    # A collection in a copy would otherwise write to every page that it shares.
    gc.freeze()
    line.sendall(report)
    run_worker(*_fork_on_request(line, host, rights))


def _preload(modules: list[str]) -> bytes:
    before = _unshareable()
    for module in modules:
        try:
            importlib.import_module(module)
        except BaseException as error:
            return wire.for_host("failed", module=module, why=f"{type(error).__name__}: {error}"[:1000])
        if added := _added_since(before) or _added_by_a_fork(before):
            return wire.for_host("unshareable", module=module, why=added)
    return wire.for_host("ready")


def _unshareable() -> dict[str, int]:
    """A fork loses threads, so that work given to them hangs. The rest would connect the sandboxes."""
    with open("/proc/self/maps", "rb") as maps:
        modes = [region.split()[1] for region in maps]
    return {
        "starts a thread": len(usage.threads(os.getpid())),
        "starts a process": len(usage.members()),
        "keeps a file or a socket open": len(usage.names_in("/proc/self/fd")),
        "maps shared memory": sum(b"w" in mode and b"s" in mode for mode in modes),
    }


def _added_since(before: dict[str, int]) -> str:
    return " and ".join(what for what, count in _unshareable().items() if count > before[what])


def _added_by_a_fork(before: dict[str, int]) -> str:
    """A module's fork handlers run in each copy before it is confined."""
    if (trial := os.fork()) == 0:
        os._exit(bool(_added_since(before)))
    return "starts a thread or opens a file after a fork" if os.waitpid(trial, 0)[1] else ""


def _fork_on_request(line: socket.socket, host: int, rights: list[bytes]) -> list[int]:
    """Returns only in a copy, with the descriptors of its sandbox."""
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the copies.
    requests = select.poll()
    requests.register(line, select.POLLIN)
    # A fork of the host may keep the line open after the host itself has died.
    while os.getppid() == host and _rights_of(host) == rights:
        if not requests.poll(_WATCH_SECONDS * 1000):
            continue
        descriptors = socket.recv_fds(line, 1, _MAX_DESCRIPTORS)[1]
        if not descriptors or _rights_of(host) != rights:
            break
        if os.fork() == 0:
            # If the host has given up on this request, this fails, and the copy ends before it reads a plan.
            line.sendall(wire.for_host("forked", pid=os.getpid()))
            line.close()
            signal.signal(signal.SIGCHLD, on_child_exit or signal.SIG_DFL)
            output, *channels = descriptors
            _print_to(output)
            os.close(output)
            _forget_the_template()
            return channels
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _rights_of(host: int) -> list[bytes]:
    """A host that has given up rights must not get them back by way of its template."""
    with open(f"/proc/{host}/status", "rb") as status:
        return [line for line in status if line.startswith((b"Uid:", b"Gid:", b"Groups:", b"CapEff:"))]


def _print_to(descriptor: int) -> None:
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)


def _forget_the_template() -> None:
    """`random` and the names in `tempfile` are reseeded by the fork itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None
