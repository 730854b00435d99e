"""What a resumed run takes over from the old one, so that its own file shows the work already done."""

from msgspec.structs import replace

from loudly.recorder.live_run import LiveRun
from loudly.rules.analysis.writes import is_write
from loudly.trace.events import Event, FileChange, ToolCall, ToolResult
from loudly.trace.run import Run
from loudly.values import decode


def carry_over(old: Run, new: LiveRun) -> None:
    """Each tool's last success, each file's first and last change, and the writes that are in doubt.

    They belong to no step. A result comes without its call, so it is not counted as one.
    """
    results: dict[str, Event] = {}
    first: dict[str, Event] = {}
    last: dict[str, Event] = {}
    for event in old.events:
        if isinstance(event, ToolResult) and event.ok:
            results[event.tool] = event
        elif isinstance(event, FileChange) and first.setdefault(event.path, event) is not event:
            last[event.path] = event
    options = new.setup.options
    in_doubt = [
        call.start for call in old.calls if call.result is None and is_write(call.start.tool, options)
    ]
    for event in (*results.values(), *first.values(), *last.values(), *in_doubt):
        new.emit(_stored(replace(event, id="", agent="", step=None), new))


def _stored(event: Event, new: LiveRun) -> Event:
    """The new run may keep less than the old one did."""
    if isinstance(event, ToolResult):
        event.result, _, _, marks = new.capture.value(decode(event.result))
    elif isinstance(event, ToolCall):
        event.arguments, _, _, marks = new.capture.arguments(decode(event.arguments))
    else:
        return event
    event.marks = tuple(dict.fromkeys(event.marks + marks))
    return event
