"""Follows a run file while it is being written."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from loudly.trace.events import AnyEvent, Event
from loudly.trace.runfile.references import Expander


class Tail:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = 0
        self._expander = Expander()

    def new_events(self) -> Iterator[Event]:
        """The events not yet given. A line that is only half written waits for the next call."""
        with self.path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                yield msgspec.convert(self._expander.expand(msgspec.json.decode(line)), AnyEvent)
