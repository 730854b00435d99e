"""Spans that were acknowledged, kept durably until their trace has become a run, and a while longer."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import NamedTuple

import msgspec

from loudly.receiver.inbox_databases import Database, Session

KEEP_SECONDS = 24 * 3600.0
# Past this, the spans of ended traces go early. At twice as much, the inbox is full.
MAX_KEPT_BYTES = 2 * 2**30
MAX_BACKLOG_BYTES = 256 * 2**20
MAX_TRACE_BYTES = 128 * 2**20
_LEAST_KEEP_SECONDS = 60.0
REMEMBER_SECONDS = 30 * 24 * 3600.0
# Most runs have sent their root by then, and are made only once.
_ROOTLESS_SECONDS = 2.0
# Spans of the same moment may be on their way to another server.
_SETTLE_SECONDS = 0.1
_LONGEST_WAIT = 600.0
_CLAIMED_AT_ONCE = 16
# Of a claim's spans, unless its first trace is larger.
_CLAIMED_BYTES = 2 * 2**20
# New spans of a claimed trace wait for it. Less would cut batches short just when a server is busy.
_CLAIM_SECONDS = 1.0
_EXPIRED_AT_ONCE = 200
_RETIMED_AT_ONCE = 5000
# Servers that share an inbox may differ by this much.
_CLOCK_SLACK_SECONDS = 60.0
# Spans of a trace that come together share a row of about this size at most. They repeat each other, so
# it compresses far better than each would alone.
_ROW_BYTES = 2**20
# The body of a `refusal_mark`.
REFUSED = b"refused"
_ROW = msgspec.msgpack.Decoder(dict[str, bytes])


class Arrival(NamedTuple):
    trace_id: str
    # Equal for copies of a span. Its id would not do, since different spans may share one.
    key: str
    is_root: bool
    body: bytes


def refusal_mark(trace_id: str) -> Arrival:
    """Stands among a trace's spans for those that were refused, so that its run can say so."""
    return Arrival(trace_id, "refused", False, REFUSED)


@dataclass
class Trace:
    """A row of `inbox_traces`."""

    trace_id: str
    # Bytes of spans: all that are kept, and those that the stored run was made from.
    size: int
    built: int
    rooted: int
    # When its last new span came.
    touched: float
    # When to make its run. None if there is nothing new.
    due: float | None
    failures: int
    # Of the stored run.
    events: int
    # What a run must exceed to replace the stored one, whose spans have expired.
    events_to_beat: int


