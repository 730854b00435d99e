import io
import json
import os
import re
import shlex
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from sample_runs import healthy, looping, save

from loudly import AgentTrace
from loudly.cli.main import main
from loudly.render.spans import trace_id
from loudly.settings import store_folder
from loudly.store.opening import open_store


@pytest.fixture
def loudly(capsys):
    return lambda *argv: (main([str(word) for word in argv]), *capsys.readouterr())


@pytest.fixture
def traces(tmp_path):
    save(looping(run_id="old", time=time.mktime((2020, 3, 1, 12, 0, 0, 0, 0, -1))), tmp_path / "in")
    save(healthy(run_id="new", time=time.time(), job="shop"), tmp_path / "in")
    return save(healthy(run_id="undated", time=None), tmp_path / "in").parent


def test_import_twice(loudly, traces):
    assert "Imported 3 runs" in loudly("import", traces, "--job", "mine")[1]
    code, out, _ = loudly("import", traces, "missing.json", "--format", "json")
    assert (code, [run["added"] for run in json.loads(out)["runs"]]) == (2, [False] * 3)
    assert {report.job for report in open_store().reports()} == {"mine"}
    assert loudly("import")[0] == 2


def test_processes_import_and_list_at_once(tmp_path):
    for number in range(30):
        save(healthy(run_id=f"r{number}"), tmp_path / "in")
    commands = [
        [sys.executable, "-m", "loudly", *c, "--format", "json"] for c in [["import", "in"], ["list"]] * 2
    ]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    runs = [run for each in started for run in json.loads(each.communicate()[0])["runs"]]
    assert [each.returncode for each in started] == [0] * 4
    assert sum(run.get("added", 0) for run in runs) == open_store().count() == 30


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--job shop", ["new"]),
        ("--rule no-progress-loop --tool save_note", ["old"]),
        ("--outcome success", ["new", "old", "undated"]),
        ("--since 7d", ["new"]),
        ("--since 2020-03-01 --until 2020-03-01", ["old"]),
        ("--tool other", []),
    ],
)
def test_list_filters_files_and_the_store_alike(loudly, traces, flags, expected):
    loudly("import", traces)
    for sources in ([], [traces]):
        code, out, _ = loudly("list", *sources, *flags.split(), "--format", "json")
        assert (code, [run["id"] for run in json.loads(out)["runs"]]) == (0, expected)


@pytest.mark.parametrize(
    "command",
    ["list --rule loop", "list --since soon", "list --since 1d --until 2d", "prune --older-than 3m", "prune"],
)
def test_wrong_usage(loudly, command):
    assert loudly(*command.split())[:2] == (2, "")


def test_prune_says_what_and_needs_consent(loudly, traces, monkeypatch):
    loudly("import", traces)
    prune, store = ("prune", "--older-than", "30d"), open_store()
    assert "1 run to delete" in loudly(*prune, "--dry-run", "--yes")[1]
    assert loudly(*prune)[0] == 2
    for reply, left in (("\n", 3), ("y\n", 2)):
        monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(reply))
        assert (loudly(*prune)[0], store.count()) == (0, left)
    os.utime(store.path("undated"), (1000, 1000))
    os.utime(store.path("undated").parent)
    assert json.loads(loudly(*prune, "--yes", "--format", "json")[1])["deleted"] == ["undated"]
    assert store.ids() == ["new"]


@pytest.mark.parametrize("command", ["list", "show", "check", "import", "export"])
def test_every_reading_command_obeys_from(loudly, traces, command):
    code, _, err = loudly(command, traces / "old.jsonl", "--from", "nonsense")
    assert (code, "nonsense" in err) == (2, True)
    assert loudly(command, traces / "old.jsonl", "--from", "atif")[0] == 2


def test_import_prints_the_id_and_job_that_the_store_has(loudly, tmp_path):
    path = save(healthy(run_id="My Run"), tmp_path / "in")
    for job in ("first", "second"):
        (printed,) = json.loads(loudly("import", path, "--job", job, "--format", "json")[1])["runs"]
        assert ([printed["id"]], printed["job"]) == (open_store().ids(), "first")


@pytest.fixture(params=["folder", "postgres"])
def other(request, tmp_path):
    """A store besides the project's."""
    return request.getfixturevalue("database_url") if request.param == "postgres" else str(tmp_path / "other")


@pytest.mark.parametrize("sources", [[], [".loudly"]], ids=["default", "named"])
def test_import_moves_the_local_store_in(loudly, traces, other, sources):
    loudly("import", traces)
    noted = looping(run_id="noted")
    noted.notes.append("an image was left out")
    open_store().add(noted)
    assert open_store().count() == 4
    assert loudly("import", *sources, "--store", other)[1] == f"Imported 4 runs into {other}.\n"
    code, out, _ = loudly("import", *sources, "--store", other)
    assert (code, "Imported 0 runs" in out, "already had 4 runs" in out) == (0, True, True)
    here, there = (
        [(run.events, run.notes) for run in map(store.read, store.ids())]
        for store in (open_store(), open_store(other))
    )
    assert here == there


