"""The servers' alerts, kept beside the inbox: which were raised, and which have yet to arrive."""

import time
from collections.abc import Callable
from typing import NamedTuple

from loudly.outlets.alerts.throttle import QUIET_SECONDS
from loudly.receiver.inbox import REMEMBER_SECONDS
from loudly.receiver.inbox_databases import Database

# No other server takes an alert for so long. It is well over a webhook's timeout.
LEASE_SECONDS = 30.0
# After each failure in turn. After one more, the alert is given up.
RETRY_SECONDS = (2, 10, 60, 300, 900)
_CLOSE = "UPDATE alerts SET body = ?, due = NULL WHERE key = ?"


class Pending(NamedTuple):
    key: str
    topic: str
    body: bytes
    held_back: int
    failures: int


class Outbox:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._now = clock

    def add(self, key: str, topic: str, body: bytes) -> None:
        """Only the first alert with a key counts. If its topic had one lately, it is held back."""
        now = self._now()
        with self._database.writing() as db:
            # Writing the row locks it.
            keep = "ON CONFLICT (topic) DO UPDATE SET topic = excluded.topic"
            db.insert("alert_topics", [(topic, 0.0, 0)], keep)
            if db.rows("SELECT 1 FROM alerts WHERE key = ?", key):
                return
            [(raised, held_back)] = db.rows(
                "SELECT raised, held_back FROM alert_topics WHERE topic = ?", topic
            )
            if abs(now - raised) < QUIET_SECONDS:
                db.insert("alerts", [(key, topic, b"", 0, 0, now, None)])
                held_back += 1
            else:
                db.insert("alerts", [(key, topic, body, held_back, 0, now, now)])
                raised, held_back = now, 0
            db.change(
                "UPDATE alert_topics SET raised = ?, held_back = ? WHERE topic = ?", raised, held_back, topic
            )

    def take(self) -> Pending | None:
        """One that is due. If the server dies over it, it is due again after the lease."""
        if not self._database.exists():
            return None
        now = self._now()
        # One that is due later than any wait explains was noted before the clock was set back.
        ends = now, now + 2 * max(*RETRY_SECONDS, LEASE_SECONDS)
        sql = (
            f"SELECT {', '.join(Pending._fields)} FROM alerts WHERE due <= ? OR due > ? ORDER BY due LIMIT 1"
        )
        with self._database.reading() as db:
            if not db.rows(sql, *ends):
                return None
        with self._database.writing() as db:
            for row in db.rows(sql + db.skip_locked, *ends):
                db.change("UPDATE alerts SET due = ? WHERE key = ?", now + LEASE_SECONDS, row[0])
                return Pending(*row)
        return None

    def arrived(self, alert: Pending) -> None:
        with self._database.writing() as db:
            db.change(_CLOSE, b"", alert.key)

    def failed(self, alert: Pending) -> bool:
        """Whether it will be tried again. One that is given up counts as held back, and silences no other."""
        with self._database.writing() as db:
            if alert.failures < len(RETRY_SECONDS):
                sql = "UPDATE alerts SET due = ?, failures = failures + 1 WHERE key = ? AND due IS NOT NULL"
                db.change(sql, self._now() + RETRY_SECONDS[alert.failures], alert.key)
                return True
            sql = "UPDATE alert_topics SET raised = 0, held_back = held_back + ? WHERE topic = ?"
            db.change(sql, alert.held_back + 1, alert.topic)
            db.change(_CLOSE, b"", alert.key)
            return False

    def expire(self) -> None:
        """A run's alerts are remembered for as long as its trace is."""
        if self._database.exists():
            before = self._now() - REMEMBER_SECONDS
            with self._database.writing() as db:
                db.change("DELETE FROM alert_topics WHERE raised < ? AND held_back = 0", before)
                db.change("DELETE FROM alerts WHERE raised < ? AND due IS NULL", before)