_COLUMNS = [field.name for field in fields(Trace)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM inbox_traces"
_ROW_OF = attrgetter(*_COLUMNS)
_REPLACE = f"ON CONFLICT (trace_id) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in _COLUMNS[1:])}"

# Each trace with its spans, read as they are asked for.
Claim = Iterator[tuple[Trace, list[bytes]]]


class Inbox:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._now = clock
        self._is_full = False

    def add(self, arrivals: Iterable[Arrival]) -> int:
        """In one transaction. A span's first copy stands. Returns how many found their trace full."""
        traces: dict[str, dict[str, Arrival]] = defaultdict(dict)
        for arrival in arrivals:
            traces[arrival.trace_id].setdefault(arrival.key, arrival)
        if not traces:
            return 0
        refused, changed = 0, []
        keys: list[tuple[str, str]] = []
        rows: list[tuple[str, int, bytes]] = []
        with self._database.writing() as db:
            for trace in self._hold(db, sorted(traces)):
                spans, size, new = traces[trace.trace_id], trace.size, []
                for key in _known(db, trace, list(spans)):
                    del spans[key]
                mark, refused_before = refusal_mark(trace.trace_id), refused
                is_marked = spans.pop(mark.key, None) is not None
                for span in spans.values():
                    # The root is let in a little later, since it tells how the run ended.
                    if trace.size + len(span.body) > MAX_TRACE_BYTES * (1.25 if span.is_root else 1):
                        refused += 1
                        continue
                    trace.size += len(span.body)
                    new.append(span)
                if (is_marked or refused > refused_before) and not _known(db, trace, [mark.key]):
                    trace.size += len(mark.body)
                    new.append(mark)
                if trace.size > size:
                    keys += ((trace.trace_id, span.key) for span in new)
                    rows += _rows(new, size)
                    trace.touched = self._now()
                    self._schedule(trace, any(span.is_root for span in new))
                    changed.append(trace)
            db.insert("inbox_keys", keys)
            db.insert("inbox_spans", rows)
            _save(db, changed)
        return refused

    def backlog(self) -> int:
        """Bytes of spans whose run is overdue."""
        with self._database.reading() as db:
            sql = "SELECT SUM(size - built) FROM inbox_traces WHERE due <= ?"
            return int(db.rows(sql, self._now())[0][0] or 0)

    def has_room(self) -> bool:
        return not self._is_full and self.backlog() <= MAX_BACKLOG_BYTES

    def assemble(self, make_runs: Callable[[Claim], Mapping[str, int]]) -> int:
        """Hands over some traces that are due, and returns how many.

        `make_runs` returns the number of events now stored, by trace id. A trace that it leaves out is
        handed over again later. The claim ends with the process, so the traces of one that is killed are
        still due.
        """
        handed: dict[str, Trace] = {}
        with self._database.claiming() as db:
            sql = f"{_SELECT} WHERE due <= ? ORDER BY due LIMIT {_CLAIMED_AT_ONCE}{db.skip_locked}"
            claimed = [Trace(*row) for row in db.rows(sql, self._now())]
            if not claimed:
                return 0
            events = make_runs(_with_spans(db, claimed, handed))
            db.begin_writing()
            # In SQLite, spans may have come meanwhile.
            current = _traces(db, list(handed))
            _save(db, [self._settled(t, handed[t.trace_id], events.get(t.trace_id)) for t in current])
        return len(handed)

    def expire(self) -> int:
        """Drops the spans of some idle traces, and returns of how many.

        A short row stays for a while, so that a stray span does not replace the run that they made.
        """
        now = self._now()
        with self._database.reading() as db:
            kept = int(db.rows("SELECT SUM(size) FROM inbox_traces WHERE size > 0")[0][0] or 0)
        first = f"ORDER BY touched LIMIT {_EXPIRED_AT_ONCE}"
        with self._database.writing() as db:

            def oldest(condition: str, seconds: float) -> list[Trace]:
                sql = f"{_SELECT} WHERE {condition} AND due IS NULL AND touched < ? {first}{db.skip_locked}"
                return [Trace(*row) for row in db.rows(sql, now - seconds)]

            _undo_clock_jump(db, now)
            idle = oldest("size > 0", KEEP_SECONDS)
            kept -= sum(trace.size for trace in idle)
            if not idle and kept > MAX_KEPT_BYTES:
                # Never those of a run that may be under way.
                for trace in oldest("size > 0 AND (rooted = 1 OR events = 0)", _LEAST_KEEP_SECONDS):
                    if kept > MAX_KEPT_BYTES:
                        idle.append(trace)
                        kept -= trace.size
            forgotten = oldest("size = 0", REMEMBER_SECONDS) + [t for t in idle if not t.events]
            for table in ("inbox_keys", "inbox_spans"):
                db.many(f"DELETE FROM {table} WHERE trace_id = ?", [(t.trace_id,) for t in idle])
            db.many("DELETE FROM inbox_traces WHERE trace_id = ?", [(t.trace_id,) for t in forgotten])
            made = [trace for trace in idle if trace.events]
            _save(db, [Trace(t.trace_id, 0, 0, 0, t.touched, None, 0, t.events, t.events) for t in made])
        self._is_full = kept > 2 * MAX_KEPT_BYTES
        return len({trace.trace_id for trace in idle + forgotten})

    def exists(self) -> bool:
        return self._database.exists()

    def close(self) -> None:
        self._database.close()

    def _hold(self, db: Session, trace_ids: list[str]) -> list[Trace]:
        """Locks the rows by writing them. In order, so that two requests cannot wait for each other."""
        empty = [_ROW_OF(Trace(trace_id, 0, 0, 0, self._now(), None, 0, 0, 0)) for trace_id in trace_ids]
        db.insert("inbox_traces", empty, "ON CONFLICT (trace_id) DO UPDATE SET size = inbox_traces.size")
        return _traces(db, trace_ids)

    def _schedule(self, trace: Trace, has_root: bool) -> None:
        wait = _SETTLE_SECONDS if has_root or trace.rooted else _ROOTLESS_SECONDS
        # A run is made anew each time, so a long one waits until it has grown by a quarter, or for a
        # time that grows with its size.
        if (trace.rooted or not has_root) and trace.size < trace.built * 1.25:
            wait += min(trace.built / (1_000_000 if trace.rooted else 50_000), _LONGEST_WAIT)
        trace.rooted |= has_root
        trace.due = min(trace.due or math.inf, self._now() + wait)

    def _settled(self, trace: Trace, claimed: Trace, events: int | None) -> Trace:
        if events is None:
            trace.due = self._now() + min(2 ** min(trace.failures, 10), _LONGEST_WAIT)
            trace.failures += 1
            return trace
        trace.built, trace.events, trace.failures, trace.due = claimed.size, events, 0, None
        if trace.size > claimed.size:
            has_root, trace.rooted = trace.rooted > claimed.rooted, claimed.rooted
            self._schedule(trace, has_root)
        return trace


def _undo_clock_jump(db: Session, now: float) -> None:
    """After the clock was set back, traces would wait to be made and to expire until it had caught up."""
    sql = f"{_SELECT} WHERE size > 0 AND touched > ? LIMIT {_RETIMED_AT_ONCE}{db.skip_locked}"
    ahead = [Trace(*row) for row in db.rows(sql, now + _CLOCK_SLACK_SECONDS)]
    for trace in ahead:
        trace.touched, trace.due = now, None if trace.due is None else now
    _save(db, ahead)


def _traces(db: Session, trace_ids: list[str]) -> list[Trace]:
    return [Trace(*row) for row in db.among(f"{_SELECT} WHERE trace_id", trace_ids)]


def _known(db: Session, trace: Trace, keys: list[str]) -> list[str]:
    sql = "SELECT span_key FROM inbox_keys WHERE trace_id = ? AND span_key"
    return [key for (key,) in db.among(sql, keys, trace.trace_id)] if trace.size else []


def _rows(spans: list[Arrival], size_before: int) -> Iterator[tuple[str, int, bytes]]:
    """Of `inbox_spans`, for the new spans of one trace."""
    bodies, size = {}, 0
    for span in spans:
        bodies[span.key] = span.body
        size += len(span.body)
        if size >= _ROW_BYTES or span is spans[-1]:
            yield span.trace_id, size_before, msgspec.msgpack.encode(bodies)
            bodies, size, size_before = {}, 0, size_before + size


def _with_spans(db: Session, claimed: list[Trace], handed: dict[str, Trace]) -> Claim:
    """As many as the claim's time and bytes allow, which it notes in `handed`."""
    until, size = time.monotonic() + _CLAIM_SECONDS, 0
    wanted = [t for t in claimed if (size := size + t.size) <= _CLAIMED_BYTES or t is claimed[0]]
    rows = defaultdict(list)
    sql = "SELECT trace_id, body FROM inbox_spans WHERE trace_id"
    for trace_id, row in db.among(sql, [trace.trace_id for trace in wanted]):
        rows[trace_id].append(row)
    for trace in wanted:
        handed[trace.trace_id] = trace
        yield trace, _bodies(rows[trace.trace_id])
        if time.monotonic() > until:
            return


def _bodies(rows: list[bytes]) -> list[bytes]:
    """In an order that does not depend on how they came. Empties `rows`, lest a trace be in memory twice."""
    spans: dict[str, bytes] = {}
    while rows:
        spans |= _ROW.decode(rows.pop())
    return [spans[key] for key in sorted(spans)]


def _save(db: Session, traces: list[Trace]) -> None:
    db.insert("inbox_traces", list(map(_ROW_OF, traces)), _REPLACE)