@pytest.mark.parametrize(
    "command",
    [
        "list",
        "list --rule no-progress-loop",
        "check",
        "show old",
        "diff old last",
        "tools",
        "trend",
        "fit",
        "export",
    ],
)
def test_commands_say_the_same_of_both_stores(loudly, traces, database_url, tmp_path, command):
    said = []
    for location in (tmp_path / "other", database_url):
        loudly("import", traces, "--store", location)
        code, out, _ = loudly(*command.split(), "--format", "json", "--store", location)
        said.append((code, re.sub(r'"source": "[^"]*"', "", out)))
    assert said[0] == said[1]
    assert said[0][0] in (0, 1)


def test_a_printed_source_names_its_run(loudly, traces, other, monkeypatch):
    monkeypatch.setenv("LOUDLY_STORE", other)
    loudly("import", traces)
    run = json.loads(loudly("list", "--format", "json")[1])["runs"][0]
    assert json.loads(loudly("check", run["source"], "--format", "json")[1])["runs"][0]["id"] == run["id"]


def test_runs_are_recorded_and_resumed_here_whatever_the_store(loudly, traces, other, monkeypatch, tmp_path):
    monkeypatch.setenv("LOUDLY_STORE", other)
    loudly("import", traces)
    code, _, err = loudly("resume", "old", "--model", "any")
    assert (code, f"no such run in {tmp_path / '.loudly'}" in err) == (2, True)
    with AgentTrace("local") as trace:
        trace.log("answer", text="Done.")
    code, _, err = loudly("show", trace.run_id)
    assert (code, f"--store {tmp_path / '.loudly'}" in err) == (2, True)
    assert "Imported 1 run " in loudly("import")[1]
    assert loudly("show", trace.run_id)[0] == 0


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def test_prune_drops_the_notes_of_delivery(loudly, traces, other, tmp_path):
    loudly("import", traces)
    loudly("import", "--store", other)
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        serving = threading.Thread(target=server.serve_forever, args=[0.01])
        serving.start()
        try:
            assert loudly("export", "--to", f"http://127.0.0.1:{server.server_port}")[0] == 0
        finally:
            server.shutdown()
            serving.join()
    for store, kept in ((["--store", other], ["new", "old", "undated"]), ([], ["new", "undated"])):
        assert "Deleted 1 run" in loudly("prune", "--older-than", "30d", "--yes", *store)[1]
        assert {path.name for path in tmp_path.glob(".loudly/.sent/*/*")} == set(map(trace_id, kept))


@pytest.fixture(params=["folder", "postgres"])
def named_store(request, monkeypatch, tmp_path):
    shared = request.param == "postgres"
    monkeypatch.setenv(
        "LOUDLY_STORE", request.getfixturevalue("database_url") if shared else str(tmp_path / "s")
    )
    return open_store()


@pytest.mark.parametrize("stem", ["aaaa1111", "long-" * 14])
def test_a_short_list_tells_ids_apart_without_fetching_all(loudly, named_store, monkeypatch, stem):
    for number, name in enumerate([f"{stem}00", f"{stem}ff", "bbbb2222ff"], 1):
        named_store.add(healthy(run_id=name, time=number * 1e6))
    monkeypatch.delattr(type(named_store), "ids")
    code, out, err = loudly("list", "--limit", 2)
    assert (code, [line.split()[0] for line in out.splitlines()[1:]]) == (0, ["bbbb2222", f"{stem}ff"])
    assert "the newest 2 of 3 runs" in err
    assert "out of 3 runs" in loudly("list", "--job", "nobody")[2]


def test_a_short_list_names_only_the_damaged_runs_within_it(loudly, named_store):
    for name, age in [("bad", 0), ("older", -1e6), ("newer", 1e6)]:
        named_store.add(healthy(run_id=name, time=time.time() + age))
    if hasattr(named_store, "path"):
        named_store.path("bad").write_text("junk\n")
    else:
        with named_store.connection() as connection:
            connection.execute("UPDATE bodies SET body = 'junk', rules = '' WHERE id = 'bad'")
    assert [loudly("list", "--limit", limit)[0] for limit in (1, 2)] == [0, 2]


@pytest.mark.parametrize("shared", [False, True])
def test_the_next_commands_find_the_run_that_was_shown(loudly, request, monkeypatch, shared):
    if shared:
        monkeypatch.setenv("LOUDLY_STORE", request.getfixturevalue("database_url"))
    for name in ("aaaa111100", "aaaa1111ff", "bbbb2222ff"):
        open_store().add(looping(run_id=name))
    local = str(save(looping(run_id="cccc3333ff"), store_folder() / "runs"))
    names = {"bbbb2222ff": "bbbb2222", "aaaa1111f": "aaaa1111ff", local: local if shared else "cccc3333"}
    for given, name in names.items():
        command = shlex.split(loudly("show", given)[1].splitlines()[-1])
        assert command[:4] == ["next:", "loudly", "show", name]
        assert loudly(*command[2:])[0] == 0


def test_catching_up_sends_this_machines_runs_unless_a_store_is_given(loudly, named_store, monkeypatch):
    sent = []
    monkeypatch.setattr("loudly.outlets.otlp.delivery.post", lambda _to, _spans, job: sent.append(job))
    named_store.add(healthy(run_id="theirs", job="theirs"))
    save(healthy(run_id="mine", job="mine"), store_folder() / "runs")
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        for store in ([], ["--store", os.environ["LOUDLY_STORE"]]):
            assert loudly("export", "--to", f"http://127.0.0.1:{server.server_port}", *store)[0] == 0
    assert sent == ["mine", "theirs"]
