"""OTLP/HTTP. A 200 means that the spans are on disk in the inbox, from which runs are made."""

import threading
import time
from collections import Counter

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from loudly.importers.files.decompression import PACKINGS
from loudly.receiver import wire
from loudly.receiver.alert_outbox import Outbox
from loudly.receiver.alerting import Alerter
from loudly.receiver.assembly import Assembler
from loudly.receiver.background import Background, log
from loudly.receiver.inbox import MAX_TRACE_BYTES, Inbox, refusal_mark
from loudly.receiver.inbox_databases import database_of
from loudly.receiver.intake import Intake
from loudly.receiver.wire import Refusal
from loudly.store.base import Store

# Before decompression, and after it. Python's exporter sends no larger one.
MAX_REQUEST_BYTES = 64 * 2**20
MAX_BYTES_IN_FLIGHT = 128 * 2**20
_READ_SECONDS = 30
# What a request is charged at least, which bounds their number too.
_LEAST_BYTES = 2**17
_ROOM_SECONDS = 0.5
_DOWN = "loudly cannot store spans now. Send them again."
# With 503, since Python's exporter before 1.46 drops the batch on 429.
_BUSY = "loudly is busy. Send these spans again."


def _limit(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Refusal(413, f"A request may hold {MAX_REQUEST_BYTES:,} bytes. Send smaller batches.")


class _Budget:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used = 0

    def change(self, size: int) -> None:
        with self._lock:
            if size > 0 and self._used + size > MAX_BYTES_IN_FLIGHT:
                raise Refusal(503, _BUSY)
            self._used += size


class _Share:
    """What one form of a request's body, packed or unpacked, holds of the budget."""

    def __init__(self, budget: _Budget) -> None:
        self._budget = budget
        self._held = self._size = 0

    def reserve(self, size: int) -> None:
        _limit(size)
        if size > self._held:
            self._budget.change(size - self._held)
            self._held = size

    def take(self, size: int) -> None:
        self._size += size
        self.reserve(self._size)

    def release(self) -> None:
        self._budget.change(-self._held)


class Receiver:
    def __init__(self, store: Store) -> None:
        database = database_of(store)
        self._inbox, alerter = Inbox(database), Alerter(Outbox(database))
        assembler = Assembler(store, self._inbox, alerter)
        wait = "wait, since the inbox cannot be used"
        self._background = (
            Background("loudly-assembler", assembler.work, 0.1, f"Received spans {wait}"),
            Background("loudly-alerter", alerter.deliver_one, 0.5, f"Alerts {wait}"),
        )
        self._intake = Intake()
        self._budget = _Budget()
        # One can wait for the disk while the other decodes. More would only add memory, and take the
        # threads and connections that pages and assembling need.
        self._workers = anyio.CapacityLimiter(2)
        self._had_room = True
        self._ask_again = self._down_until = 0.0
        self.routes = [Route(wire.PATH, self._export, methods=["POST"])]

    def start(self) -> None:
        """Begins to make runs and to alert, also from what an earlier server left."""
        for each in self._background:
            each.start()

    def stop(self) -> None:
        for each in self._background:
            each.stop()
        self._inbox.close()

    async def _export(self, request: Request) -> Response:
        media_type = wire.media_type_of(request.headers)
        encoding = request.headers.get("content-encoding", "").strip().lower()
        packed, unpacked = _Share(self._budget), _Share(self._budget)
        try:
            if media_type not in (wire.PROTOBUF, wire.JSON):
                raise Refusal(415, f"Content-Type must be {wire.PROTOBUF} or {wire.JSON}.")
            if encoding not in ("", "identity", *PACKINGS):
                raise Refusal(415, "Content-Encoding must be gzip or deflate, or be left out.")
            body = await _read(request, packed)
            return await anyio.to_thread.run_sync(
                self._answer, body, media_type, encoding, unpacked, limiter=self._workers
            )
        except Refusal as refusal:
            return wire.refused(media_type, refusal)
        finally:
            packed.release()
            unpacked.release()

    def _answer(self, body: bytes, media_type: str, encoding: str, unpacked: _Share) -> Response:
        # An exception that left the thread would keep the body alive until the next garbage collection.
        try:
            return self._accept(body, media_type, encoding, unpacked)
        except Refusal as refusal:
            return wire.refused(media_type, refusal)

    def _accept(self, body: bytes, media_type: str, encoding: str, unpacked: _Share) -> Response:
        if not body:
            return wire.accepted(media_type, 0, "")
        # Else each request in the queue would wait out the database's timeout in turn.
        if time.monotonic() < self._down_until:
            raise Refusal(503, _DOWN)
        try:
            if not self._has_room():
                raise Refusal(503, _BUSY)
            if encoding in PACKINGS:
                body = wire.unpack(body, encoding, unpacked.take)
            spans, nameless = wire.decode(body, media_type)
            rows = self._intake.arrivals(spans)
            unstorable = len(spans) - len(rows)
            if unstorable:
                lost = Counter(span.trace_id for span in spans) - Counter(row.trace_id for row in rows)
                rows += map(refusal_mark, lost)
            # Their memory is free for the copies that the database's driver makes.
            del spans
            surplus = self._inbox.add(rows)
        except Refusal:
            raise
        except Exception as error:
            log.warning("Spans were refused, since they cannot be stored: %s", error)
            self._down_until = time.monotonic() + 0.25
            raise Refusal(503, _DOWN) from None
        rejected = {
            "had no valid trace id or span id": nameless,
            "had values that cannot be stored, such as ones nested too deeply": unstorable,
            f"would take their trace past {MAX_TRACE_BYTES:,} bytes": surplus,
        }
        reason = "; ".join(f"{count} span(s) {why}" for why, count in rejected.items() if count)
        return wire.accepted(media_type, sum(rejected.values()), reason)

    def _has_room(self) -> bool:
        if time.monotonic() >= self._ask_again:
            self._had_room = self._inbox.has_room()
            self._ask_again = time.monotonic() + _ROOM_SECONDS
        return self._had_room


async def _read(request: Request, share: _Share) -> bytes:
    length = request.headers.get("content-length", "")
    _limit(int(length[:20]) if length.isdecimal() else 0)
    # Not the announced length, or two stalled senders would keep all others out.
    share.reserve(min(_LEAST_BYTES, MAX_REQUEST_BYTES))
    chunks = []
    try:
        with anyio.fail_after(_READ_SECONDS):
            async for chunk in request.stream():
                share.take(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        # Not 408, after which an exporter would drop the spans.
        raise Refusal(503, f"The body took more than {_READ_SECONDS} seconds to come.") from None
    except ClientDisconnect:
        raise Refusal(400, "The request broke off.") from None
    return b"".join(chunks)
