"""Alerts on received runs: real servers on both stores, and a real webhook."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import pytest
from agent_makers import code_agent, make_tool
from fleet_agents import wait_for
from receiving import KEY, in_inbox, send, settle, spans_of, stored_bytes
from span_story import story

import loudly
from loudly.cli.main import main
from loudly.outlets.alerts.throttle import QUIET_SECONDS
from loudly.receiver import alert_outbox
from loudly.receiver import inbox as inbox_module
from loudly.receiver.alert_outbox import Outbox
from loudly.receiver.inbox_databases import database_of
from loudly.store.opening import open_store
from loudly.trace.trials import TRIAL_TAG
from loudly.web.app import create_app

LOOP = "no-progress-loop"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.asked.set()
        if status is None:
            self.server.released.wait(60)
            return
        if status == 200:
            # Sentry's client takes brotli where that is installed.
            packing = {"gzip": "gzip", "br": "brotli"}.get(self.headers["Content-Encoding"])
            unpacked = import_module(packing).decompress(body) if packing else body
            self.server.heard.append((self.path, json.loads(unpacked.splitlines()[-1])))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(inbox_module, "_ROOTLESS_SECONDS", 0)
    monkeypatch.setattr(inbox_module, "_LONGEST_WAIT", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as made:
        made.heard, made.statuses, made.asked, made.released = [], [], threading.Event(), threading.Event()
        made.url = f"http://127.0.0.1:{made.server_port}/hook-key"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.released.set()
        made.shutdown()


@pytest.fixture(params=["folder", "postgres", "pgbouncer"])
def location(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "team")
    return request.getfixturevalue(request.param).new_database()


@pytest.fixture
def team(serve, tmp_path):
    """A server with a store of its own, and that store."""
    store = open_store(str(tmp_path / "team"))
    return serve(create_app(store)), store


def configure(**options):
    Path("loudly.toml").write_text(
        "\n".join(f"{key} = {json.dumps(value)}" for key, value in options.items())
    )


def looping(name="pricing", repeats=4):
    steps = [f"print(fetch({KEY!r}))"] * repeats + ["final_answer(fetch('plum').split('costs ')[1])"]
    return code_agent(steps, [make_tool(lambda item: "it costs 7", "fetch")], name=name)


def heard(hook, store):
    settle(store)
    wait_for(lambda: not in_inbox(store, "SELECT 1 FROM alerts WHERE due IS NOT NULL"), "the alerts", 60)
    return sorted((path, body["finding"]["rule"]) for path, body in hook.heard)


@contextmanager
def served(location, **variables):
    command = [sys.executable, "-m", "loudly", "serve", "--port", "0", "--store", location]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=os.environ | variables, **pipes) as process:
        try:
            yield process.stdout.readline().split()[-1].rstrip("/"), process
        finally:
            process.kill()


def test_a_loop_alerts_once_however_it_comes(serve, location, hook):
    configure(alerts=[hook.url])
    store, spans = open_store(location), spans_of(looping())
    servers = [serve(create_app(open_store(location))) for _ in range(2)]
    for at in range(0, len(spans) - 1, 5):
        send(servers[at % 2], spans[at : min(at + 5, len(spans) - 1)])
        settle(store)
    # The run is still under way.
    assert heard(hook, store) == [("/hook-key", LOOP)]
    for server in servers:
        send(server, spans)
    assert heard(hook, store) == [("/hook-key", LOOP)]
    [(_, body)], [run_id] = hook.heard, store.ids()
    assert (body["run_id"], body["path"]) == (run_id, f"/runs/{run_id}")
    assert KEY not in json.dumps(body) and b"hook-key" not in stored_bytes(store)
    # Nor did it count as a repeat of itself.
    assert in_inbox(store, "SELECT 1 FROM alert_topics WHERE held_back > 0") == []


def test_no_part_of_a_good_run_alerts(team, hook):
    configure(alerts=[hook.url])
    for span in spans_of(story()):
        send(team[0], [span])
        settle(team[1])
    assert heard(hook, team[1]) == []


def test_only_the_jobs_and_findings_that_the_settings_name_alert(team, hook):
    Path("loudly.toml").write_text(f'[jobs.chosen]\nalerts = ["{hook.url}"]\nalert_on = ["output-munging"]')
    send(team[0], spans_of(looping("other")) + spans_of(looping("chosen", repeats=0)))
    assert heard(hook, team[1]) == [("/hook-key", "output-munging")]


@pytest.mark.filterwarnings("ignore:loudly")
@pytest.mark.parametrize("options", [{}, {"stop": False}, {"hashes_only": True}], ids=str)
def test_what_the_recorder_sent_is_not_sent_again(team, hook, options):
    configure(alerts=[hook.url, f"{hook.url}/server"])
    with suppress(loudly.Tripped):
        loudly.watch(looping(), alerts=[hook.url], **options).run("Look")
    wait_for(lambda: hook.heard, "the recorder's alert")
    assert main(["export", "--to", team[0]]) == 0
    assert heard(hook, team[1]) == [("/hook-key", LOOP), ("/hook-key/server", LOOP)]


def test_the_server_sends_what_the_recorder_does_not_choose(team, hook):
    configure(alerts=[hook.url], alert_on=["output-munging"])
    loudly.watch(looping(repeats=0), alerts=[hook.url], alert_on=[]).run("Look")
    assert main(["export", "--to", team[0]]) == 0
    assert heard(hook, team[1]) == [("/hook-key", "output-munging")]


@pytest.mark.filterwarnings("ignore:loudly")
def test_the_server_sends_what_a_killed_recorder_never_came_to(team, hook):
    configure(alerts=[hook.url])
    agent = loudly.watch(looping(), stop=False)
    agent.run("Look")
    wait_for(lambda: hook.heard, "the recorder's alert")
    hook.heard.clear()
    path = Path(loudly.last_run(agent).path)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-4]))
    assert main(["export", "--to", team[0]]) == 0
    assert heard(hook, team[1]) == [("/hook-key", LOOP)]


def test_a_run_that_was_recorded_into_the_servers_store_alerts_too(site, hook):
    configure(alerts=[hook.url])
    with pytest.raises(loudly.Tripped):
        loudly.watch(looping(), alerts=[]).run("Look")
    assert main(["export", "--to", site]) == 0
    assert heard(hook, open_store()) == [("/hook-key", LOOP)]


@pytest.mark.parametrize(
    "trial",
    [{"job": "compare/pricing/3fa9c2/code"}, {"tags": {TRIAL_TAG: "review"}}],
    ids=["compare", "review"],
)
def test_a_trial_neither_alerts_nor_holds_back_a_real_run(team, hook, trial):
    configure(alerts=[hook.url])
    for options in (trial, {}):
        agent = loudly.watch(looping(), alerts=[], **options)
        with pytest.raises(loudly.Tripped):
            agent.run("Look")
        assert main(["export", "last", "--to", team[0]]) == 0
        assert heard(hook, team[1]) == ([] if options else [("/hook-key", LOOP)])
    assert (team[1].count(), hook.heard[0][1]["run_id"]) == (2, loudly.last_run(agent).id)


def test_a_failed_alert_is_tried_again_and_its_url_is_not_logged(team, hook, monkeypatch, caplog):
    monkeypatch.setattr(alert_outbox, "RETRY_SECONDS", (0, 0))
    configure(alerts=[hook.url])
    hook.statuses = [500, 503]
    send(team[0], spans_of(looping()))
    assert heard(hook, team[1]) == [("/hook-key", LOOP)]
    assert caplog.text.count("will be tried again") == 2 and "hook-key" not in caplog.text


def test_a_run_that_is_stored_before_its_alert_is_noted_still_alerts(team, hook, monkeypatch):
    def fail_once(*_):
        monkeypatch.setattr(Outbox, "add", add)
        raise OSError("no space")

    add = Outbox.add
    monkeypatch.setattr(Outbox, "add", fail_once)
    configure(alerts=[hook.url])
    send(team[0], spans_of(looping()))
    assert heard(hook, team[1]) == [("/hook-key", LOOP)]


@pytest.mark.parametrize("location", ["folder", "postgres"], indirect=True)
def test_another_server_takes_over_the_alert_of_one_that_was_killed(serve, location, hook):
    configure(alerts=[hook.url])
    hook.statuses, store = [None], open_store(location)
    with served(location) as (address, _):
        send(address, spans_of(looping()))
        assert hook.asked.wait(60)
    [(due,)] = in_inbox(store, "SELECT due FROM alerts")
    with closing(database_of(store)) as database:
        assert Outbox(database, lambda: due - 1).take() is None
        with database.writing() as db:
            db.change("UPDATE alerts SET due = ?", time.time())
    serve(create_app(store))
    assert heard(hook, store) == [("/hook-key", LOOP)]


def test_the_command_alerts_to_its_log_and_to_sentry(hook):
    configure(alerts=["logging", "sentry"])
    with served("team", SENTRY_DSN=f"http://key@127.0.0.1:{hook.server_port}/1") as (address, process):
        send(address, spans_of(looping()))
        wait_for(lambda: hook.heard, "the event", 60)
        assert any(line.startswith(LOOP) for line in process.stderr)
    assert hook.heard[0][1]["fingerprint"] == ["loudly", "pricing", LOOP, "fetch"]


def test_the_command_says_at_once_that_alerts_will_fail():
    configure(alerts=["sentry"])
    with served("team", SENTRY_DSN="") as (_, process):
        assert "need SENTRY_DSN" in process.stderr.readline()


def test_repeats_are_held_back_and_counted_and_an_alert_that_is_given_up_silences_none(location):
    def raised(run_id):
        outbox.add(run_id, "topic", b"alert")
        return outbox.take()

    now = 1_800_000_000.0
    with closing(database_of(open_store(location))) as database:
        outbox = Outbox(database, lambda: now)
        outbox.arrived(raised("a"))
        assert [raised(run_id) for run_id in "bbc"] == [None] * 3
        now += QUIET_SECONDS
        assert raised("a") is raised("b") is None
        alert = raised("d")
        assert alert.held_back == 2
        while outbox.failed(alert):
            now += alert_outbox.RETRY_SECONDS[alert.failures]
            alert = outbox.take()
        outbox.arrived(last := raised("e"))
        assert (alert.failures, last.held_back) == (len(alert_outbox.RETRY_SECONDS), 3)
        now += inbox_module.REMEMBER_SECONDS + 1
        outbox.expire()
        with database.reading() as db:
            assert db.rows("SELECT topic FROM alerts UNION ALL SELECT topic FROM alert_topics") == []
