"""Gives the events of an earlier format version the fields that today's rules read."""

from collections.abc import Sequence

from loudly.trace.events import Event, RunStart, StepEnd
from loudly.wording.errors import cause_in, undefined_name


def upgrade(events: Sequence[Event]) -> None:
    """In place. Version 1 kept an error's cause only within its message."""
    if not (isinstance(start := events[0], RunStart) and start.version == 1):
        return
    for event in events:
        if type(event) is StepEnd and (error := event.error) and error.cause is None:
            error.cause = cause_in(error.message, error.kind)
            error.undefined = error.undefined or undefined_name(error.message)
