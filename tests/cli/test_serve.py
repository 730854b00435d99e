import os
import signal
import socket
import subprocess
import sys

import pytest
import requests
from story import Story

from loudly.cli.main import main
from loudly.store import run_files


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_files_are_served_from_a_store_that_goes_with_the_server(stop, tmp_path):
    run = Story(task="Mend the roof.").answer("3").build.finish()
    (tmp_path / "run.jsonl").write_bytes(b"".join(run_files.lines(run)))
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "loudly", "serve", "run.jsonl", "missing.json", "--port", "0"],
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            assert "Mend the roof." in requests.get(server.stdout.readline().split()[-1]).text
            assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700]
            server.send_signal(stop)
            said = server.communicate(timeout=30)[1]
        finally:
            server.kill()
    assert server.returncode == 0
    assert "error: missing.json" in said and "Traceback" not in said
    assert not list(scratch.iterdir()) and not (tmp_path / ".loudly").exists()


def test_a_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1])]) == 2
    assert "is in use: choose another with --port" in capsys.readouterr().err


def test_sources_without_a_run(capsys):
    assert main(["serve", "missing.json", "--port", "0"]) == 2
    assert "no run to show" in capsys.readouterr().err


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
def test_off_loopback_it_refuses_before_it_listens(host, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    monkeypatch.setenv("LOUDLY_SEND_TOKEN", " \n")
    monkeypatch.delenv("LOUDLY_READ_TOKEN", raising=False)
    assert main(["serve", "--host", host]) == 2
    assert "needs a token: set LOUDLY_SEND_TOKEN" in capsys.readouterr().err


def test_sources_and_a_store_do_not_go_together(capsys):
    assert main(["serve", "run.jsonl", "--store", "elsewhere"]) == 2
    assert "not both" in capsys.readouterr().err
