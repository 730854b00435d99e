"""The commands and a server, behind a real PgBouncer in transaction mode."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import requests
from fleet_agents import wait_for
from sample_runs import looping

from loudly.cli.main import main
from loudly.store.admission import with_start
from loudly.store.opening import open_store

RUNS = 12


def recorded_runs():
    """More than psycopg takes to prepare a statement."""
    for number in range(RUNS):
        open_store().add(with_start(looping(), run_id=f"{number + 1:032x}"))


def test_the_commands(pgbouncer, tmp_path, capsys):
    recorded_runs()
    url = pgbouncer.new_database()

    def listed(*arguments):
        capsys.readouterr()
        assert main(["list", "--store", url, "--format", "json", "--limit", "100", *arguments]) == 0
        return len(json.loads(capsys.readouterr().out)["runs"])

    assert main(["import", str(tmp_path / ".loudly"), "--store", url]) == 0
    assert listed() == listed("--rule", "no-progress-loop") == RUNS
    assert [main([command, "--store", url]) for command in ("check", "tools", "trend")] == [1, 0, 0]
    (tmp_path / "loudly.toml").write_text('ignore = ["no-progress-loop"]')
    assert listed("--rule", "no-progress-loop") == 0
    assert main(["prune", "--store", url, "--older-than", "1s", "--yes"]) == 0
    assert listed() == 0


def test_drafts_are_edited_in_turn(pgbouncer):
    drafts = open_store(pgbouncer.new_database()).drafts

    def add_a_mark(_):
        with drafts.editing("key") as draft:
            draft.write((draft.read() or b"") + b"x", saved=False)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_a_mark, range(RUNS)))
    assert drafts.get("key") == b"x" * RUNS


def test_a_server_receives_and_shows_runs(pgbouncer):
    recorded_runs()
    url = pgbouncer.new_database()
    command = [sys.executable, "-m", "loudly", "serve", "--port", "0", "--store", url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert main(["export", "--to", address]) == 0
            store = open_store(url)
            wait_for(lambda: store.count() == RUNS, "the runs", seconds=60)
            pages = [
                "",
                "?rule=no-progress-loop",
                "tools",
                "trends",
                "reviews",
                "health",
                f"runs/{1:032x}",
            ] * 3
            with ThreadPoolExecutor(4) as pool:
                answers = pool.map(lambda page: requests.get(address + page, timeout=60).status_code, pages)
            assert set(answers) == {200}
        finally:
            server.terminate()
        assert "cannot" not in server.stderr.read()


def test_statements_are_still_prepared_without_a_pooler(database_url):
    store = open_store(database_url)
    for _ in range(RUNS):
        store.ids()
    with store.connection() as connection:
        assert connection.execute("SELECT 1 FROM pg_prepared_statements").fetchall()
