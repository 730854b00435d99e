"""Finds the conversations in a file: loose messages, lists, records that hold a list, recorded requests."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.coding_tools import with_coding_tools
from loudly.importers.chats.conversation import briefing, play
from loudly.importers.chats.histories import simulated_user, training_sets
from loudly.importers.chats.histories.any_json import (
    LABELS,
    MESSAGE_KEYS,
    Found,
    conversations_in,
    is_log,
    logged_conversations,
    marks_of,
)
from loudly.importers.chats.histories.detection import (
    UNIQUE_ID,
    framework_of,
    is_any_message,
    read_any,
    thread_of,
)
from loudly.importers.chats.stored_ids import turns_for_id
from loudly.importers.chats.streams import assemble
from loudly.importers.chats.text_calls import with_text_calls
from loudly.importers.chats.turns import BadChat, is_message, response_turn
from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages import Message, read_reply, read_tools, text_of
from loudly.importers.source import Source
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run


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
    framework: str | None = None
    # The same in each snapshot of a framework's history.
    thread: str = ""
    # Why a harness broke the run off.
    early_ending: str = ""
    # The turns before a simulated user's calls were removed or roles were renamed. Ids come from these.
    as_written: list[Message] | None = None
    # Of the conversation that the vendor's server keeps.
    conversation_id: str = ""
    # What its last request sent, if that failed.
    failed_input: list[Message] = field(default_factory=list)


def request_of(record: Any) -> dict[str, Any]:
    """The part of a record that holds its messages and tools."""
    record = as_dict(record)
    return as_dict(_body(record.get("request", record))) or record


def response_of(record: Any) -> dict[str, Any]:
    # OpenHands logs the reply twice where calls are text: as it came, and with its calls parsed.
    response = as_dict(record).get("response") or as_dict(record).get("fncall_response")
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
    named = (decoded(request[key]) for key in MESSAGE_KEYS if key in request)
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
    for chat in _joined(_fullest_snapshots(_without_outgrown(_chats(source, faults)))):
        if not any(turn.role == "assistant" for turn in chat.turns):
            source.remark("a conversation without a reply of the model was left out")
            continue
        # One behind, so that the last run carries the notes on whatever follows it.
        if ready:
            yield ready
        ready = _run(source, chat.framework or origin, chat, seen)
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
    for number, (found, line) in enumerate(_conversations(source), 1):
        try:
            if found.messages:
                yield _chat(found)
            elif any(request_of(found.record).get(key) for key in ("messages", "traj")):
                raise BadChat("its messages are not a list of objects with a role and content")
            else:
                source.remark("records that hold no chat messages were left out")
        except BadChat as fault:
            faults.append((f"conversation {number}: {fault}", line))


def _conversations(source: Source) -> Iterator[tuple[Found, int]]:
    if not any(map(messages_of, source.head)) and is_log(source.head):
        yield from ((found, 0) for found in logged_conversations(item.value for item in source.items()))
        return
    for record, line in _records(source):
        yield from ((found, line) for found in _found_in(record))


def _found_in(record: Any) -> list[Found]:
    """Never empty: a record without a conversation comes back with no messages."""
    fields = as_dict(record)
    plain = Found(messages_of(record), fields, fields)
    if plain.messages and (not fields or "request" in fields or "response" in fields):
        return [plain]
    return conversations_in(record) or [plain]


def _records(source: Source) -> Iterator[tuple[Any, int]]:
    """The top-level items, with loose messages gathered into lists."""
    loose: list[Any] = []
    start = line = on_line = 0
    for item in source.items():
        value, fields = item.value, as_dict(item.value)
        is_loose = is_any_message(value) or (bool(loose) and not _found_in(value)[0].messages)
        # A new conversation opens with the same system prompt again, or is a list on a line of its own.
        is_new_list = item.line != line and on_line > 1 and _may_open(value)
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


def _may_open(message: Any) -> bool:
    if framework_of([message]):
        return any(turn.role in ("system", "user") for turn in Found([message]).turns)
    return as_dict(message).get("role") in ("system", "user")


def _chat(found: Found) -> _Chat:
    messages = training_sets.as_chat(simulated_user.agents_side(found.messages))
    chat = _read_chat(found, messages)
    chat.model = chat.model or found.model or None
    if messages != found.messages and not chat.is_request:
        chat.as_written = _read_chat(found, found.messages).turns
    if found.model:
        simulated_user.add_times(chat.turns, messages)
    if found.left_out and chat.turns:
        keys = ", ".join(repr(key[:40]) for key in found.left_out[:5])
        chat.turns[-1].remarks.append(f"the record's other messages, under {keys}, were left out")
    return chat


def _read_chat(found: Found, messages: list[Any]) -> _Chat:
    record = found.record
    request, response = request_of(record), response_of(record)
    turns = read_any(messages)
    if prompt := request.get("system") or request.get("instructions"):
        turns.insert(0, Message("system", [text_of(prompt)]))
    elif prompt := first(request, "systemInstruction", "system_instruction"):
        turns.insert(0, Message("system", [read_reply(prompt).text]))
    asks = "model" in request and bool(turns) and turns[-1].role != "assistant"
    model = as_text(request.get("model")) or None
    if reply := response_turn(response):
        reply.model = reply.model or model
    elif record.get("response") and turns:
        turns.append(Message("unknown", unread=["a response in no known form"]))
    tools = (
        request.get("tools") or request.get("functions") or as_dict(request.get("toolConfig")).get("tools")
    )
    conversation = request.get("conversation") or response.get("conversation")
    return _Chat(
        [*turns, reply] if reply else turns,
        tools={spec.name: spec for spec in read_tools(tools)},
        model=model,
        job=as_text(record.get("job")) or None,
        labels=_labels(found.labels),
        framework=framework_of(messages),
        thread=thread_of(messages),
        early_ending=simulated_user.early_ending(record),
        is_request=asks or bool(reply),
        response_id=as_text(response.get("id")),
        previous_response_id=as_text(
            request.get("previous_response_id") or response.get("previous_response_id")
        ),
        conversation_id=as_text(conversation) or as_text(as_dict(conversation).get("id")),
    )


def _labels(record: dict[str, Any]) -> dict[str, Any]:
    labels = {}
    for key in LABELS:
        value = record.get(key)
        # A data frame writes 12 as 12.0 in a column that has gaps.
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        if isinstance(value, str | int):
            labels[key] = value
    return labels


def _without_outgrown(chats: Iterator[_Chat]) -> Iterator[_Chat]:
    """Without a chat that the next one goes on with, as where a program saves its list after each turn."""
    held: _Chat | None = None
    for chat in chats:
        if held and not _is_outgrown(held, chat):
            yield held
        held = chat
    if held:
        yield held


def _is_outgrown(shorter: _Chat, longer: _Chat) -> bool:
    # Recorded requests are joined later, so that each keeps its tokens.
    if shorter.is_request or shorter.labels != longer.labels or shorter.early_ending:
        return False
    if len(shorter.turns) >= len(longer.turns) or longer.turns[: len(shorter.turns)] != shorter.turns:
        return False
    # Two trials can begin alike, but a vendor gives their calls different ids.
    return any(len(request.id) >= UNIQUE_ID for turn in shorter.turns for request in turn.requests)


def _fullest_snapshots(chats: Iterator[_Chat]) -> Iterator[_Chat]:
    """A history that was saved again as it grew, such as a graph's checkpoints, is one chat."""
    held: list[_Chat] = []
    places: dict[str, list[int]] = {}
    for chat in chats:
        if not chat.thread and not held:
            yield chat
            continue
        same_thread = places.setdefault(chat.thread, []) if chat.thread else []
        marks = marks_of(chat.turns) if same_thread else ""
        for at in same_thread:
            earlier = marks_of(held[at].turns)
            if earlier.startswith(marks):
                break
            if marks.startswith(earlier):
                held[at] = chat
                break
        else:
            same_thread.append(len(held))
            held.append(chat)
    yield from held


