"""From a file of chats to its runs."""

import hashlib
from collections import Counter
from collections.abc import Iterator

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.coding_tools import with_coding_tools
from loudly.importers.chats.conversation import briefing, play
from loudly.importers.chats.histories import simulated_user
from loudly.importers.chats.joining import one_for_each_run
from loudly.importers.chats.records import Chat, chats_in
from loudly.importers.chats.stored_ids import turns_for_id
from loudly.importers.chats.text_calls import with_text_calls
from loudly.importers.messages import Message
from loudly.importers.source import Source
from loudly.trace.run import Run


def read_chats(source: Source, origin: str) -> Iterator[Run]:
    """The runs in the file's order. What is broken is raised after the others were given."""
    faults: list[tuple[str, int]] = []
    seen: Counter[str] = Counter()
    for chat in one_for_each_run(chats_in(source, faults)):
        if any(turn.role == "assistant" for turn in chat.turns):
            yield _run(source, chat.framework or origin, chat, seen)
        else:
            source.remark("a conversation without a reply of the model was left out")
    if faults:
        cause, line = faults[0]
        more = f" (and {len(faults) - 1} more broken)" if len(faults) > 1 else ""
        raise source.unreadable(cause + more, line)
    if not seen:
        raise source.unreadable("chat messages without any reply of the model, so there is no run to check")


def _run(source: Source, origin: str, chat: Chat, seen: Counter[str]) -> Run:
    _fill_in_no_arguments(chat)
    read = with_coding_tools(with_text_calls(chat.turns))
    run = _build(source, origin, chat, read)
    written = chat.as_written or chat.turns
    is_corrected = read != chat.turns or chat.as_written or chat.early_ending or _task_after_greeting(written)
    if turns := turns_for_id(written) or (written if is_corrected else None):
        run.start.run_id = _build(source, origin, chat, turns, for_id=True).id
    # Two trials can go alike to the letter, and are still two runs.
    seen[run.id] += 1
    if seen[run.id] > 1:
        run.start.run_id = hashlib.blake2b(f"{run.id} {seen[run.id]}".encode(), digest_size=8).hexdigest()
    return run


def _fill_in_no_arguments(chat: Chat) -> None:
    """A call lacks nothing if its tool is declared to take no arguments."""
    # A vendor's built-in tool is declared with neither a description nor its arguments.
    bare = {name for name, spec in chat.tools.items() if spec.description and not spec.inputs}
    for turn in chat.turns if bare else ():
        for request in turn.requests:
            if request.arguments is None and request.name in bare:
                request.arguments = {}


def _build(source: Source, origin: str, chat: Chat, turns: list[Message], *, for_id: bool = False) -> Run:
    known = briefing(turns, chat.model)
    if not for_id:
        known["task"] = known["task"] or _task_after_greeting(turns)
    builder = RunBuilder(source, origin, job=chat.job, tools=chat.tools.values(), **known)
    if chat.labels:
        builder.note("record", chat.labels)
    play(builder, turns, answers=for_id or not chat.early_ending, for_id=for_id)
    if chat.early_ending and not for_id:
        simulated_user.end_early(builder, chat.early_ending)
    return builder.finish()


def _task_after_greeting(turns: list[Message]) -> str:
    """The user's first words, where the assistant speaks first."""
    spoken = (turn for turn in turns if turn.role in ("user", "assistant"))
    opening = next(spoken, None)
    if opening is None or opening.role == "user":
        return ""
    return next((turn.text for turn in spoken if turn.role == "user"), "")
