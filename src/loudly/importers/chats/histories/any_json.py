"""Finds the conversations in JSON of no known format, under any key, and each of them once."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from loudly.importers.chats.histories import openai_agents, simulated_user
from loudly.importers.chats.histories.detection import is_any_message, read_any
from loudly.importers.chats.turns import BadChat
from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages import Message

# Where a record has one of these, that is its conversation, whatever else it holds.
MESSAGE_KEYS = ("messages", "traj", "trajectory", "conversation", "conversations", "history", "input")
# Fields by which people find a run again in their own file.
LABELS = ("id", "run_id", "conversation_id", "session_id", "task_id", "instance_id", "trial")
_DEEPEST = 12
# Conversations that somebody wrote, and no agent had.
_NOT_A_RUN = re.compile(r"few.?shot|^demo(nstration)?s?$|template|^initial_state$|^expected|^reference", re.I)


@dataclass
class FoundChat:
    messages: list[Any]
    # The object that holds them, with their model, tools and ending.
    record: dict[str, Any] = field(default_factory=dict)
    # Of the objects around it, the nearest winning.
    labels: dict[str, Any] = field(default_factory=dict)
    # The keys of other conversations in the record, which are not read.
    left_out: list[str] = field(default_factory=list)
    # Where an object around the record names it.
    model: str = ""

    @cached_property
    def turns(self) -> list[Message]:
        """Empty for broken messages, which are reported when their run is made."""
        try:
            return read_any(self.messages)
        except BadChat:
            return []

    @cached_property
    def hashes(self) -> str:
        return turn_hashes(self.turns)

    @property
    def has_reply(self) -> bool:
        return not self.turns or any(turn.role == "assistant" for turn in self.turns)


def turn_hashes(turns: Iterable[Message]) -> str:
    """One after the other, so that a part of a conversation is a substring of the whole."""
    said = (
        ascii((turn.role, turn.text, [(r.name, r.arguments) for r in turn.requests], len(turn.results)))
        for turn in turns
        if turn.role not in ("system", "unknown")
    )
    return "".join(hashlib.blake2b(turn.encode(), digest_size=8).hexdigest() + " " for turn in said)


def conversations_in(value: Any, depth: int = 0) -> list[FoundChat]:
    if isinstance(value, str) and ('"content' in value or "content\\" in value):
        value = decoded(value)
    if depth > _DEEPEST or not isinstance(value, dict | list):
        return []
    if isinstance(value, dict):
        return _in_object(value, depth)
    if any(map(is_any_message, value[:8])):
        return [FoundChat(value)]
    if is_log(value[:8]):
        return logged_conversations(value)
    return _without_snapshots([found for entry in value for found in conversations_in(entry, depth + 1)])


def is_exchange(found: FoundChat) -> bool:
    """Whether someone asks and a model replies, which other JSON does not show by chance."""
    roles: set[str] = {turn.role for turn in found.turns}
    roles = roles or {as_text(as_dict(m).get("role")) for m in found.messages}
    if "response" in found.record:
        roles.add("assistant")
    return "assistant" in roles and not roles.isdisjoint(("user", "tool"))


def is_log(entries: list[Any]) -> bool:
    """Whether these wrap one message each, as the rows of a table or the lines of a log do."""
    messages = [message for message in map(_wrapped_message, entries) if message]
    found = FoundChat(messages)
    return len(messages) > 1 and bool(found.turns) and is_exchange(found)


def logged_conversations(entries: Iterable[Any]) -> list[FoundChat]:
    """One for each session that the entries name. An entry without a message is kept, to be reported."""
    sessions: dict[str, FoundChat] = {}
    name = ""
    for entry in entries:
        fields = as_dict(entry)
        session = first(fields, "session_id", "conversation_id", "thread_id", "run_id")
        name = name if session is None else str(session)
        if name not in sessions:
            sessions[name] = FoundChat([], labels={"session_id": name} if name else {})
        kind = as_text(first(fields, "type", "event", "kind"))
        sessions[name].messages.append(_wrapped_message(entry) or {"type": f"log entry {kind}".strip()})
    return list(sessions.values())


def _wrapped_message(entry: Any) -> Any:
    if is_any_message(entry):
        return None
    values = [decoded(value) for value in as_dict(entry).values()]
    messages = [v for v in values if is_any_message(v) or as_dict(v).get("type") == "reasoning"]
    holds_a_list = any(is_any_message(inner) for value in values for inner in as_list(value)[:1])
    return messages[0] if len(messages) == 1 and not holds_a_list else None


def _in_object(record: dict[str, Any], depth: int) -> list[FoundChat]:
    if openai_agents.is_state(record):
        return [FoundChat(openai_agents.items_of(record))]
    by_key = {
        key: inside
        for key, value in record.items()
        if not _NOT_A_RUN.search(key) and (inside := conversations_in(value, depth + 1))
    }
    # The reply to a recorded request is read with that request.
    if "request" in by_key or ("model" in record and len(by_key) > 1):
        by_key.pop("response", None)
    found = _each_once(by_key)
    labels = {key: record[key] for key in LABELS if key in record}
    for one in found:
        one.labels = labels | one.labels
        one.model = one.model or simulated_user.agents_model(record)
        if not one.record or (len(found) == 1 and "request" in by_key):
            one.record = record
    return found


def _each_once(by_key: dict[str, list[FoundChat]]) -> list[FoundChat]:
    """An object often holds a conversation several times: whole, as input and output, and step by step."""
    everything = [found for inside in by_key.values() for found in inside]
    # Keys such as "trial_1" and "trial_2", or ids, list runs as an array does.
    if len(by_key) < 2 or all(re.search(r"\d", key) for key in by_key):
        return _without_snapshots(everything)
    if len(everything) == 2 and (
        joined := _input_and_output(*everything) or _input_and_output(*everything[::-1])
    ):
        return [joined]
    kept: dict[str, list[FoundChat]] = {}
    # The fullest first, and among equals the one under a usual key.
    fullness = {key: sum(len(found.hashes) for found in inside) for key, inside in by_key.items()}
    longest = {key: max(len(found.hashes) for found in inside) for key, inside in by_key.items()}
    # The kept conversations, by the hash of each of their turns.
    holding: dict[str, set[str]] = defaultdict(set)

    def is_new(found: FoundChat) -> bool:
        rarest = min((holding[each] for each in found.hashes.split()), key=len, default=set[str]())
        return not any(found.hashes in whole for whole in rarest)

    for key in sorted(by_key, key=lambda key: (-longest[key], -fullness[key], key not in MESSAGE_KEYS)):
        kept[key] = list(filter(is_new, by_key[key]))
        for found in kept[key]:
            for each in found.hashes.split():
                holding[each].add(found.hashes)
    for key in MESSAGE_KEYS:
        if len(kept.get(key, ())) == 1 and (main := kept[key][0]).has_reply:
            main.left_out += [k for k in kept if k != key and any(found.has_reply for found in kept[k])]
            return [main]
    return [found for key in by_key for found in kept.get(key, ())]


def _input_and_output(given: FoundChat, made: FoundChat) -> FoundChat | None:
    asks = bool(given.turns) and given.turns[-1].role == "user"
    if asks and made.turns and made.turns[0].role == "assistant" and given.hashes not in made.hashes:
        return FoundChat([*given.messages, *made.messages], given.record, given.labels)
    return None


def _without_snapshots(listed: list[FoundChat]) -> list[FoundChat]:
    """Without those that a neighbour goes on with. Equal ones stay, since two trials can go alike."""
    if len(listed) < 2:
        return listed
    # Each snapshot may have an id of its own.
    alike = [list(group) for _, group in groupby(listed, lambda f: (f.hashes, f.labels | {"id": None}))]
    return [
        found
        for at, group in enumerate(alike)
        for found in group
        if not any(_goes_on(found, beside[0]) for beside in alike[max(at - 1, 0) : at + 2])
    ]


def _goes_on(shorter: FoundChat, longer: FoundChat) -> bool:
    # Recorded requests are joined later, so that each keeps its tokens.
    if "response" in shorter.record or not 0 < len(shorter.hashes) < len(longer.hashes):
        return False
    same_run = shorter.labels | {"id": None} == longer.labels | {"id": None}
    return same_run and longer.hashes.startswith(shorter.hashes)
