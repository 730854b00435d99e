"""Finds the conversations in a file: loose messages, lists, records that hold a list, recorded requests."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.conversation import briefing, play
from loudly.importers.chats.stored_ids import turns_for_id
from loudly.importers.chats.streams import assemble
from loudly.importers.chats.turns import BadChat, is_message, read_turns, response_turn
from loudly.importers.json_values import as_dict, as_list, as_text, decoded
from loudly.importers.messages import Message, read_tools, text_of
from loudly.importers.source import Source
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run

_KEYS = ("messages", "traj", "trajectory", "conversation", "conversations", "history", "input")
# Fields by which people find a run again in their own file.
_LABELS = ("id", "run_id", "conversation_id", "session_id", "task_id", "instance_id", "trial")


@dataclass
class _Chat:
    turns: list[Message]
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    model: str | None = None
    job: str | None = None
    labels: dict[str, Any] = field(default_factory=dict)
    # A recorded request, which a later one may go on with.
    is_request: bool = False
    response_id: str = ""
    previous_response_id: str = ""


def request_of(record: Any) -> dict[str, Any]:
    """The part of a record that holds its messages and tools."""
    record = as_dict(record)
    return as_dict(_body(record.get("request", record))) or record


def response_of(record: Any) -> dict[str, Any]:
    response = as_dict(record).get("response")
    body = _body(response)
    whole = assemble(body) if isinstance(body, str | list) else as_dict(body)
    status = as_dict(response).get("status_code")
    if isinstance(status, int) and status >= 400 and not whole.get("error"):
        return {"error": f"HTTP {status}"}
    if not whole and isinstance(response, str) and response:
        return {"role": "assistant", "content": response}
    return whole


def messages_of(item: Any) -> list[Any]:
    """The messages that a top-level item is or holds. Empty if it has none."""
    if is_message(item):
        return [item]
    request = request_of(item)
    named = (decoded(request[key]) for key in _KEYS if key in request)
    for values in ([item], named, request.values()):
        for value in values:
            if any(map(is_message, as_list(value)[:8])):
                return list(value)
    if "model" in request and isinstance(request.get("input"), str) and "response" in item:
        return [{"role": "user", "content": request["input"]}]
    return []


def read_chats(source: Source, origin: str) -> Iterator[Run]:
    """The runs in the file's order. A broken conversation is raised after the others were given."""
    faults: list[tuple[str, int]] = []
    seen: Counter[str] = Counter()
    ready = None
    for chat in _joined(_chats(source, faults)):
        if not any(turn.role == "assistant" for turn in chat.turns):
            source.remark("a conversation without a reply of the model was left out")
            continue
        # One behind, so that the last run carries the notes on whatever follows it.
        if ready:
            yield ready
        ready = _run(source, origin, chat, seen)
    if ready:
        yield ready
    if faults:
        cause, line = faults[0]
        more = f" (and {len(faults) - 1} more broken)" if len(faults) > 1 else ""
        raise source.unreadable(cause + more, line)
    if not ready:
        raise source.unreadable("chat messages without any reply of the model, so there is no run to check")


def _body(part: Any) -> Any:
    part = decoded(part)
    body = as_dict(part).get("body", part)
    return decoded(as_dict(body).get("string", body))


def _chats(source: Source, faults: list[tuple[str, int]]) -> Iterator[_Chat]:
    for number, (record, line) in enumerate(_records(source), 1):
        try:
            if messages := messages_of(record):
                yield _chat(as_dict(record), messages)
            elif any(request_of(record).get(key) for key in ("messages", "traj")):
                raise BadChat("its messages are not a list of objects with a role and content")
            else:
                source.remark("records that hold no chat messages were left out")
        except BadChat as fault:
            faults.append((f"conversation {number}: {fault}", line))


def _records(source: Source) -> Iterator[tuple[Any, int]]:
    """The top-level items, with loose messages gathered into lists."""
    loose: list[Any] = []
    start = line = on_line = 0
    for item in source.items():
        value, fields = item.value, as_dict(item.value)
        is_loose = is_message(value) or (bool(loose) and not messages_of(value))
        # A new conversation opens with the same system prompt again, or is a list on a line of its own.
        is_new_list = item.line != line and on_line > 1 and fields.get("role") in ("system", "user")
        is_restart = fields.get("role") == "system" and loose[:1] == [value]
        if loose and (not is_loose or is_new_list or is_restart):
            yield loose, start
            loose = []
        on_line, line = on_line + 1 if item.line == line else 1, item.line
        if not is_loose:
            yield value, line
            continue
        start = start if loose else line
        loose.append(value)
    if loose:
        yield loose, start


