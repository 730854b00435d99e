"""Collects the events of an imported run, gives each an id and a time, and makes the run's id from them."""

import hashlib

from loudly.trace import events as ev

# The year 3000. A later time is not in seconds, and no calendar could print it.
LATEST = 32_503_680_000

# These take the id of the event that began the same thing.
_FOLLOWERS = (ev.Code, ev.StepEnd, ev.ToolResult, ev.AgentEnd)

# What a run's id is made from. Never change it: importing a file again would then duplicate its runs.
_IDENTIFYING: dict[type[ev.Event], tuple[str, ...]] = {
    ev.RunStart: ("prompt_hash",),
    ev.AgentStart: ("prompt_hash", "task_hash"),
    ev.AgentEnd: ("report_hash",),
    ev.ModelCall: ("reply_hash", "tokens"),
    ev.Code: ("code_hash",),
    ev.ToolCall: ("tool", "arguments_hash"),
    ev.ToolResult: ("tool", "result_hash"),
    ev.StepEnd: ("output_hash",),
    ev.Message: ("text_hash",),
    ev.FileChange: ("content_hash",),
    ev.Note: ("data_hash",),
    ev.Answer: ("text_hash",),
}


class EventSink:
    def __init__(self) -> None:
        self.events: list[ev.Event] = []
        self.time: float | None = None
        self._ids: set[str] = set()

    def add(self, event: ev.Event) -> None:
        if not (event.id and type(event) in _FOLLOWERS):
            event.id = self._new_id(event.id)
        event.time = self.time
        self.events.append(event)

    def content_id(self, opening: str) -> str:
        """From hashes and times, so that neither the file's name and encoding nor redaction changes it."""
        digest = hashlib.blake2b(opening.encode(), digest_size=8)
        for event in self.events:
            error = event.error.hash if type(event) is ev.StepEnd and event.error else None
            fields = [getattr(event, name) for name in _IDENTIFYING.get(type(event), ())]
            digest.update(ascii((type(event).__name__, event.id, event.time, error, *fields)).encode())
        return digest.hexdigest()

    def _new_id(self, wanted: str) -> str:
        chosen = wanted
        while not chosen or chosen in self._ids:
            chosen = f"{chosen}-{len(self._ids)}" if chosen else f"e{len(self._ids)}"
        self._ids.add(chosen)
        return chosen


def sane_time(time: float | None) -> float | None:
    return time if time is not None and 0 < time < LATEST else None
