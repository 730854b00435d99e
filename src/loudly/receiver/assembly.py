"""Makes runs of the inbox's spans."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Protocol, runtime_checkable

from loudly import settings
from loudly.importers.builder import RunBuilder
from loudly.importers.source import Source
from loudly.importers.spans import Span, own_spans
from loudly.importers.spans.attributes import kind_of, reply_of
from loudly.importers.spans.traces import run_from_spans
from loudly.receiver import fingerprints
from loudly.receiver.alerting import Alerter
from loudly.receiver.background import log
from loudly.receiver.inbox import REFUSED, Claim, Inbox, Trace
from loudly.receiver.intake import unpacked
from loudly.store.admission import safe_id, with_start
from loudly.store.base import Receipt, Store
from loudly.trace import events as ev
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

_EXPIRY_SECONDS = 10.0
# After so many failures to store a run, a note on it says so.
_FAILURES_BEFORE_NOTE = 3


@runtime_checkable
class _Batching(Protocol):
    def put_all(self, runs: Sequence[Run]) -> list[Receipt]: ...


class Assembler:
    def __init__(self, store: Store, inbox: Inbox, alerter: Alerter | None = None) -> None:
        self._store = store
        self._inbox = inbox
        self._alerter = alerter
        self._next_expiry = 0.0

    def work(self) -> bool:
        """Makes some runs, and tells whether any was due."""
        if not self._inbox.exists():
            return False
        handed = self._inbox.assemble(self.make_runs)
        if time.monotonic() >= self._next_expiry and not self._inbox.expire():
            self._next_expiry = time.monotonic() + _EXPIRY_SECONDS
        return handed > 0

    def make_runs(self, claim: Claim) -> dict[str, int]:
        """The number of events now stored, by trace id. A trace that is left out will be tried again."""
        events: dict[str, int] = {}
        waiting: dict[str, tuple[Trace, Run]] = {}
        for trace, bodies in claim:
            with _retried_on_failure(trace):
                made = self._assemble(trace, bodies)
                if isinstance(made, int):
                    events[trace.trace_id] = made
                    continue
                if made.id in waiting:
                    # Two traces may name one run, and the second is weighed against the first.
                    events |= self._put([waiting.pop(made.id)])
                with self._noting_lasting_failure(trace):
                    if kept := self._version_to_keep(made):
                        events |= self._raise_alerts([(trace, kept)])
                    else:
                        waiting[made.id] = trace, made
        return events | self._put(list(waiting.values()))

    def _assemble(self, trace: Trace, bodies: list[bytes]) -> Run | int:
        """A run to store, or else the number of events that are stored."""
        try:
            run = _run(trace, bodies)
        except settings.SettingsError:
            raise
        except Exception as error:
            # The same spans would fail again. A new one brings a new try.
            return self._note_failure(trace, error)
        if run is None:
            return trace.events
        if len(run.events) <= trace.events_to_beat:
            log.warning("Spans of run %s came after its others had expired, and were left out.", run.id)
            return trace.events
        return run if run.id == safe_id(run.id) else with_start(run, run_id=safe_id(run.id))

    def _version_to_keep(self, run: Run) -> Run | None:
        """The stored version of the run, if that must stay."""
        old = self._stored(run.id) if run.start.origin != "otlp" or _has_gaps(run) else None
        # The agent may record into this very store, and its own file is also its checkpoint.
        if old and (not old.start.imported or (_has_gaps(run) and old.end and not _has_gaps(old))):
            return old
        return None

    def _put(self, made: list[tuple[Trace, Run]]) -> dict[str, int]:
        if len(made) > 1 and isinstance(self._store, _Batching):
            # On a failure they go one by one, which names the run at fault and lets the others in.
            with suppress(Exception):
                self._store.put_all([run for _, run in made])
                return self._raise_alerts(made)
        events: dict[str, int] = {}
        for trace, run in made:
            with _retried_on_failure(trace), self._noting_lasting_failure(trace):
                self._store.put(run)
                events |= self._raise_alerts([(trace, run)])
        return events

    def _raise_alerts(self, stored: list[tuple[Trace, Run]]) -> dict[str, int]:
        """A trace stays due until its alerts are on disk, so a server that dies before that loses none."""
        events = {}
        for trace, run in stored:
            with _retried_on_failure(trace):
                if self._alerter:
                    self._alerter.consider(run, has_root=bool(trace.rooted))
                events[trace.trace_id] = len(run.events)
        return events

    @contextmanager
    def _noting_lasting_failure(self, trace: Trace) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if trace.failures == _FAILURES_BEFORE_NOTE:
                self._note_failure(trace, error)
            raise

    def _note_failure(self, trace: Trace, error: Exception) -> int:
        """In a note on the trace's run, which is an empty one if there is none yet."""
        log.warning("Trace %s cannot be made into a run: %r", trace.trace_id, error)
        cause = error.reason if isinstance(error, Unreadable) else type(error).__name__
        note = f"received spans could not be made into this run: {cause}"
        if (run := self._stored(trace.trace_id)) is None:
            empty = RunBuilder(_source(trace), "otlp", job="unreadable-traces", run_id=trace.trace_id)
            empty.at(trace.touched)
            empty.lack("tool-calls", "tool-results", "content")
            run = empty.finish()
        if note not in run.notes and (run.start.imported or run.start.origin == "otlp"):
            self._store.put(replace(run, notes=[*run.notes, note]))
        return len(run.events)

    def _stored(self, run_id: str) -> Run | None:
        try:
            return self._store.read(run_id)
        except Unreadable as error:
            if error.source == self._store.location:
                raise
            return None


