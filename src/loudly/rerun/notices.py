"""What the model and the person are told when a run is resumed."""

from loudly.render.text import one_line
from loudly.rerun.checkpoint import Checkpoint, Conversation, Turn
from loudly.trace import events as ev
from loudly.values import to_text

MOST_LISTED = 20


def describe_unfinished(turn: Turn, checkpoint: Checkpoint) -> list[str]:
    """Which calls of a step that was cut short had finished, and which are in doubt."""
    said = [f"The reply of {turn.label} was not carried out to its end."]
    said += [
        f"The call `{call}` is in doubt: it was under way, and may or may not have had its effect. "
        "It was not made again. Find out before you repeat it."
        for call in turn.in_doubt
    ]
    finished = turn.finished
    if len(finished) > MOST_LISTED:
        said.append(f"{len(finished)} of its calls had finished. These were the last:")
    for call in finished[-MOST_LISTED:]:
        end = call.end
        result = end.result if isinstance(end, ev.ToolResult) else end and (end.error or end.report)
        said.append(f"The call `{call}` had finished, with: {one_line(to_text(result), 300)}")
    for call in turn.calls:
        handed = checkpoint.by_start.get(id(call.start))
        if handed is not None and not handed.handed_back:
            said.append(f"`{call}` was cut off. Make exactly that call again, and it goes on where it was.")
            said += describe_unfinished(handed.open, checkpoint) if handed.open else []
    return list(dict.fromkeys(said))


def history_gaps(conversation: Conversation) -> list[str]:
    """Where the history is not what the model saw."""
    gaps = []
    for item in conversation.items:
        if isinstance(item, Turn):
            what, events = item.label, list[ev.Event | None]([item.reply, item.end])
        elif isinstance(item, ev.Event):
            what, events = "a plan" if isinstance(item, ev.ModelCall) else "the task or its variables", [item]
        else:
            continue
        if marks := sorted({mark for event in events if event for mark in event.marks} - {"opaque"}):
            gaps.append(f"The history shows {what} as stored: {' and '.join(marks)}.")
    return gaps[:MOST_LISTED]
