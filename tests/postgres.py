"""A real PostgreSQL server and a real PgBouncer on loopback, each in a folder of its own."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def programs() -> Path | None:
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    return next((Path(each).resolve().parent for each in found if each), None)


class Postgres:
    """`stop` keeps the data and the port, for another `start`. `close` deletes the data."""

    def __init__(self):
        self._programs = programs()
        self._folder = Path(tempfile.mkdtemp(prefix="loudly-postgres-"))
        self._numbers = itertools.count()
        self._account, self.port = _account_for(self._folder), _free_port()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        data = self._folder / "data"
        if not data.exists():
            self._run("initdb", "--username=loudly", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale")
            with (data / "postgresql.conf").open("a") as settings:
                settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
                settings.write("unix_socket_directories = ''\nmax_connections = 200\n")
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log")

    def stop(self, mode="fast"):
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        # A clean stop would first flush every file of every database to the disk.
        self.stop("immediate")
        shutil.rmtree(self._folder)

    def new_database(self):
        import psycopg

        name, server = f"test{next(self._numbers)}", f"postgresql://loudly@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._folder / "data", *arguments]
        done = subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, check=False, **self._account
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


def pgbouncer_program() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer:
    """In transaction mode. It wipes a session after each transaction, so whatever relies on one fails."""

    def __init__(self, postgres):
        self._postgres, self.port = postgres, _free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="loudly-pgbouncer-"))
        (self._folder / "users").write_text('"loudly" ""\n')
        (self._folder / "settings.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 8\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\nserver_idle_timeout = 1\n"
            "server_login_retry = 1\nmax_client_conn = 500\n"
        )

    def __enter__(self):
        self._process = subprocess.Popen(
            [pgbouncer_program(), "--quiet", "settings.ini"], cwd=self._folder, **_account_for(self._folder)
        )
        while self._process.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.02)
        raise RuntimeError("pgbouncer did not start")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")


def _account_for(folder):
    """Neither server will run as root."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return {}
    shutil.chown(folder, "nobody")
    return {"user": "nobody", "group": 65534, "extra_groups": []}


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
