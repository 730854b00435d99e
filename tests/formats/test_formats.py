"""What an earlier loudly stored must always open. When one of these fails, mend the code, not the fixture."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest
from formats import samples, shop
from formats.contents import ALERTS, COLLECTOR, COMPARE, DRAFT, HERE, command, contents

import loudly
from loudly import values
from loudly.adapters.smolagents.describe import describe_agent
from loudly.importers.reading import read_runs
from loudly.outlets.otlp.delivery import Delivery
from loudly.outlets.otlp.endpoint import endpoint
from loudly.receiver.alert_outbox import Outbox
from loudly.receiver.alerting import Alerter
from loudly.receiver.assembly import Assembler
from loudly.receiver.inbox import Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.store import migrations
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.studies import writeups
from loudly.studies.known_answers import KnownTask
from loudly.studies.review import schedule
from loudly.studies.review.draft import parsed
from loudly.trace import events as ev

# No release made a store with an earlier schema.
FIRST_SCHEMA = 3
RUN_FILES = [f"run-file-{version}" for version in range(1, ev.FORMAT_VERSION + 1)]
STORES = [f"store-{version}" for version in range(FIRST_SCHEMA, migrations.VERSION + 1)]
STORE = Path(".loudly")


@pytest.fixture(params=RUN_FILES)
def run_files(request):
    return shutil.copytree(HERE / request.param, Path(request.param))


@pytest.fixture(params=STORES)
def kept(request):
    """A copy, with its folder store in place as the project's."""
    shutil.copytree(HERE / request.param / "folder", STORE)
    return shutil.copytree(HERE / request.param, Path(request.param))


@pytest.fixture
def restored(kept, database_url):
    in_postgres(database_url, (kept / "postgres.sql").read_text(encoding="utf-8"))
    return database_url


@pytest.fixture(params=["folder", "postgres"])
def store(request, kept):
    """Its location, and the runs that it holds."""
    location = request.getfixturevalue("restored") if request.param == "postgres" else STORE
    return location, expected(kept)[request.param]


def expected(folder):
    return json.loads((folder / "expected.json").read_bytes())