def _chat(record: dict[str, Any], messages: list[Any]) -> _Chat:
    request, response = request_of(record), response_of(record)
    turns = read_turns(messages)
    if prompt := request.get("system") or request.get("instructions"):
        turns.insert(0, Message("system", [text_of(prompt)]))
    asks = "model" in request and bool(turns) and turns[-1].role != "assistant"
    model = as_text(request.get("model")) or None
    if reply := response_turn(response):
        reply.model = reply.model or model
    elif record.get("response") and turns:
        turns[-1].remarks.append("a response in no known form was left out")
    return _Chat(
        [*turns, reply] if reply else turns,
        tools={spec.name: spec for spec in read_tools(request.get("tools") or request.get("functions"))},
        model=model,
        job=as_text(record.get("job")) or None,
        labels=_labels(record),
        is_request=asks or bool(reply),
        response_id=as_text(response.get("id")),
        previous_response_id=as_text(request.get("previous_response_id")),
    )


def _labels(record: dict[str, Any]) -> dict[str, Any]:
    labels = {}
    for key in _LABELS:
        value = record.get(key)
        # A data frame writes 12 as 12.0 in a column that has gaps.
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if isinstance(value, str | int):
            labels[key] = value
    return labels


def _joined(chats: Iterator[_Chat]) -> Iterator[_Chat]:
    """Requests that go on with an earlier one become one chat, also where several are interleaved."""
    held: list[_Chat] = []
    # By the fingerprint of its history, and by the id of its last response.
    by_history: dict[bytes, list[_Chat]] = {}
    by_response: dict[str, _Chat] = {}
    for chat in chats:
        if not chat.is_request:
            if held:
                held.append(chat)
            else:
                yield chat
            continue
        marks = _fingerprints(chat.turns)
        earlier, known = by_response.pop(chat.previous_response_id, None), 0
        if earlier is None:
            for at in reversed(range(len(marks) - 1)):
                if by_history.get(marks[at]) and _goes_on(by_history[marks[at]][0], chat.turns[at + 1]):
                    earlier, known = by_history[marks[at]].pop(0), at + 1
                    break
        if earlier is None:
            held.append(earlier := chat)
        else:
            earlier.turns += chat.turns[known:]
            earlier.tools.update(chat.tools)
        by_history.setdefault(marks[-1] if marks else b"", []).append(earlier)
        if chat.response_id:
            by_response[chat.response_id] = earlier
    yield from held


def _goes_on(earlier: _Chat, following: Message) -> bool:
    """A request without its response is followed by the reply to it, and by nothing else."""
    return earlier.turns[-1].role == "assistant" or following.role == "assistant"


def _fingerprints(turns: list[Message]) -> list[bytes]:
    """One for the history up to each turn, without what clients rewrite: prompts, results, failed calls."""
    digest, marks = hashlib.blake2b(digest_size=16), []
    for turn in turns:
        if turn.role not in ("system", "unknown") and not turn.error:
            calls = [(request.id, request.name) for request in turn.requests]
            digest.update(ascii((turn.role, calls or turn.text.split())).encode())
        marks.append(digest.digest())
    return marks


def _run(source: Source, origin: str, chat: _Chat, seen: Counter[str]) -> Run:
    run = _build(source, origin, chat, chat.turns)
    if turns := turns_for_id(chat.turns):
        run.start.run_id = _build(source, origin, chat, turns, for_id=True).id
    # Two trials can go alike to the letter, and are still two runs.
    seen[run.id] += 1
    if seen[run.id] > 1:
        run.start.run_id = hashlib.blake2b(f"{run.id} {seen[run.id]}".encode(), digest_size=8).hexdigest()
    return run


def _build(source: Source, origin: str, chat: _Chat, turns: list[Message], *, for_id: bool = False) -> Run:
    known = briefing(turns)
    known["model"] = known["model"] or chat.model
    builder = RunBuilder(source, origin, job=chat.job, tools=chat.tools.values(), **known)
    if chat.labels:
        builder.note("record", chat.labels)
    play(builder, turns, for_id=for_id)
    return builder.finish()
