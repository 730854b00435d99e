"""The project, the store and the servers that the manual's examples take for granted."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

import pytest
from doc_pages import ROOT

import loudly
from loudly.importers import registry as importers
from loudly.rules import registry

PROJECT = Path(__file__).parent / "project"


@contextmanager
def _inside(folder):
    """As in a new process, started there. What the examples import or register is forgotten afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.syspath_prepend(folder)
        patch.delitem(sys.modules, "agents", raising=False)
        for name in list(os.environ):
            if name.startswith(("LOUDLY_", "OTEL_", "SENTRY_", "OPENAI_", "HF_")) or name.lower().endswith(
                "_proxy"
            ):
                patch.delenv(name)
        try:
            yield
        finally:
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                    del sys.modules[name]
            while registry._USER_RULES:
                del registry.RULES[registry._USER_RULES.pop()]
            importers._plug_ins.cache_clear()


def _record(agent, job, task, id_start=""):
    with suppress(loudly.Tripped):
        loudly.watch(agent, job=job).run(task)
    run = loudly.last_run(agent)
    path, new_id = Path(run.path), id_start + run.id[len(id_start) :]
    path.write_bytes(path.read_bytes().replace(run.id.encode(), new_id.encode()))
    return path.rename(path.with_stem(new_id))


@pytest.fixture(scope="module")
def _prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "project"
    shutil.copytree(PROJECT, folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    with _inside(folder):
        from agents import build

        for id_start in ("7f3a9c21", "c41d08be"):
            _record(build(), "notes", "Save the note 'buy milk'.", id_start)
        for name in ("traces", "tests/runs", "work"):
            Path(name).mkdir(parents=True)
        for job in ("support", "prices-old", "prices-new", "price-lookup", "price-lookup"):
            for fruit in ("lime", "coconut", "mango"):
                path = _record(build(), job, f"What does a {fruit} cost?")
                shutil.copy(path, "traces")
        shutil.copy(path, "tests/runs/price.jsonl")

        with Path("agent.log").open("w", encoding="utf-8") as log, redirect_stdout(log):
            (agent := build()).logger.level = 1
            result = agent.run("What does a lime cost?", return_full_result=True)
        Path("export.json").write_text(json.dumps(result.dict(), default=str))
    return folder


@pytest.fixture
def project(_prepared, tmp_path):
    """Its last run found a mango's price. Runs 7f3a9c21 and c41d08be were stopped in a loop."""
    with _inside(shutil.copytree(_prepared, tmp_path / "project")):
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The address and the store of a real `loudly serve`."""
    folder = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "loudly", "serve", "--port", "0", "--store", str(folder)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOUDLY_")}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1].rstrip("/"), folder
        finally:
            process.terminate()


@pytest.fixture
def own_ports(monkeypatch):
    """Add the loopback ports of the test's servers. Any other address is refused, and fails the test."""

    left_by_other_tests = set(threading.enumerate()) - {threading.current_thread()}

    class Ports(set):
        def check(self, host, port):
            if host != "127.0.0.1" or port not in self:
                if threading.current_thread() not in left_by_other_tests:
                    self.refused.append((host, port))
                raise PermissionError(f"an example may not reach {host}:{port}")

    ports = Ports()
    ports.refused = []
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def guarded_look_up(host, port, *args, **kwargs):
        ports.check(host, port)
        return look_up(host, port, *args, **kwargs)

    def guarded_connect(self, address):
        if self.family != socket.AF_UNIX:
            ports.check(*address[:2])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", guarded_look_up)
    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    yield ports
    assert ports.refused == []