def in_postgres(url, sql):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def in_sqlite(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def as_json(*argv):
    return json.loads(command(*argv, "--format=json", statuses=(0, 1)))


def assert_whole(run, then):
    now = contents(run)
    if then["events"][0]["version"] == 1:
        # Reading works these out from an error's message.
        for error in (event.get("error", {}) for event in now["events"] if event["kind"] == "step_end"):
            error.pop("cause", None)
            error.pop("undefined", None)
        # And a role from a tool's name.
        for event in now["events"]:
            for tool in (event, event.get("spec", {}), *event.get("tools", ())):
                tool.pop("role", None)
    assert (now["events"], now["outcome"]) == (then["events"], then["outcome"])
    assert len(now["notes"]) == len(then["notes"]), now["notes"]
    # A later rule may find more.
    assert [finding for finding in then["findings"] if finding not in now["findings"]] == []


def results(run):
    return {call.start.arguments["name"]: call.result for step in run.steps.values() for call in step.calls}


def make_runs(store):
    with closing(Inbox(database_of(store))) as inbox:
        return inbox.assemble(Assembler(store, inbox).make_runs)


def test_each_version_has_its_fixtures():
    found = {path.parent.name for path in HERE.glob("*/expected.json")}
    assert found == {*RUN_FILES, *STORES}, "run tests/formats/write_fixtures.py, and delete no old fixture"


def test_the_newest_run_files_hold_every_event_mark_and_tag():
    folder = HERE / RUN_FILES[-1]
    events = [event for path in folder.glob("*.jsonl") for run in read_runs(path) for event in run.events]
    assert set(map(type, events)) == set(get_args(ev.AnyEvent))
    assert {mark for event in events for mark in event.marks} == set(get_args(ev.Mark))
    endings = {event.outcome for event in events if isinstance(event, ev.RunEnd)}
    assert endings >= {"success", "stopped", "crashed", "interrupted"}
    for field in ("tags", "cost", "after_stop"):
        assert any(getattr(event, field, None) for event in events), field
    decoder = Path(values.__file__).with_name("decoding.py").read_text(encoding="utf-8")
    tags = set(re.findall(r'"(\w+)"', " ".join(re.findall(r'case (".*):', decoder))))
    text = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*.jsonl"))
    assert "tuple" in tags and tags <= set(re.findall(r'"\$t":"(\w+)"', text))
    for reference in (r"\d", r'\["', r"\[\[\d"):
        assert re.search(r'"refs":\{"[\w.]+":' + reference, text), reference


def test_a_run_file_opens_whole(run_files):
    for name, then in expected(run_files).items():
        [run] = read_runs(run_files / name)
        assert_whole(run, then)
        assert command("show", run_files / name).startswith(then["outcome"])
        assert [report["outcome"] for report in as_json("check", run_files / name)["runs"]] == [
            then["outcome"]
        ]


def test_values_come_back_as_they_were(run_files):
    stored = results(*read_runs(run_files / "values.jsonl"))
    assert len(stored) > 30
    for name, result in stored.items():
        value, original = values.decode(result.result), samples.VALUES[name]
        if name == "image":
            assert (value.mode, value.size, value.tobytes()) == ("RGB", (2, 1), original.tobytes())
        elif name == "namedtuple":
            assert value == original
        else:
            assert repr(value) == repr(original)


@pytest.mark.filterwarnings("ignore:.*a value is binary")
def test_values_have_the_hashes_that_they_had(run_files):
    """Resuming, replaying and `diff` compare an old run's hashes with new ones."""
    old = results(*read_runs(run_files / "values.jsonl"))
    with loudly.AgentTrace(stop=False) as trace:
        for name in samples.STANDARD.keys() & old.keys():
            trace.tool(samples.sample)(name)
    new = {name: result.result_hash for name, result in results(*read_runs(trace.path)).items()}
    assert new and new == {name: old[name].result_hash for name in new}


def test_an_old_run_resumes(run_files):
    [run] = read_runs(run_files / "resumable.jsonl")
    (STORE / "runs").mkdir(parents=True)
    shutil.copy(run_files / "resumable.jsonl", STORE / "runs" / f"{run.id}.jsonl")
    shop.asked.clear()
    assert loudly.resume(loudly.watch(shop.agent(shop.ANSWER)), run.id) == 21.75
    assert shop.asked == []


@pytest.mark.parametrize("name", ["resumable", "finished"])
def test_an_old_run_replays(run_files, name, confinable):
    loudly.assert_replays(run_files / f"{name}.jsonl")


@pytest.mark.parametrize("name", ["finished.jsonl", "dump.json"])
def test_a_newer_run_file_is_refused(run_files, name, capsys):
    newer, path = ev.FORMAT_VERSION + 1, run_files / name
    path.write_bytes(re.sub(rb'"version": ?\d+', b'"version":%d' % newer, path.read_bytes()))
    command("show", path, statuses=(2,))
    assert re.search(f"version {newer} is too new.*upgrade loudly", " ".join(capsys.readouterr().err.split()))


def test_a_store_opens_whole(store):
    location, runs = store
    assert any(then["notes"] for then in runs.values())
    for run_id, then in runs.items():
        assert_whole(open_store(location).read(run_id), then)
        assert command("show", run_id, "--store", location).startswith(then["outcome"])
    for name in ("list", "check"):
        outcomes = {run["id"]: run["outcome"] for run in as_json(name, "--store", location)["runs"]}
        assert outcomes == {run_id: then["outcome"] for run_id, then in runs.items()}
    trend = as_json("trend", "--store", location)
    assert (sum(trend["overall"]["runs"]), trend["trials_left_out"]) == (len(runs) - 2, 2)


def test_an_old_store_is_searched_in_full(store):
    location, runs = store
    # It is in no task, answer or finding.
    having = {run_id for run_id, then in runs.items() if "ripen" in json.dumps(then["events"])}
    found = open_store(location).reports(Filter(words="ripen"))
    assert having and {report.id for report in found} == having


@pytest.mark.parametrize("kept", STORES[1:], indirect=True)
def test_tags_drafts_and_waiting_alerts_are_kept(store, kept, caplog):
    opened = open_store(store[0])
    [tagged] = opened.reports(Filter(tags=(("user", "u-17"),)))
    assert tagged.nudges and tagged.cost
    assert parsed(DRAFT, opened.drafts.unsaved()[DRAFT]).notes == {1: "It asks again."}
    Path("loudly.toml").write_text(ALERTS)
    with closing(database_of(opened)) as database:
        alerter = Alerter(Outbox(database))
        assert [alerter.deliver_one(), alerter.deliver_one()] == [True, False]
    [message] = [record.message for record in caplog.records if record.name == "loudly.alerts"]
    assert message.startswith("no-progress-loop") and expected(kept)["sent"][:8] in message


def test_waiting_spans_become_a_run(store, kept):
    opened = open_store(store[0])
    [(run_id, then)] = expected(kept)["waiting"].items()
    assert run_id not in opened.ids()
    assert make_runs(opened) == 1
    then["events"][0]["imported"] = True
    assert_whole(opened.read(run_id), then)


def test_an_old_folder_gets_the_tables_of_a_new_one(kept):
    """Fails when a released migration is edited."""
    new = Path("new")
    command("import", STORE, "--store", new)
    databases = [path.relative_to(STORE) for path in STORE.rglob("*.sqlite")]
    assert len(databases) == 2
    for folder in (STORE, new):
        make_runs(open_store(folder))
        open_store(folder).count()
    for database in databases:
        for sql in ("PRAGMA user_version", "SELECT name, sql FROM sqlite_master ORDER BY name"):
            assert in_sqlite(STORE / database, sql) == in_sqlite(new / database, sql)


def test_an_old_database_gets_the_tables_of_a_new_one(restored, postgres):
    new = postgres.new_database()
    assert open_store(restored).count() > open_store(new).count()
    columns = "table_name, column_name, data_type FROM information_schema.columns WHERE table_schema"
    for sql in (columns, "indexdef, indexname FROM pg_indexes WHERE schemaname"):
        query = f"SELECT {sql} = 'public' ORDER BY 1, 2"
        assert in_postgres(restored, query) == in_postgres(new, query) != []


def test_a_newer_database_is_refused(restored, capsys):
    in_postgres(restored, f"UPDATE store_version SET version = {migrations.VERSION + 1}")
    command("list", "--store", restored, statuses=(2,))
    assert "a later loudly made this store: upgrade loudly" in " ".join(capsys.readouterr().err.split())


def test_a_newer_inbox_is_refused_and_a_newer_index_is_left_alone(kept):
    databases, newer = list(STORE.rglob("*.sqlite")), migrations.VERSION + 1
    for path in databases:
        in_sqlite(path, f"PRAGMA user_version = {newer}")
    with pytest.raises(loudly.Unreadable, match="a later loudly made this store: upgrade loudly"):
        make_runs(open_store())
    assert {run["id"] for run in as_json("list")["runs"]} == expected(kept)["folder"].keys()
    assert [in_sqlite(path, "PRAGMA user_version") for path in databases] == [[(newer,)]] * 2


def test_what_was_sent_is_not_sent_again(kept):
    def has_spans_to_send(run):
        delivery = Delivery(endpoint(COLLECTOR), run.start, STORE)
        delivery.add(spans_of(run, check_run(run)))
        return bool(delivery.waiting)

    runs = map(open_store().read, expected(kept)["folder"])
    assert [run.id for run in runs if not has_spans_to_send(run)] == [expected(kept)["sent"]]


def test_a_review_keeps_its_lesson(kept):
    shutil.copytree(kept / "reviews", "reviews")
    printed = command("review", "--lessons")
    assert "prices: right, by Reviewer" in printed
    assert "One call is enough." in printed


def test_a_released_review_still_holds_for_the_same_agent():
    [review] = map(writeups.load, (HERE / STORES[0] / "reviews").glob("*.md"))
    agent = loudly.watch(shop.agent(shop.LOOK_UP, shop.ANSWER), job="prices")
    agent.run(shop.TASK)
    [run] = read_runs(Path(loudly.last_run(agent).path))
    for now in (schedule.fingerprint(run), schedule.briefing_fingerprint(describe_agent(agent, ""))):
        assert now.tools == review.meta["fingerprint"]["tools"]
    assert schedule.last_check(KnownTask(job="prices", task=shop.TASK, answer=21.75), [review]) == review


def test_a_comparison_goes_on_from_its_journal(kept, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(HERE / "shop.py", ".")
    # Its name is a hash of the command and of shop.py, so that file must stay as it is.
    [old] = (STORE / "compare").iterdir()
    experiment = json.loads(old.read_bytes().split()[0])["experiment"]
    command(*COMPARE)
    # Two arms, twice each. The first two trials are the old ones.
    assert sum(f"/{experiment}/" in report.job for report in open_store().reports()) == 4


def test_no_fixture_is_hidden_from_git_or_names_a_machine():
    files = [
        path
        for name in (*RUN_FILES, *STORES, "first-release")
        for path in (HERE / name).rglob("*")
        if path.is_file()
    ]
    assert files and ".gitignore" not in {path.name for path in files}
    for path in files:
        assert not re.search(rb"/(tmp|home|root|Users|var/folders)/", path.read_bytes()), path


def test_the_script_overwrites_nothing():
    copy = shutil.copytree(HERE, Path("tests/formats"))
    shutil.copy(HERE.parent / "postgres.py", "tests")
    done = subprocess.run([sys.executable, copy / "write_fixtures.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert "never written again" in done.stderr
