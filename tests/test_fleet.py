"""Real servers, a real database and real agents, with an outage in the middle of the agents' runs."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import requests
from fleet_agents import AGENTS, wait_for

from loudly.cli.main import main
from loudly.receiver.inbox import Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.store.opening import open_store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks the agents")
SEND, READ = "token-of-agents", "token-of-people"


@pytest.fixture
def start(tmp_path):
    """Starts Python in a process group of its own, which ends with the test."""

    def end(process):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    with ExitStack() as stack, (tmp_path / "log").open("ab") as log:

        def started(*arguments, **variables):
            process = subprocess.Popen(
                [sys.executable, *arguments],
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(end, process)
            return process

        yield started
    print((tmp_path / "log").read_text())


@pytest.fixture
def placeholder():
    """Bound to a dead server's port, it refuses connections and keeps other programs from getting them."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder


def health(address):
    return requests.get(f"{address}/health", timeout=60).status_code


def all_reached(point):
    wait_for(lambda: len(list(Path().glob(f"{point}-*"))) == AGENTS, f"every agent to be {point}")


def verdict(report):
    findings = [(f.rule, f.severity, f.message, f.step, f.line, f.tool) for f in report.findings]
    return report.id, report.job, report.outcome, report.steps, report.tool_calls, report.tokens, findings


def checked_locally(capsys):
    capsys.readouterr()
    assert main(["check", "--format", "json"]) == 1
    of_run = ("id", "job", "outcome", "steps", "tool_calls", "tokens")
    of_finding = ("rule", "severity", "message", "step", "line", "tool")
    return sorted(
        (*map(run.get, of_run), [tuple(map(finding.get, of_finding)) for finding in run["findings"]])
        for run in json.loads(capsys.readouterr().out)["runs"]
    )


def test_every_run_arrives_once_through_an_outage(
    postgres, database_url, placeholder, start, monkeypatch, capsys
):
    monkeypatch.setenv("LOUDLY_SEND_TOKEN", SEND)
    serve = ("-m", "loudly", "serve", "--port", "0", "--store", database_url)
    servers = [start(*serve, LOUDLY_READ_TOKEN=READ, LOUDLY_DIR=f"server-{name}") for name in "ab"]
    doomed, survivor = (server.stdout.readline().split()[-1].rstrip("/") for server in servers)
    assert health(doomed) == health(survivor) == 200
    fleet = start(str(Path(__file__).with_name("fleet_agents.py")), doomed, survivor)
    store = open_store(database_url)

    def ended():
        return {report.job for report in store.reports() if report.outcome in ("success", "stopped")}

    all_reached("midway")
    wait_for(lambda: ended() == {f"before-{n}" for n in range(AGENTS)}, "both servers to store live runs")

    servers[0].kill()
    servers[0].wait()
    placeholder.bind(("127.0.0.1", int(doomed.rpartition(":")[2])))
    postgres.stop()
    try:
        Path("outage").touch()
        assert health(survivor) == 503
        assert requests.get(survivor, auth=("", READ), timeout=60).status_code == 503
        all_reached("during")
    finally:
        postgres.start()
    wait_for(lambda: health(survivor) == 200, "the server to find the database again")
    Path("recovered").touch()
    all_reached("after")
    wait_for(lambda: ended() >= {f"after-{n}" for n in range(1, AGENTS, 2)}, "live sending to go on")
    Path("leave").touch()
    assert fleet.wait(180) == 0
    assert "after-0" not in store.jobs()

    local = checked_locally(capsys)
    assert len(local) == 3 * AGENTS
    kinds = {tuple(finding[0] for finding in run[-1]) for run in local}
    assert kinds == {(), ("no-progress-loop",), ("output-munging",)}

    assert main(["export", "--to", survivor]) == 0
    # Runs are put together after their spans are acknowledged. The comparison says what is amiss.
    with suppress(AssertionError):
        wait_for(lambda: sorted(map(verdict, store.reports())) == local, "the runs", seconds=60)
    assert sorted(map(verdict, store.reports())) == local

    assert main(["export", "--to", survivor, "--again"]) == 0
    with closing(Inbox(database_of(store))) as inbox:
        wait_for(lambda: inbox.backlog() == 0, "the spans that came twice")

    page = requests.get(f"{survivor}/runs/{local[0][0]}", auth=("", READ), timeout=60)
    assert page.status_code == 200 and "What does the fruit cost?" in page.text
    servers[1].terminate()
    assert servers[1].wait(60) == 0
    assert sorted(map(verdict, store.reports())) == local
    said = Path("log").read_text()
    assert SEND not in said and READ not in said
