"""When runs are made and spans are dropped, by a clock that the test moves."""

import sqlite3
from contextlib import closing

import pytest

from loudly.importers.spans import Span
from loudly.receiver import inbox as limits
from loudly.receiver.assembly import Assembler
from loudly.receiver.inbox import Arrival, Inbox
from loudly.receiver.inbox_databases import Sqlite, database_of
from loudly.receiver.intake import Intake
from loudly.store import migrations
from loudly.store.opening import open_store
from loudly.trace.errors import Unreadable


class Bench:
    def __init__(self, store):
        self.now, self.store, self.database = 1_800_000_000.0, store, database_of(store)
        self.inbox = Inbox(self.database, lambda: self.now)
        self.made = []

    def add(self, trace, key, size=100, root=False):
        assert self.inbox.add([Arrival(trace, str(key), root, bytes(size))]) == 0

    def wait(self, seconds, make_runs=None):
        self.now += seconds
        while self.inbox.assemble(make_runs or self.count) or self.inbox.expire():
            pass

    def count(self, claim):
        events = {}
        for trace, bodies in claim:
            self.made.append(len(bodies))
            events[trace.trace_id] = 0 if trace.trace_id == "web" else len(bodies)
        return events

    def traces_in(self, table):
        with self.database.reading() as db:
            return {trace for (trace,) in db.rows(f"SELECT trace_id FROM {table}")}


@pytest.fixture(params=["folder", "postgres"])
def bench(request):
    bench = Bench(
        open_store(request.getfixturevalue("database_url") if request.param == "postgres" else None)
    )
    with closing(bench.inbox):
        yield bench


def test_a_run_is_made_soon_after_its_root_and_not_again_for_a_copy(bench):
    bench.add("a", 1)
    bench.add("a", 2, root=True)
    bench.wait(0.2)
    bench.add("a", 1)
    bench.wait(1000)
    assert bench.made == [2]


def test_spans_that_keep_coming_do_not_put_a_run_off(bench):
    for number in range(4):
        bench.add("a", number)
        bench.wait(0.9)
    assert bench.made == [3]


@pytest.mark.parametrize("root_first", [False, True])
def test_a_long_trace_in_many_batches_is_read_a_few_times_over(bench, root_first):
    for number in range(200):
        bench.add("a", number, 50_000, root=number == (0 if root_first else 199))
        bench.wait(0.11 if root_first else 2.1)
    bench.wait(10)
    # Each batch making the run anew would read 20,100.
    assert bench.made[-1] == 200 and sum(bench.made) < 2000


def test_a_span_that_comes_while_its_run_is_made_is_not_missed(tmp_path):
    bench = Bench(open_store())
    assert isinstance(bench.database, Sqlite)

    def interrupted(claim):
        events = bench.count(claim)
        bench.add("a", 2)
        return events

    with closing(bench.inbox):
        bench.add("a", 1, 10**6, root=True)
        bench.wait(1, interrupted)
        assert bench.made == [1]
        bench.wait(2)
        assert bench.made == [1, 2]


def test_spans_come_back_whole_and_in_one_order_however_they_were_packed(bench):
    spans = [Arrival("a", f"{number:02}", False, bytes([number]) * 300_000) for number in range(20)]
    for part in (spans[9:], spans[3:12], spans[:4]):
        bench.inbox.add(part)
    found = []
    bench.wait(3, lambda claim: {trace.trace_id: found.append(bodies) or 1 for trace, bodies in claim})
    assert found == [[span.body for span in spans]]


def test_a_request_may_hold_more_values_than_one_statement(bench):
    bench.inbox.add(Arrival("a", str(number), False, b"x") for number in range(33_000))
    bench.wait(3)
    assert bench.made == [33_000]


def test_a_claim_is_bounded_in_bytes_and_leaves_the_rest_due(bench, monkeypatch):
    monkeypatch.setattr(limits, "_CLAIMED_BYTES", 250)
    monkeypatch.setattr(limits, "_CLAIM_SECONDS", 1000)
    for trace, size in zip("abcd", (1000, 100, 100, 100), strict=True):
        bench.add(trace, 1, size, root=True)
        bench.now += 1
    assert [bench.inbox.assemble(bench.count) for _ in range(4)] == [1, 2, 1, 0]


