"""One run's way to one endpoint: its spans in bounded batches, and a note of how many have arrived."""

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from loudly.outlets.otlp.delivery_notes import note_path
from loudly.outlets.otlp.endpoint import Endpoint
from loudly.outlets.otlp.request import Undelivered, post
from loudly.render.spans import ExportedSpan
from loudly.trace.events import RunStart

BATCH_SPANS = 256
# Of attribute text. A span that is larger goes alone.
BATCH_CHARACTERS = 1_000_000


class Delivery:
    """A run always folds into the same spans in the same order, so a count says which were delivered."""

    def __init__(self, to: Endpoint, start: RunStart, store: Path, *, again: bool = False) -> None:
        self._to, self._service = to, start.job
        self._store, self._note = store, note_path(store, to.url, start.run_id)
        self._noted = 0
        if not again:
            with suppress(OSError, ValueError):
                self._noted = max(int(self._note.read_bytes()), 0)
        self._to_skip = self._noted
        self._characters = 0
        self._limit = BATCH_CHARACTERS
        self._unbroken = True
        self.waiting: deque[ExportedSpan] = deque()
        self.sent = 0

    @property
    def full(self) -> bool:
        return len(self.waiting) >= BATCH_SPANS or self._characters >= BATCH_CHARACTERS

    def add(self, spans: Iterable[ExportedSpan]) -> None:
        for span in spans:
            if self._to_skip:
                self._to_skip -= 1
            else:
                self.waiting.append(span)
                self._characters += _size(span)

    def send_batch(self) -> None:
        """Raises Undelivered. The batch then waits on, unless the server refused it for what it holds.

        One that is too large for the server also waits on, and the run's batches are halved.
        """
        batch: list[ExportedSpan] = []
        characters = 0
        for span in islice(self.waiting, BATCH_SPANS):
            size = _size(span)
            if batch and characters + size > self._limit:
                break
            batch.append(span)
            characters += size
        try:
            post(self._to, batch, self._service)
        except Undelivered as failure:
            if failure.too_large and len(batch) > 1:
                self._limit = characters // 2
                return
            if failure.of_the_batch:
                self._unbroken = False
                self._drop(len(batch))
            raise
        self._drop(len(batch))
        self.sent += len(batch)
        if self._unbroken:
            self._noted += len(batch)
            # A note that is lost or cut short only has spans sent twice, which OTLP allows.
            with suppress(OSError):
                self._store.mkdir(0o700, parents=True, exist_ok=True)
                self._note.parent.mkdir(parents=True, exist_ok=True)
                self._note.write_bytes(b"%d" % self._noted)

    def _drop(self, count: int) -> None:
        self._characters -= sum(_size(self.waiting.popleft()) for _ in range(count))


def _size(span: ExportedSpan) -> int:
    groups = (span.attributes, *(event.attributes for event in span.events))
    return sum(len(key) + len(str(value)) for group in groups for key, value in group.items())
