"""Whole messages, lists of them, and the envelopes in which a model's reply comes."""

import json
from collections.abc import Iterable
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first, seconds
from loudly.importers.messages.blocks import (
    add_block,
    add_content,
    add_request,
    add_result,
    is_attachment,
    is_call_item,
    is_result,
    kind_of,
    text_of,
    unwrapped,
)
from loudly.importers.messages.endings import add_ending, announces_calls
from loudly.importers.messages.message import Message, Role
from loudly.trace.usage import read_usage

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
# The keys under which an envelope lists alternative replies, and those under which it holds the only one.
_ALTERNATIVES = ("choices", "candidates", "generations")
_ALTERNATIVE_KEYS = frozenset(_ALTERNATIVES)
_BODIES = ("message", "content", "parts", "output", "text", "completion")
_USAGE_KEYS = ("usage", "usage_metadata", "usageMetadata")
_MODEL_KEYS = ("model", "modelVersion", "model_version")
_TIME_KEYS = ("created", "created_at")
_FIGURE_KEYS = frozenset(_USAGE_KEYS + _MODEL_KEYS + _TIME_KEYS)
_CALL_KEYS = frozenset(("tool_calls", "toolCalls", "function_call", "additional_kwargs"))


def read_message(value: Any, number: int = 1) -> Message:
    """One message, or one item of the Responses API. Its faults call it by its `number`."""
    fields = unwrapped(value)
    if not isinstance(value, dict):
        message = Message("unknown", faults=["{message} is not a JSON object"])
    elif kind_of(fields) == "additional_tools":
        message = Message("unknown")
    elif role := _role_of(fields):
        message = _with_role(role, fields)
    elif "role" in fields:
        named = repr(str(fields["role"])[:40])
        message = Message("unknown", unread=[f"the role {named}"])
    elif fields.get("object") == "response" and (reply := read_response(fields)):
        message = reply
    else:
        message = _item(fields)
    return _numbered(message, number)


def read_messages(values: Iterable[Any], start: int = 1) -> list[Message]:
    """A conversation, with each reply as one message, and results apart from what the user says."""
    messages: list[Message] = []
    # The Responses API spreads one reply over several items.
    in_reply = False
    has_replied, last = False, {}
    for number, value in enumerate(values, start):
        message = read_message(value, number)
        last = unwrapped(value)
        if kind_of(last) == "compaction" and not has_replied:
            message.unread.append("the turns that a compaction replaced")
        elif message.role == "assistant" and _is_hollow(message, last):
            message.unread.append("a reply without its content")
        elif message.role == "assistant" and not message.requests:
            message.unread += [
                f"the calls under {key[:40]!r}" for key in last if _lists_calls(key, last[key])
            ]
        if message.role == "unknown" and not (message.unread or message.faults):
            continue
        has_replied |= message.role == "assistant"
        is_item = is_call_item(value)
        if (is_item or in_reply) and messages and message.role == messages[-1].role == "assistant":
            messages[-1].extend(message)
        elif message.role == "user" and message.results:
            results, message.results = message.results, []
            messages.append(Message("tool", results=results, unread=message.unread))
            if message.parts:
                messages.append(message)
        else:
            messages.append(message)
        in_reply = is_item
    # The model was not done: it waits for a person, or has only said what it is about to do.
    goes_on = kind_of(last) == "mcp_approval_request" or last.get("phase") == "commentary"
    if goes_on and messages and messages[-1].role == "assistant":
        messages[-1].cut_short = "paused"
    return messages


def _lists_calls(key: str, value: Any) -> bool:
    is_objects = isinstance(value, list) and bool(value) and isinstance(value[0], dict)
    return is_objects and key.lower().endswith(("calls", "invocations", "uses", "actions", "tools_used"))


def _is_hollow(reply: Message, fields: dict[str, Any]) -> bool:
    """Whether the source left a reply's content out. A reply that is truly empty still has the key."""
    shows_something = reply.parts or reply.requests or reply.error or reply.cut_short
    return not shows_something and fields.keys().isdisjoint((*_BODIES, "contents"))


def read_reply(output: Any) -> Message:
    """What a model said and asked for, in any envelope or none. JSON of no known shape stays that text."""
    reply = Message("assistant")
    if not _add_reply(reply, output) and output not in (None, {}, []):
        if any(isinstance(each, list) for each in as_list(as_dict(output).get("generations"))):
            reply.unread.append("a generation without its message")
        else:
            reply.parts = [json.dumps(output, ensure_ascii=False)]
    return _numbered(reply, 1)


def read_response(body: dict[str, Any]) -> Message | None:
    """The reply in the body of an API's response, or its error. None if the body is neither."""
    reply = Message("assistant")
    if choices := as_list(body.get("choices")):
        _add_reply(reply, {**as_dict(as_dict(choices[0]).get("message")), "role": "assistant"})
        add_ending(reply, as_dict(choices[0]))
    elif _holds_reply(body):
        _add_reply(reply, body)
    elif not body.get("error"):
        return None
    if error := body.get("error"):
        reply.error = as_text(as_dict(error).get("message")) or text_of(error)
    elif not reply.requests and announces_calls(as_dict(choices[0]) if choices else body):
        reply.unread.append("the tool calls that a reply announces")
    _add_figures(reply, body)
    return _numbered(reply, 1)


