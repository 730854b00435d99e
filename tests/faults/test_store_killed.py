"""After `kill -9` at any moment the store is whole, and the same command completes it."""

import shutil
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("sends POSIX signals", allow_module_level=True)

from faults.store_trials import count_moments, drafts, fill, loudly, moments, whole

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
