"""Finds the conversations in a file: loose messages, lists, records that hold a list, recorded requests."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loudly.importers.chats.histories import simulated_user, training_sets
from loudly.importers.chats.histories.any_json import (
    LABELS,
    MESSAGE_KEYS,
    FoundChat,
    conversations_in,
    is_log,
    logged_conversations,
)
from loudly.importers.chats.histories.detection import (
    framework_of,
    is_any_message,
    read_any,
    thread_of,
)
from loudly.importers.chats.streams import assemble
from loudly.importers.chats.turns import BadChat, is_message, response_turn
from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages import Message, read_reply, read_tools, text_of
from loudly.importers.source import Source
from loudly.trace.errors import Unreadable
from loudly.trace.events import ToolSpec


@dataclass
class Chat:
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


def chats_in(source: Source, faults: list[tuple[str, int]]) -> Iterator[Chat]:
    """Never raises: the cause and line of whatever is broken go to `faults`."""
    try:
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
    except Unreadable as broken_json:
        faults.insert(0, (broken_json.reason, 0))


def _body(part: Any) -> Any:
    part = decoded(part)
    body = as_dict(part).get("body", part)
    return decoded(as_dict(body).get("string", body))


def _conversations(source: Source) -> Iterator[tuple[FoundChat, int]]:
    if not any(map(messages_of, source.head)) and is_log(source.head):
        yield from ((found, 0) for found in logged_conversations(item.value for item in source.items()))
        return
    for record, line in _records(source):
        yield from ((found, line) for found in _found_in(record))


def _found_in(record: Any) -> list[FoundChat]:
    """Never empty: a record without a conversation comes back with no messages."""
    fields = as_dict(record)
    plain = FoundChat(messages_of(record), fields, fields)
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
        return any(turn.role in ("system", "user") for turn in FoundChat([message]).turns)
    return as_dict(message).get("role") in ("system", "user")


def _chat(found: FoundChat) -> Chat:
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


def _read_chat(found: FoundChat, messages: list[Any]) -> Chat:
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
    return Chat(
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
