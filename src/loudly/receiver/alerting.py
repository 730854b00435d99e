"""Alerts on received runs, to the destinations that the server's own settings name."""

import json
import logging
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import msgspec

from loudly import settings
from loudly.outlets import destination_digest
from loudly.outlets.alerts import dispatch, sentry
from loudly.outlets.alerts.alert import Alert, Undelivered, alert_for, chosen_findings
from loudly.receiver.alert_outbox import Outbox, Pending
from loudly.rules.stored_run import check_run
from loudly.store.keys import digest
from loudly.trace.findings import Finding
from loudly.trace.run import Run
from loudly.trace.trials import is_trial

_log = logging.getLogger("loudly.alerts")
_EXPIRY_SECONDS = 3600.0


class Alerter:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._next_expiry = 0.0

    def consider(self, run: Run, *, has_root: bool) -> None:
        """Call it for each version of a run. What it raises an alert on is on disk when it returns."""
        start = run.start
        outlets = settings.load(job=start.job).outlets
        # A trial may be meant to fail, and its alert would hold back those of the job's real runs.
        if not outlets.alerts or is_trial(start.job, start.tags):
            return
        report = check_run(run)
        stops = start.origin == "loudly" and start.options.stop
        trips = [run.trip] if run.trip else []
        has_ended = has_root or report.outcome not in ("unknown", "running")
        wanted = trips + chosen_findings(
            report.findings, run.trip, stops, outlets.alert_on if has_ended else ()
        )
        # A recorder that died before the run's end never came to its other alerts.
        sent_by_recorder = trips + (
            chosen_findings(report.findings, run.trip, stops, start.alert_on) if run.end or run.alive else []
        )
        for finding in wanted:
            alert = replace(alert_for(finding, run), path=Path("/runs", run.id))
            was_chosen = _subject(finding) in map(_subject, sent_by_recorder)
            for destination in outlets.alerts:
                if not (was_chosen and destination_digest(destination, run.id) in start.alerts):
                    # Without the job, which may change when the run's root span comes.
                    key = f"{run.id} {digest(ascii((destination, *_subject(finding))))}"
                    self._outbox.add(key, _topic(destination, alert), _packed(alert))

    def deliver_one(self) -> bool:
        """Whether an alert was due."""
        if time.monotonic() >= self._next_expiry:
            self._outbox.expire()
            self._next_expiry = time.monotonic() + _EXPIRY_SECONDS
        if (pending := self._outbox.take()) is None:
            return False
        try:
            self._send(pending)
        except Exception as error:
            fate = "will be tried again" if self._outbox.failed(pending) else "is given up"
            _log.warning(
                "An alert on run %s failed, and %s: %s",
                pending.key.split()[0],
                fate,
                dispatch.cause_of(error),
            )
        else:
            self._outbox.arrived(pending)
        return True

    def _send(self, pending: Pending) -> None:
        alert = replace(_unpacked(pending.body), held_back=pending.held_back)
        # The outbox holds no URL, since it may be a secret.
        named = settings.load(job=alert.job).outlets.alerts
        destination = next((each for each in named if _topic(each, alert) == pending.topic), None)
        if destination is None:
            raise Undelivered("this server's settings do not name its destination")
        try:
            dispatch.validate([destination])
        except settings.SettingsError:
            raise Undelivered("its entry of `alerts` is not valid, or needs sentry-sdk") from None
        if destination == "sentry":
            self._to_sentry(alert)
            self._to_sentry.flush(dispatch.EXIT_WAITS_SECONDS)
        else:
            dispatch.sender_for(destination)(alert)

    @cached_property
    def _to_sentry(self) -> sentry.Sender:
        return sentry.Sender(from_environment=True)


def _subject(finding: Finding) -> tuple[str, str | None]:
    return finding.rule, finding.tool


def _topic(destination: str, alert: Alert) -> str:
    return digest(ascii((destination, alert.job, *_subject(alert.finding))))


def _packed(alert: Alert) -> bytes:
    # Not msgspec's JSON, which refuses half a surrogate pair.
    return json.dumps(msgspec.to_builtins(alert, enc_hook=str)).encode()


def _unpacked(body: bytes) -> Alert:
    return msgspec.convert(json.loads(body), Alert, dec_hook=lambda kind, text: kind(text))
