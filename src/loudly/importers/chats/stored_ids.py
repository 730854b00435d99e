"""Keeps the ids of chats that are read better than in the first release.

An id hashes the run's events. If a correction changed it, importing a file again would duplicate its runs.
So the id of such a run comes from playing its turns once more, as the first release read them.
"""

from msgspec.structs import replace

from loudly.importers.chats.turns import API_ROLES
from loudly.importers.messages import Message
from loudly.trace.usage import read_usage


def turns_for_id(turns: list[Message]) -> list[Message] | None:
    """The turns as they were first read. None if no correction bears on the id."""
    then = [_as_first_read(turn) for turn in turns]
    has_answer_tool = any(request.is_answer for turn in turns for request in turn.requests)
    was_a_run = any(turn.role == "assistant" for turn in then)
    return then if was_a_run and (has_answer_tool or then != turns) else None


def _as_first_read(turn: Message) -> Message:
    # Roles such as "human" were left out.
    if turn.written_role and turn.written_role not in API_ROLES:
        return Message("unknown")
    # What Anthropic's compaction used was not counted.
    if isinstance(turn.written_usage, dict) and turn.written_usage.get("iterations"):
        return replace(turn, usage=read_usage({**turn.written_usage, "iterations": None}))
    return turn
