"""The folder store's index follows the run files, whatever happens to either."""

import os
import re
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from sample_runs import healthy, looping, save

from loudly.rules.stored_run import check_run
from loudly.store import run_files
from loudly.store.base import Filter
from loudly.store.folder import index, refresh, scanning
from loudly.store.folder.tables import SqliteTables
from loudly.store.migrations import MIGRATIONS, migrate_sqlite_index
from loudly.store.opening import open_store
from loudly.store.rows import rows_of
from loudly.trace.runfile import RunWriter, journal


@pytest.fixture
def runs(tmp_path):
    return tmp_path / ".loudly" / "runs"


@pytest.fixture
def database(runs):
    save(looping(), runs)
    settle(runs)
    return runs.parent / "index" / "runs.sqlite"


def settle(runs):
    """As if the folder had last changed long ago."""
    os.utime(runs, (1000, 1000))
    open_store().count()


def outcomes():
    return [(report.outcome, report.steps) for report in open_store().reports()]


def test_reading_makes_no_store(runs):
    assert outcomes() == []
    assert not runs.parent.exists()


def test_an_unchanged_store_is_not_listed(database, monkeypatch):
    monkeypatch.setattr(run_files, "listing", None)
    monkeypatch.setattr(refresh, "stamp", None)
    assert outcomes() == [("success", 3)]


def test_new_and_deleted_files_are_noticed(database, runs):
    save(healthy(run_id="b"), runs)
    assert open_store().count() == 2
    settle(runs)
    (runs / "aaaa1111.jsonl").unlink()
    assert open_store().ids() == ["b"]


def test_a_run_is_followed_as_it_grows_and_crashes(runs, monkeypatch):
    writer, events = RunWriter(runs / "aaaa1111.jsonl", pytest.fail), looping().events
    writer.append(events[0])
    settle(runs)
    assert open_store().damaged() == []
    monkeypatch.setattr(run_files, "listing", None)
    for steps, part in enumerate((events[1:7], events[7:13]), 1):
        for event in part:
            writer.append(event)
        assert outcomes() == [("running", steps)]
    assert open_store().delete(["aaaa1111"]) == []
    assert open_store().count(Filter(ended_before=2e9)) == 0
    writer.close()
    assert outcomes() == [("crashed", 2)]


@pytest.mark.parametrize(
    "harm",
    [
        lambda _: b"",
        lambda _: b"junk" * 500,
        lambda d: d[:5000],
        lambda d: d[:4096] + b"\xff" * (len(d) - 4096),
    ],
)
def test_a_damaged_index_heals(database, harm):
    database.write_bytes(harm(database.read_bytes()))
    assert outcomes() == [("success", 3)]
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("SELECT COUNT(*) FROM runs").fetchone() == (1,)


def test_a_deleted_index_comes_back_private(database):
    database.unlink()
    assert outcomes() == [("success", 3)]
    assert sys.platform == "win32" or not (database.stat().st_mode | database.parent.stat().st_mode) & 0o077


def test_an_index_that_cannot_be_written_is_left_alone(database, runs):
    # Unlike a mode, this stops root too.
    (database.parent / "lock").unlink()
    (database.parent / "lock").mkdir()
    before = database.read_bytes()
    save(healthy(run_id="b"), runs)
    assert (open_store().count(), database.read_bytes()) == (2, before)


def test_a_later_versions_index_is_left_alone(database):
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA user_version = 999")
    before = database.read_bytes()
    assert (outcomes(), database.read_bytes()) == ([("success", 3)], before)


def test_changed_settings_and_rules_refresh_it(database, monkeypatch):
    assert open_store().count(Filter(rule="no-progress-loop")) == 1
    Path("loudly.toml").write_text("repeats = 9")
    assert open_store().count(Filter(rule="no-progress-loop")) == 0
    read, original = [], run_files.read
    monkeypatch.setattr(run_files, "read", lambda path: read.append(path.stem) or original(path))
    monkeypatch.setattr(index, "fingerprint", lambda: "other rules")
    assert [open_store().count(), open_store().count(), read] == [1, 1, ["aaaa1111"]]
    assert sum(open_store().runs_by_week().values()) == 1


def test_a_deleted_runs_text_leaves_the_index(database):
    assert b"disk full" in database.read_bytes()
    open_store().delete(["aaaa1111"])
    assert b"disk full" not in database.read_bytes()