def test_idle_traces_leave_nothing_behind_in_the_end(bench):
    for trace in ("a", "web"):
        bench.add(trace, 1, root=True)
    bench.wait(limits.KEEP_SECONDS - 1)
    assert bench.traces_in("inbox_spans") == {"a", "web"}
    bench.wait(2)
    assert bench.traces_in("inbox_keys") == set()
    assert (bench.traces_in("inbox_spans"), bench.traces_in("inbox_traces")) == (set(), {"a"})
    bench.wait(30 * limits.KEEP_SECONDS)
    assert bench.traces_in("inbox_traces") == set()


def test_spans_without_a_stored_run_never_expire(bench):
    bench.add("a", 1, root=True)
    bench.wait(
        2 * limits.KEEP_SECONDS,
        lambda claim: {trace.trace_id: 1 for trace, _ in claim if trace.trace_id != "a"},
    )
    bench.wait(2)
    assert bench.made == [1]


def test_a_crowded_inbox_drops_ended_traces_first_and_then_is_full(bench, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEPT_BYTES", 250)
    for trace in ("live", "web", "old", "new"):
        bench.add(trace, 1, root=trace in ("old", "new"))
        bench.wait(100)
    assert bench.traces_in("inbox_spans") == {"live", "new"} and bench.inbox.has_room()
    bench.add("live", 2, 500)
    bench.wait(100)
    assert bench.traces_in("inbox_spans") == {"live"} and not bench.inbox.has_room()
    bench.add("live", 3, root=True)
    bench.wait(100)
    assert bench.inbox.has_room()


def test_a_stray_span_does_not_replace_a_run_whose_spans_have_expired(bench, caplog):
    def span(number, kind, parent):
        attributes = {"openinference.span.kind": kind}
        return Span(trace_id="a" * 32, span_id=str(number), parent_id=parent, attributes=attributes)

    make_runs = Assembler(bench.store, bench.inbox).make_runs
    calls = [span(number, "TOOL", "1") for number in range(2, 6)]
    bench.inbox.add(Intake().arrivals([span(1, "AGENT", ""), *calls]))
    bench.wait(limits.KEEP_SECONDS + 1, make_runs)
    bench.inbox.add(Intake().arrivals(calls[:2]))
    bench.wait(10, make_runs)
    assert [report.tool_calls for report in bench.store.reports()] == [4]
    assert "were left out" in caplog.text


@pytest.fixture
def upgrade(bench, monkeypatch):
    """Starts a later loudly, with one more step, on an inbox that holds a span."""
    bench.add("a", 1, root=True)

    def start(step):
        later = migrations.VERSION + 1
        with monkeypatch.context() as patch:
            patch.setitem(migrations.INBOX_MIGRATIONS, later, step)
            patch.setattr(migrations, "VERSION", later)
            location = bench.store.location
            new = Bench(type(bench.store)(location) if "://" in location else open_store(location))
            with closing(new.inbox):
                new.wait(1)
                with new.database.reading() as db:
                    return new.made, db.rows("SELECT origin FROM inbox_spans")

    return start


ADD_ORIGIN = "ALTER TABLE inbox_spans ADD COLUMN origin TEXT DEFAULT 'unknown'"


def test_spans_survive_an_upgrade_which_shuts_the_earlier_loudly_out(bench, upgrade):
    assert upgrade(ADD_ORIGIN) == ([1], [("unknown",)])
    with pytest.raises(Unreadable, match="upgrade loudly"):
        bench.add("a", 2)


def test_a_failed_upgrade_leaves_the_inbox_as_it_was(bench, upgrade):
    with pytest.raises((Unreadable, sqlite3.Error), match="nowhere"):
        upgrade("DELETE FROM inbox_spans; DROP TABLE nowhere")
    assert upgrade(ADD_ORIGIN) == ([1], [("unknown",)])
