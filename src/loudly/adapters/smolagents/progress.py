"""Follows a watched agent's run file as it grows, so that progress shows just what is stored: no secrets."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from loudly.adapters.smolagents.watcher import Watcher
from loudly.trace.events import Event
from loudly.trace.runfile.tail import Tail

_PAUSE_SECONDS = 0.05


@contextmanager
def following(agent: Any, show: Callable[[Event], None]) -> Iterator[None]:
    """Calls `show`, on another thread, with each event of the run that the agent makes inside the block."""
    watcher = Watcher.of(agent)
    earlier = watcher.last_recording
    done = threading.Event()

    def follow() -> None:
        tail, last_look = None, False
        while not last_look:
            last_look = done.wait(_PAUSE_SECONDS)
            recording = watcher.last_recording
            if recording is None or recording is earlier or not recording.path.exists():
                continue
            tail = tail or Tail(recording.path)
            try:
                for event in tail.new_events():
                    show(event)
            except (OSError, ValueError):
                # A closed stderr or a torn line ends the display, and never the run.
                return

    thread = threading.Thread(target=follow, name="loudly-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
