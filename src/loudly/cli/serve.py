"""`loudly serve`: the viewer, and the receiver of OTLP traces."""

import argparse
import errno
import ipaddress
import os
import signal
import socket
import tempfile
import threading
import webbrowser
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from loudly import settings
from loudly.checking.sources import Sources
from loudly.cli import flags
from loudly.cli.output import UsageError, complain, note
from loudly.cli.reading import Reading
from loudly.outlets.alerts import dispatch
from loudly.render.text import plural
from loudly.settings import store_folder
from loudly.store.base import Store
from loudly.store.drafts import Drafts
from loudly.store.folder import FolderStore
from loudly.store.opening import open_store
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.web.access import VARIABLES, Access

_PORT = 8318
_GRACE_SECONDS = 2


class _Address(NamedTuple):
    family: socket.AddressFamily
    ip: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"the address; any but localhost needs {' or '.join(VARIABLES.values())} (default: 127.0.0.1)",
    )
    parser.add_argument(
        "--port", type=_port, default=_PORT, help=f"the port; 0 takes any free one (default: {_PORT})"
    )
    parser.add_argument("--open", action="store_true", help="open the page in your browser")


def run(args: argparse.Namespace) -> int:
    if args.sources and args.store:
        raise UsageError("give sources or --store, not both: `loudly import` adds files to a store")
    address = _resolve(args.host)
    access = Access.from_environment(exposed=not ipaddress.ip_address(address.ip).is_loopback)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # These unwind as Ctrl-C does, so that a temporary store is removed. `nohup` keeps its effect.
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        listener = stack.enter_context(_listen(address, args.port))
        if args.sources:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loudly-")))
            store = _filled(folder, Reading(Sources(args.sources, format=args.from_format)))
        else:
            store = open_store(args.store)
            if not isinstance(store, FolderStore):
                # Connects and migrates, so that a database that cannot be used is never announced.
                store.starting_with([])
        # A temporary copy of the sources goes with the server, and reviews of them must not.
        drafts = FolderStore(store_folder()).drafts if args.sources else store.drafts
        _serve(store, drafts, access, listener, args.open)
    return 0


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _resolve(host: str) -> _Address:
    """Once, so that the address which is judged is the one which is bound. IPv4 comes first."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UsageError(f"--host {host!r} is no address or known name: 0.0.0.0 means all") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return _Address(family, str(address[0]))


def _listen(address: _Address, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address.ip, port), family=address.family)
    except OSError as error:
        if error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
            raise UsageError(f"{address.ip} is not this machine's: choose another --host") from None
        cause = (
            "is in use"
            if error.errno == errno.EADDRINUSE
            else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise UsageError(f"port {port} {cause}: choose another with --port, or any with --port 0") from None
    # Connections inherit it. Without it, a small response on a kept connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _filled(folder: Path, reading: Reading) -> Store:
    for failure in filter(None, reading.map(partial(_add, folder))):
        complain(str(failure))
    store = FolderStore(folder)
    if not (count := store.count()):
        raise UsageError("these sources hold no run to show")
    note(f"showing a temporary copy of {plural(count, 'run')}: `loudly import` keeps runs in the store")
    return store


def _add(folder: Path, run: Run, _: Report) -> Unreadable | None:
    try:
        FolderStore(folder).add(run)
    except (Unreadable, OSError) as error:
        return Unreadable(run.source, f"cannot copy run {run.id}: {error}")
    return None


def _serve(store: Store, drafts: Drafts, access: Access, listener: socket.socket, opens: bool) -> None:
    import uvicorn

    from loudly.web.app import create_app

    config = uvicorn.Config(
        create_app(store, access, drafts),
        log_level="warning",
        lifespan="on",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    ip, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(ip, ip)
    address = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    print(f"Serving at {address}", flush=True)
    if access.exposed:
        note(f"listening on {ip} in plain HTTP: put a proxy with TLS in front, or tokens travel in the clear")
    if any(map(access.has_token, VARIABLES)):
        who = "nobody" if access.exposed else "whoever reaches this port"
        for role, variable in VARIABLES.items():
            if not access.has_token(role):
                note(f"{variable} is not set, so {who} may {role} runs")
    _note_faulty_alerts()
    note("press Ctrl-C to stop")
    # Indexing may take long. Here Ctrl-C can interrupt it, as it cannot in a request's thread.
    store.count()
    if opens:
        # A browser in the terminal does not return until it is closed.
        threading.Thread(target=_open, args=(address,), daemon=True).start()
    uvicorn.Server(config).run([listener])


def _note_faulty_alerts() -> None:
    """Now, and not when the first alert fails. Pages and receiving work without alerts."""
    try:
        for job in (None, *settings.project_settings()["jobs"]):
            if (loaded := settings.load(job=job)).outlets.alerts:
                dispatch.prepare(loaded)
            if "sentry" in loaded.outlets.alerts and not os.environ.get("SENTRY_DSN"):
                raise settings.SettingsError("alerts to Sentry need SENTRY_DSN")
    except settings.SettingsError as error:
        note(f"alerts on received runs will fail: {error}")


def _open(address: str) -> None:
    if not webbrowser.open(address):
        note(f"found no browser: open {address} yourself")