def _holds_reply(body: dict[str, Any]) -> bool:
    """As a body of the Responses API, Anthropic, Gemini, Bedrock or Ollama does."""
    return (
        isinstance(body.get("output"), list)
        or body.get("role") == "assistant"
        or not body.keys().isdisjoint(("candidates", "promptFeedback"))
        or as_dict(as_dict(body.get("output") or body).get("message")).get("role") == "assistant"
    )


def role_named(word: Any) -> Role | None:
    return _ROLES.get(as_text(word))


def _role_of(fields: dict[str, Any]) -> Role | None:
    return role_named(fields.get("role", fields.get("type")))


def _with_role(role: Role, fields: dict[str, Any]) -> Message:
    message = Message(role, written_role=as_text(fields.get("role")))
    content = fields.get("parts") or fields.get("content", fields.get("text"))
    if role == "tool" and not any(map(is_result, content if isinstance(content, list) else [content])):
        # What a tool returned is data, however much it looks like blocks.
        contents = [unwrapped(block) for block in as_list(fields.get("contents"))]
        add_result(message, {**fields, "content": shown} if (shown := contents or content) else fields)
        return message
    add_content(message, content)
    add_content(message, fields.get("contents"))
    if role == "assistant":
        _add_listed_calls(message, fields)
        if not message.parts:
            add_content(message, as_text(fields.get("refusal")))
        _add_figures(message, fields)
    return message


def _item(fields: dict[str, Any]) -> Message:
    """Something without a role, which its kind must tell."""
    message, kind = Message("unknown"), kind_of(fields)
    if not kind:
        message.faults.append("{message} has no role")
    elif not add_block(message, fields):
        message.unread.append(f"the item {kind[:40]!r}")
    elif message.requests or message.results:
        message.role = "assistant" if message.requests else "tool"
    return message


def _add_listed_calls(message: Message, fields: dict[str, Any]) -> None:
    if _CALL_KEYS.isdisjoint(fields):
        return
    extra = as_dict(fields.get("additional_kwargs"))
    calls = decoded(first(fields, "tool_calls", "toolCalls")) or extra.get("tool_calls") or []
    if not isinstance(calls, list):
        message.faults.append("the tool_calls of {message} are not a list")
    elif calls:
        # LangChain lists the calls that the content's blocks already hold.
        message.requests = []
        for call in calls:
            add_request(message, unwrapped(call))
    elif not message.requests and (lone := fields.get("function_call") or extra.get("function_call")):
        add_request(message, as_dict(lone))


def _add_reply(reply: Message, value: Any) -> bool:
    """Add to `reply` from an envelope, a message or a block, and say whether the shape was known."""
    if isinstance(value, str):
        add_content(reply, value)
        return True
    if isinstance(value, list):
        unknown = [part for part in value if not _add_reply(reply, part)]
        if unknown:
            reply.unread += [f"the item {kind_of(part)[:40]!r}" for part in unknown if _is_foreign(part)]
        return len(unknown) < len(value)
    fields = unwrapped(value)
    if not fields:
        return False
    kind = kind_of(fields)
    is_block = "role" not in fields and (kind or fields.get("thought") is True)
    if (is_block or kind == "additional_tools") and add_block(reply, fields):
        return True
    if is_block and _is_foreign(fields) and "call_id" in fields:
        return False
    if not _ALTERNATIVE_KEYS.isdisjoint(fields) and (alternatives := as_list(first(fields, *_ALTERNATIVES))):
        best = alternatives[0]
        known = _add_reply(reply, best[:1] if isinstance(best, list) else best)
    elif "messages" in fields and (history := as_list(fields["messages"])):
        known = _add_reply(reply, history[-1])
    elif "role" in fields or _role_of(fields) or first(fields, "tool_calls", "toolCalls"):
        reply.extend(_with_role("assistant", {"content": first(fields, *_BODIES), **fields}))
        known = True
    elif first(fields, *_BODIES) is None and add_block(reply, fields):
        known = True
    else:
        known = _add_reply(reply, first(fields, *_BODIES))
    if known:
        _add_figures(reply, fields)
    else:
        # A reply that was blocked has its reason and nothing else.
        add_ending(reply, fields)
    return known


def _is_foreign(part: Any) -> bool:
    kind = kind_of(part)
    return bool(kind) and kind not in (*_ROLES, "message") and not is_attachment(kind)


def _add_figures(reply: Message, fields: dict[str, Any]) -> None:
    add_ending(reply, fields)
    if _FIGURE_KEYS.isdisjoint(fields):
        return
    if raw := first(fields, *_USAGE_KEYS):
        reply.usage, reply.written_usage = read_usage(raw) or reply.usage, raw
    reply.model = as_text(first(fields, *_MODEL_KEYS)) or reply.model
    if created := first(fields, *_TIME_KEYS):
        reply.time = seconds(created)


def _numbered(message: Message, number: int) -> Message:
    if message.faults:
        message.faults = [fault.format(message=f"message {number}") for fault in message.faults]
    return message