def _joined(chats: Iterator[_Chat]) -> Iterator[_Chat]:
    """Requests that go on with an earlier one become one chat, also where several are interleaved."""
    held: list[_Chat] = []
    # By the fingerprint of its history, and by the id of its last response.
    by_history: dict[bytes, list[_Chat]] = {}
    by_response: dict[str, _Chat] = {}
    by_conversation: dict[str, _Chat] = {}
    for chat in chats:
        if not chat.is_request:
            if held:
                held.append(chat)
            else:
                yield chat
            continue
        marks = _fingerprints(chat.turns)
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
            for at in reversed(range(len(marks) - 1)):
                if by_history.get(marks[at]) and _goes_on(by_history[marks[at]][0], chat.turns[at + 1]):
                    earlier, known = by_history[marks[at]].pop(0), at + 1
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
        by_history.setdefault(marks[-1] if marks else b"", []).append(earlier)
        if chat.response_id:
            by_response[chat.response_id] = earlier
        if chat.conversation_id:
            by_conversation[chat.conversation_id] = earlier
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


def _fill_in_no_arguments(chat: _Chat) -> None:
    """A call lacks nothing if its tool is declared to take no arguments."""
    # A vendor's built-in tool is declared with neither a description nor its arguments.
    bare = {name for name, spec in chat.tools.items() if spec.description and not spec.inputs}
    for turn in chat.turns if bare else ():
        for request in turn.requests:
            if request.arguments is None and request.name in bare:
                request.arguments = {}


def _build(source: Source, origin: str, chat: _Chat, turns: list[Message], *, for_id: bool = False) -> Run:
    known = briefing(turns)
    known["model"] = known["model"] or chat.model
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