@contextmanager
def _retried_on_failure(trace: Trace) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("Trace %s is not stored yet, and will be tried again: %r", trace.trace_id, error)


def _run(trace: Trace, bodies: list[bytes]) -> Run | None:
    if was_refused := REFUSED in bodies:
        bodies.remove(REFUSED)
    has_secrets = any(map(fingerprints.is_in, bodies))
    # One at a time, so that a long trace is not in memory twice.
    bodies.reverse()
    spans = [unpacked(bodies.pop()) for _ in range(len(bodies))]
    if not _shows_agent(spans):
        return None
    try:
        run = run_from_spans(_source(trace, privacy := settings.load().privacy), spans)
        if (of_job := settings.load(job=run.start.job).privacy) != privacy:
            run = run_from_spans(_source(trace, of_job), spans)
    except NotATrace:
        return None
    if was_refused:
        run = _without_refused_spans(run)
    return fingerprints.removed(run) if has_secrets else run


def _without_refused_spans(run: Run) -> Run:
    lacks = (*run.start.lacks, "tool-calls", "actions", "tool-results", "tokens")
    note = "the server refused some of this run's spans, which were too large or could not be stored"
    return replace(with_start(run, lacks=tuple(dict.fromkeys(lacks))), notes=[*run.notes, note])


def _source(trace: Trace, privacy: settings.Privacy | None = None) -> Source:
    return Source(f"trace {trace.trace_id}", b"", privacy=privacy)


def _shows_agent(spans: list[Span]) -> bool:
    """A service may send all its traces here, and a mere call of a model is no run."""
    kinds = Counter(map(kind_of, spans))
    if kinds["agent"] or kinds["step"] or (kinds["model"] and kinds["tool"]) or kinds["tool"] > 1:
        return True
    if any(own_spans.RUN in span.attributes for span in spans):
        return True
    replies = (reply_of(span) for span in spans if kind_of(span) == "model")
    return kinds["model"] > 1 and any(reply and reply.requests for reply in replies)


def _has_gaps(run: Run) -> bool:
    return any(isinstance(event, ev.Note) and event.name == "events-lost" for event in run.events[:2])