@pytest.mark.parametrize("rules_change", [False, True])
def test_a_deleted_runs_words_leave_the_search_index(database, runs, monkeypatch, rules_change):
    save(healthy(run_id="b", tags={"user": "zyzzyva"}), runs)
    assert open_store().count(Filter(words="zyzzyva")) == 1
    if rules_change:
        monkeypatch.setattr("loudly.store.folder.index.fingerprint", lambda: "later rules")
    open_store().delete(["b"])
    # A word is kept without the start that it shares with the one before.
    assert b"zzyva" not in database.read_bytes()
    assert open_store().ids() == ["aaaa1111"]


def test_workers_share_a_big_rebuild(runs, monkeypatch):
    for number in range(8):
        save(looping(run_id=f"r{number}"), runs)
    (runs / "bad.jsonl").write_text("{nonsense\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(scanning, "MIN_FOR_WORKERS", 4)
    monkeypatch.setattr(scanning, "_scan_here", None)
    assert open_store().count(Filter(rule="no-progress-loop")) == 8
    assert [Path(each.source).name for each in open_store().damaged()] == ["bad.jsonl"]


def record(run_id, runs):
    with closing(RunWriter(runs / f"{run_id}.jsonl", pytest.fail)) as writer:
        for event in healthy(run_id=run_id).events:
            writer.append(event)


@pytest.fixture
def journalled(database, runs):
    """Changes come one clock tick apart, as they do outside tests."""
    time.sleep(0.02)
    record("b", runs)
    time.sleep(0.02)
    if journal.folder_stamp(runs) is None:
        pytest.skip("this file system keeps whole seconds")


def test_runs_that_loudly_records_and_deletes_need_no_listing(journalled, monkeypatch):
    monkeypatch.setattr(run_files, "listing", None)
    store = open_store()
    assert store.count() == 2
    store.delete(["aaaa1111"])
    assert store.ids() == ["b"]


def test_a_file_copied_in_between_recorded_runs_is_noticed(journalled, runs):
    (runs / "copy.jsonl").write_bytes((runs / "b.jsonl").read_bytes())
    record("c", runs)
    assert sorted(open_store().ids()) == ["aaaa1111", "b", "c", "copy"]


@pytest.mark.parametrize("content", [b"", b"junk\n", b'["1","2"', b"\xff\0"])
def test_a_damaged_journal_loses_no_run(journalled, database, content):
    (database.parent / "journal").write_bytes(content)
    assert open_store().count() == 2


def test_what_the_journal_hides_is_found_later(database, runs, monkeypatch):
    with journal.noting(runs / "other.jsonl"):
        (runs / "copy.jsonl").write_bytes((runs / "aaaa1111.jsonl").read_bytes())
    open_store().count()
    monkeypatch.setattr(refresh, "TRUST_SECONDS", 0)
    assert open_store().count() == 2


@pytest.mark.parametrize("writable", [True, False])
def test_a_search_table_that_cannot_be_opened_heals(database, writable):
    with closing(sqlite3.connect(database)) as db:
        db.execute("DROP TABLE terms_config")
    with closing(sqlite3.connect(database)) as db, pytest.raises(sqlite3.Error, match="vtable constructor"):
        db.execute("SELECT * FROM terms")
    if not writable:
        (database.parent / "lock").unlink()
        (database.parent / "lock").mkdir()
    assert open_store().count(Filter(rule="no-progress-loop")) == 1


def test_sums_over_jobs_survive_an_upgrade_and_a_removal():
    with closing(sqlite3.connect(":memory:")) as db:
        migrate_sqlite_index(db, 0)
        tables = SqliteTables(db)
        runs = [looping(run_id=job, job=job) for job in "xy"]
        for run in runs:
            tables.insert(rows_of(run, check_run(run)), 0)
        both = tables.tallies(None, summed=True)
        assert [row.runs for row in both.runs] == [2]
        db.execute("DROP INDEX trials")
        added = re.findall(r"ALTER TABLE (\w+) ADD COLUMN (\w+)", MIGRATIONS[4])
        db.executescript(";".join(f"ALTER TABLE {table} DROP COLUMN {column}" for table, column in added))
        for name in ("runs", "findings", "tools"):
            db.execute(f"DROP TABLE weekly_{name}_of_all_jobs")
            db.execute(f"DROP TABLE weekly_{name}_of_trials")
        db.executescript("DROP INDEX weeks_of_a_job; DROP INDEX tool_versions")
        migrate_sqlite_index(db, 2)
        assert [row.runs for row in tables.tallies(None, summed=True).runs] == [2]
        # An older loudly has other rules, so its runs are checked again, which fills the new columns.
        for run in runs:
            tables.remove([run.id])
            tables.insert(rows_of(run, check_run(run)), 0)
        assert tables.tallies(None, summed=True) == both
        tables.remove(["x"])
        assert tables.tallies(None, summed=True) == tables.tallies("y", summed=True) != both
