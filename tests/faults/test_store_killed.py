"""After `kill -9` at any moment the store is whole, and the same command completes it."""

import json
import shutil
import signal
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("sends POSIX signals", allow_module_level=True)

from faults.listener import listening
from faults.store_trials import SAMPLES, count_moments, drafts, fill, loudly, moments, whole
from sample_runs import looping

from loudly.receiver.alert_outbox import LEASE_SECONDS, Outbox
from loudly.receiver.alerting import Alerter
from loudly.receiver.inbox import Arrival, Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.store import migrations
from loudly.store.opening import open_store


@pytest.fixture(params=["folder", "postgres"])
def new_store(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: str(tmp_path_factory.mktemp("store"))


def killed(prepare, *command):
    """Yields stores from `prepare`, on each of which the command was killed at another moment."""
    # Once here, so that what a process reads only once is not among the moments.
    open_store("nowhere").count()
    for moment in moments(count_moments(*command, prepare()), repr(command[1:])):
        store = prepare()
        assert loudly(*command, store, at=moment).code == -signal.SIGKILL
        yield store


def test_importing(new_store):
    ids = fill("traces", 6)
    for store in killed(new_store, "import", "traces", "--store"):
        assert (kept := whole(store)) == ids[: len(kept)]
        assert loudly("import", "traces", "--store", store).code == 0
        assert whole(store) == ids
        assert "://" in store or not drafts(store)


def test_importing_every_format(new_store):
    def contents(store):
        return {run_id: open_store(store).read(run_id).events for run_id in whole(store)}

    undisturbed = new_store()
    assert loudly("import", SAMPLES, "--store", undisturbed).code == 0
    expected = contents(undisturbed)
    for store in killed(new_store, "import", SAMPLES, "--store"):
        assert set(open_store(store).ids()) <= expected.keys() and not open_store(store).damaged()
        assert loudly("import", SAMPLES, "--store", store).code == 0
        assert contents(store) == expected


def write_draft(body, saved, store):
    with open_store(store).drafts.editing("key") as edit:
        edit.write(body, saved=saved)


@pytest.mark.parametrize("saved", [False, True])
def test_writing_a_draft(new_store, saved):
    store, found = new_store(), set()
    write_draft(b"old", False, store)
    for at in range(1, count_moments(write_draft, b"old", False, store) + 1):
        write_draft(b"old", False, store)
        loudly(write_draft, b"new" * 9000, saved, store, at=at)
        found.add(open_store(store).drafts.get("key"))
        with open_store(store).drafts.editing("key") as edit:
            edit.delete()
    assert b"old" in found and found <= {b"old", b"new" * 9000}


def alert(late, store):
    """As a server does for a received run. After a kill it is handed the run again."""
    with closing(database_of(open_store(store))) as database:
        alerter = Alerter(Outbox(database, lambda: time.time() + late))
        alerter.consider(looping(), has_root=True)
        while alerter.deliver_one():
            pass


def test_a_servers_alert_is_not_lost(new_store, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with listening() as hook:
        Path("loudly.toml").write_text(f'alerts = ["{hook.url}/hook"]\nalert_on = ["no-progress-loop"]')

        def quiet_store():
            hook.posts.clear()
            return new_store()

        for store in killed(quiet_store, alert, 0):
            assert loudly(alert, 2 * LEASE_SECONDS, store).code == 0
            # Twice if it died between the sending and the note of that.
            alerted = [json.loads(body)["run_id"] for body in hook.bodies("/hook")]
            assert alerted in ([looping().id], [looping().id] * 2)
            assert loudly(alert, 4 * LEASE_SECONDS, store).code == 0
            assert len(hook.posts) == len(alerted)


def test_pruning_removes_what_a_killed_import_left():
    fill(".loudly/runs", 1)
    Path(".loudly/runs/.other.part").write_text("half a run")
    assert loudly("prune", "--older-than", "1d", "--yes").code == 0
    assert not drafts(".loudly")


def test_indexing(new_store):
    ids = fill("traces", 6)

    def stale():
        Path("loudly.toml").write_text("repeats = 9")
        store = new_store()
        assert loudly("import", "traces", "--store", store).code == 0
        assert open_store(store).count() == len(ids)
        Path("loudly.toml").unlink()
        return store

    for store in killed(stale, "list", "--store"):
        assert whole(store) == ids


def first_version():
    migrations.VERSION = 1


def upgrade(store):
    open_store(store).count()


def test_migrating_an_index():
    ids = fill(".loudly/runs", 2)

    def old():
        shutil.rmtree(".loudly/index", ignore_errors=True)
        Path(".loudly/index").mkdir()
        with closing(sqlite3.connect(".loudly/index/runs.sqlite")) as db:
            first = migrations.MIGRATIONS[1].format(place="INTEGER"), migrations.SQLITE_MIGRATIONS[1]
            db.executescript(";".join([*first, "PRAGMA user_version = 1"]))
        return ".loudly"

    for store in killed(old, upgrade):
        assert whole(store) == ids


def receive(trace, store):
    with closing(Inbox(database_of(open_store(store)))) as inbox:
        inbox.add(Arrival(trace, key, False, key.encode()) for key in "ab")


def waiting(store):
    spans = {}

    def make_runs(claim):
        spans.update((trace.trace_id, bodies) for trace, bodies in claim)
        return dict.fromkeys(spans, 1)

    with closing(Inbox(database_of(open_store(store)), clock=lambda: 1e11)) as inbox:
        while inbox.assemble(make_runs):
            pass
    return spans


def test_migrating_an_inbox_or_a_shared_store(new_store):
    def old():
        store = new_store()
        assert loudly(receive, "old", store, before=first_version).code == 0
        return store

    for store in killed(old, receive, "new"):
        assert loudly(receive, "new", store).code == 0
        assert waiting(store) == {"old": [b"a", b"b"], "new": [b"a", b"b"]}
        assert whole(store) == []
