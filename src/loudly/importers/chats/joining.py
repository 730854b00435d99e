"""Makes one chat of the records of one run: its requests, its snapshots, and copies saved as it grew."""

import hashlib
from collections.abc import Iterator

from loudly.importers.chats.histories.any_json import (
    turn_hashes,
)
from loudly.importers.chats.histories.detection import (
    UNIQUE_ID,
)
from loudly.importers.chats.records import Chat
from loudly.importers.messages import Message


def one_for_each_run(chats: Iterator[Chat]) -> Iterator[Chat]:
    return _requests_joined(_fullest_snapshots(_without_outgrown(chats)))


def _without_outgrown(chats: Iterator[Chat]) -> Iterator[Chat]:
    """Without a chat that the next one goes on with, as where a program saves its list after each turn."""
    held: Chat | None = None
    for chat in chats:
        if held and not _is_outgrown(held, chat):
            yield held
        held = chat
    if held:
        yield held


def _is_outgrown(shorter: Chat, longer: Chat) -> bool:
    # Recorded requests are joined later, so that each keeps its tokens.
    if shorter.is_request or shorter.labels != longer.labels or shorter.early_ending:
        return False
    if len(shorter.turns) >= len(longer.turns) or longer.turns[: len(shorter.turns)] != shorter.turns:
        return False
    # Two trials can begin alike, but a vendor gives their calls different ids.
    return any(len(request.id) >= UNIQUE_ID for turn in shorter.turns for request in turn.requests)


def _fullest_snapshots(chats: Iterator[Chat]) -> Iterator[Chat]:
    """A history that was saved again as it grew, such as a graph's checkpoints, is one chat."""
    held: list[Chat] = []
    places: dict[str, list[int]] = {}
    for chat in chats:
        if not chat.thread and not held:
            yield chat
            continue
        same_thread = places.setdefault(chat.thread, []) if chat.thread else []
        hashes = turn_hashes(chat.turns) if same_thread else ""
        for at in same_thread:
            earlier = turn_hashes(held[at].turns)
            if earlier.startswith(hashes):
                break
            if hashes.startswith(earlier):
                held[at] = chat
                break
        else:
            same_thread.append(len(held))
            held.append(chat)
    yield from held


def _requests_joined(chats: Iterator[Chat]) -> Iterator[Chat]:
    """Requests that go on with an earlier one become one chat, also where several are interleaved."""
    held: list[Chat] = []
    # By the fingerprint of its history, and by the id of its last response.
    by_history: dict[bytes, list[Chat]] = {}
    by_response: dict[str, Chat] = {}
    by_conversation: dict[str, Chat] = {}
    for chat in chats:
        if not chat.is_request:
            if held:
                held.append(chat)
            else:
                yield chat
            continue
        hashes = _fingerprints(chat.turns)
        earlier, known = (
            by_response.get(chat.previous_response_id) or by_conversation.get(chat.conversation_id),
            0,
        )
        # A request that failed is sent again with the same link. Any other one uses the link up.
        has_failed = bool(chat.turns and chat.turns[-1].error)
        if not has_failed:
            by_response.pop(chat.previous_response_id, None)
        if earlier and chat.turns[:-1] == earlier.failed_input:
            known = len(earlier.failed_input)
        if earlier is None and chat.previous_response_id:
            chat.turns.insert(0, Message("unknown", unread=["the turns before `previous_response_id`"]))
        elif earlier is None:
            for at in reversed(range(len(hashes) - 1)):
                if by_history.get(hashes[at]) and _goes_on(by_history[hashes[at]][0], chat.turns[at + 1]):
                    earlier, known = by_history[hashes[at]].pop(0), at + 1
                    break
        if earlier is None:
            held.append(earlier := chat)
        else:
            # A fingerprint passes over what was not understood, which must still be told.
            while known and chat.turns[known - 1].role == "unknown":
                known -= 1
            earlier.turns += chat.turns[known:]
            earlier.tools.update(chat.tools)
        earlier.failed_input = chat.turns[:-1] if has_failed else []
        by_history.setdefault(hashes[-1] if hashes else b"", []).append(earlier)
        if chat.response_id:
            by_response[chat.response_id] = earlier
        if chat.conversation_id:
            by_conversation[chat.conversation_id] = earlier
    yield from held


def _goes_on(earlier: Chat, following: Message) -> bool:
    """A request without its response is followed by the reply to it, and by nothing else."""
    return earlier.turns[-1].role == "assistant" or following.role == "assistant"


def _fingerprints(turns: list[Message]) -> list[bytes]:
    """One for the history up to each turn, without what clients rewrite: prompts, results, failed calls."""
    digest, hashes = hashlib.blake2b(digest_size=16), []
    for turn in turns:
        if turn.role not in ("system", "unknown") and not turn.error:
            calls = [(request.id, request.name) for request in turn.requests]
            digest.update(ascii((turn.role, calls or turn.text.split())).encode())
        hashes.append(digest.digest())
    return hashes
