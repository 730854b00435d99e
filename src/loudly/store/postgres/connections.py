"""Connections to PostgreSQL, kept for reuse.

psycopg_pool connects in background threads and backs off. So it tells of a refused password or a stopped
server only as a timeout, is late to see a restart, and rules out forking workers.

Behind a pooler such as PgBouncer, each transaction may get another session. So nothing may outlast one:
settings are `SET LOCAL`, advisory locks are the transaction's, and no statement is prepared there.
"""

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from loudly.trace.errors import Unreadable

Connection = psycopg.Connection[tuple[Any, ...]]

_THREADS = 8
# The URL may set others. Without them, a server that has gone silent is awaited for hours.
_DEFAULTS = {"connect_timeout": 5, "keepalives_idle": 30, "tcp_user_timeout": 60_000}


class Connections:
    def __init__(self, url: str) -> None:
        given = _parsed(url)
        self._settings: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "UTF8"}
        user, port = given.get("user"), given.get("port")
        address = f"{f'{user}@' if user else ''}{given.get('host', '')}{f':{port}' if port else ''}"
        self.location = f"postgresql://{address}/{given.get('dbname', '')}"
        # By process: a forked worker must leave its parent's connections alone.
        self._idle: dict[int, list[Connection]] = {}
        self._turns = threading.Semaphore(_THREADS)
        self._thread = threading.local()
        weakref.finalize(self, _close, self._idle)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        # A thread that has its turn never waits for a second, or all might wait for each other.
        nested = getattr(self._thread, "has_turn", False)
        with nullcontext() if nested else self._turns:
            self._thread.has_turn = True
            try:
                with self._borrowed() as connection, connection.transaction():
                    yield connection
            except psycopg.Error as error:
                cause = str(error).strip().partition("\n")[0]
                raise Unreadable(self.location, f"the database cannot be used: {cause}") from None
            finally:
                self._thread.has_turn = nested

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        idle = self._idle.setdefault(os.getpid(), [])
        connection = _living(idle) or _connected(self._settings)
        try:
            yield connection
        finally:
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                idle.append(connection)
            else:
                connection.close()


def _connected(settings: dict[str, Any]) -> Connection:
    connection = psycopg.connect(autocommit=True, **settings)
    try:
        # A pooler makes up the process id that it tells a client.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None
    except BaseException:
        connection.close()
        raise
    return connection


def _living(idle: list[Connection]) -> Connection | None:
    while True:
        try:
            connection = idle.pop()
        except IndexError:
            return None
        try:
            connection.execute("")
        except psycopg.Error:
            connection.close()
        else:
            return connection


def _close(idle: dict[int, list[Connection]]) -> None:
    for connection in idle.pop(os.getpid(), []):
        connection.close()


def _parsed(url: str) -> dict[str, Any]:
    """libpq's own complaints quote the URL, and a raw @ or / moves part of a password into other fields."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        pass
    else:
        place = f"{given.get('host')}{given.get('dbname')}"
        if "@" not in place and re.fullmatch("[0-9,]*", str(given.get("port", ""))):
            return given
    shape = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with signs in the password percent-encoded"
    raise Unreadable("the store", f"its URL is not valid: write {shape}")
