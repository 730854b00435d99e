"""What only the shared store must do. test_contract.py has the rest."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sample_runs import healthy, looping

from loudly.cli.main import main
from loudly.receiver.inbox import Arrival, Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.store import migrations
from loudly.store.admission import with_start
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.studies.studied_runs import StoredRuns
from loudly.studies.tools.report import tool_report
from loudly.studies.trend.weekly import stored_trend
from loudly.trace.errors import Unreadable

LOOPS = Filter(rule="no-progress-loop")


@pytest.fixture
def shared(database_url):
    return open_store(database_url)


@pytest.fixture
def connect(database_url):
    import psycopg

    return lambda **options: psycopg.connect(database_url, **options)


@pytest.fixture
def sql(connect):
    with connect(autocommit=True) as connection:
        yield connection.execute


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def waiting(sql):
    query = (
        "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = %s"
    )
    return sql(query, ["Lock"]).fetchone()[0]


def test_migrations_are_numbered_without_a_gap():
    steps = migrations.MIGRATIONS | migrations.SQLITE_MIGRATIONS | migrations.POSTGRES_MIGRATIONS
    assert sorted(steps | migrations.INBOX_MIGRATIONS) == list(range(1, migrations.VERSION + 1))


def test_two_processes_migrate_at_once(database_url, connect, sql):
    from loudly.store.postgres.tables import lock

    command = [sys.executable, "-m", "loudly", "list", "--store", database_url, "--format", "json"]
    with connect() as holder:
        lock(holder, "migrations")
        started = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        wait_for(lambda: waiting(sql) == 2)
    assert [(json.loads(each.communicate()[0])["runs"], each.returncode) for each in started] == [([], 0)] * 2
    assert sql("SELECT version FROM store_version").fetchall() == [(migrations.VERSION,)]


def test_an_older_store_is_migrated_with_its_runs(database_url, shared, sql):
    shared.add(looping())
    before = shared.tallies(summed=True)
    for table, column in re.findall(r"ALTER TABLE (\w+) ADD COLUMN (\w+)", migrations.MIGRATIONS[4]):
        sql(f"ALTER TABLE {table} DROP COLUMN {column}")
    sql("DROP TABLE words, review_drafts, alerts, alert_topics")
    sql("DROP TABLE weekly_runs_of_all_jobs, weekly_findings_of_all_jobs, weekly_tools_of_all_jobs")
    sql("DROP TABLE weekly_runs_of_trials, weekly_findings_of_trials, weekly_tools_of_trials")
    sql("DROP INDEX weeks_of_a_job, tool_versions; UPDATE store_version SET version = 2")
    # An older loudly has other rules, so its runs are checked again, which fills the new columns.
    sql("UPDATE bodies SET rules = 'older'")
    assert type(shared)(database_url).tallies(summed=True) == before


def test_a_failed_migration_leaves_nothing_behind(shared, sql):
    sql("CREATE TABLE bodies (mine TEXT)")
    with pytest.raises(Unreadable, match="already exists"):
        shared.count()
    assert sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == [("bodies",)]


def test_a_newer_store_is_refused(database_url, shared, sql):
    shared.count()
    sql("UPDATE store_version SET version = version + 1")
    # Also by a process that was at work before the migration.
    for store in (type(shared)(database_url), shared):
        for ask in (store.count, lambda store=store: store.add(healthy())):
            with pytest.raises(Unreadable, match="upgrade loudly"):
                ask()
    assert sql("SELECT id FROM bodies").fetchall() == []


def test_the_database_goes_down_and_comes_back(postgres, database_url, shared, capsys):
    shared.add(looping(run_id="before"))
    postgres.restart()
    assert shared.count() == 1
    postgres.stop()
    try:
        with pytest.raises(Unreadable, match="the database cannot be used"):
            shared.add(healthy(run_id="after"))
        assert main(["list", "--store", database_url]) == 2
        assert len(capsys.readouterr().err.splitlines()) == 1
    finally:
        postgres.start()
    assert shared.add(healthy(run_id="after")).added
    assert shared.ids() == ["after", "before"]


def test_runs_put_together_are_stored_as_if_put_one_by_one(shared):
    # So many runs of one moment that some want the same place.
    samples = looping(), healthy()
    runs = [with_start(samples[number % 2], run_id=f"run-{number}", time=1e9) for number in range(60)]
    changed = [with_start(samples[1], run_id=run.id, job="other") for run in runs[:20]]
    local = open_store()
    for batch in (runs[:40], runs[30:], changed):
        assert shared.put_all(batch) == list(map(local.put, batch))
        assert shared.tallies() == local.tallies()
        assert shared.tallies(summed=True) == local.tallies(summed=True)
        assert {each.id for each in shared.reports(LOOPS)} == {each.id for each in local.reports(LOOPS)}
    assert (shared.count(), shared.count(LOOPS)) == (60, 20)


def test_many_runs_take_no_more_statements_than_one(shared, monkeypatch):
    import psycopg

    def statements(numbers):
        run = looping()
        sent.clear()
        shared.put_all([with_start(run, run_id=f"run-{each}", time=1e9 + each) for each in numbers])
        return len(sent)

    shared.count()
    sent, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(psycopg.Cursor, "execute", lambda *a, **k: sent.append(a) or execute(*a, **k))
    for _new_then_replaced in range(2):
        assert 0 < statements([0]) == statements(range(1, 30))


def test_spans_are_compressed_where_the_database_has_lz4(shared, sql):
    Inbox(database_of(shared)).add(Arrival("a", str(key), False, b"prompt " * 200) for key in range(20))
    [(size,)] = sql("SELECT pg_column_size(body) FROM inbox_spans")
    [(has_lz4,)] = sql("SELECT COUNT(*) > 0 FROM pg_settings WHERE 'lz4' = ANY(enumvals)")
    assert (size < 2000) == has_lz4


def test_a_write_that_loses_its_connection_leaves_nothing(shared, connect, sql):
    from loudly.store.postgres.tables import lock

    shared.count()
    with ThreadPoolExecutor(1) as pool, connect() as holder:
        lock(holder, "tallies")
        adding = pool.submit(shared.add, looping())
        wait_for(lambda: waiting(sql))
        sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND wait_event_type = 'Lock'"
        )
        assert isinstance(adding.exception(60), Unreadable)
    assert (shared.ids(), shared.add(looping()).added, shared.count(LOOPS)) == ([], True, 1)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://loudly:hunter2@{host}/{name}",
        "postgresql://loudly@{host}/{name}?password=hunter2",
        "postgresql://stranger:hunter2@{host}/{name}",
        "postgresql://loudly:hunter2@{host}/absent",
        "postgresql://loudly:hunter2@{host}/{name}?nonsense=1",
        "postgresql://loudly:hunter2%zz@{host}/{name}",
        "postgresql://loudly:a@hunter2@{host}/{name}",
        "postgresql://loudly:hunter2/a@{host}/{name}",
        "postgresql://loudly:a hunter2@{host}/{name}",
        "postgresql+psycopg://loudly:hunter2@{host}/{name}",
        "POSTGRESQL://loudly:hunter2@{host}/{name}",
    ],
)
def test_the_password_is_never_printed(database_url, shared, capsys, url):
    shared.add(looping())
    host, name = database_url.partition("@")[2].split("/")
    url = url.format(host=host, name=name)
    for command in ("list", "check --format json", "show last", "show absent", "prune --older-than 1d"):
        main([*command.split(), "--store", url])
    for misplaced in (["check", url], ["doctor", "--store", url], [f"--store={url}", "list"]):
        assert main(misplaced) == 2
    assert "hunter2" not in "".join(capsys.readouterr())


def test_a_missing_extra_names_its_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert main(["list", "--store", "postgresql:///never-reached"]) == 2
    assert 'pip install ".[postgres]"' in capsys.readouterr().err


def test_the_database_hands_out_the_runs_to_check_again(shared, connect, sql, monkeypatch, caplog):
    for number in range(50):
        shared.add(looping(run_id=f"r{number:02}"))
    read, stored = [], shared._stored
    monkeypatch.setattr(shared, "_stored", lambda db, run_id: read.append(run_id) or stored(db, run_id))
    Path("loudly.toml").write_text("ignore = ['no-progress-loop']")
    with ThreadPoolExecutor(2) as pool, connect() as other:
        # Another process has taken the first run, and will give up without having checked it.
        other.execute("SELECT 1 FROM bodies WHERE id = 'r00' FOR UPDATE")
        counts = [pool.submit(shared.count, LOOPS) for _ in range(2)]
        wait_for(lambda: len(read) >= 49)
        assert not any(count.done() for count in counts)
    assert [count.result() for count in counts] == [0, 0]
    assert sorted(read) == shared.ids()
    assert "checking them again" in caplog.text


def test_a_damaged_run_is_named_and_left_out(shared, sql):
    for name in ("bad", "good"):
        shared.add(healthy(run_id=name))
    sql("UPDATE bodies SET body = 'junk', rules = '' WHERE id = 'bad'")
    assert ([each.source for each in shared.damaged()], shared.count()) == ([f"{shared.location}#bad"], 1)


def test_lists_and_studies_need_no_run_file(shared, sql):
    shared.add(looping(time=time.time()))
    sql("ALTER TABLE bodies DROP COLUMN body")
    assert len(shared.reports(LOOPS)) == 1
    assert stored_trend(shared).weeks
    assert [tool.tool for tool in tool_report(StoredRuns(shared)).tools] == ["save_note"]


def test_a_server_whose_database_cannot_be_used_announces_no_address(database_url, capsys):
    assert main(["serve", "--store", f"{database_url}-missing", "--port", "0"]) == 2
    out, err = capsys.readouterr()
    assert not out and "does not exist" in err


def test_the_next_commands_name_the_store_without_its_password(database_url, shared, capsys):
    shared.add(looping())
    assert main(["show", "--store", database_url.replace("loudly@", "loudly:hunter2@")]) == 0
    out = capsys.readouterr().out
    assert "hunter2" not in out
    assert out.splitlines()[-1] == f"next: loudly show aaaa1111 --step 3 --store {database_url}"
