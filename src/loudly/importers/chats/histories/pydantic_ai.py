"""pydantic-ai's `all_messages_json()`: requests and responses, each a list of parts."""

import json
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first, seconds
from loudly.importers.messages import Message, Request, Result, text_of
from loudly.trace.events import CutShort
from loudly.trace.usage import Usage, read_usage

# By a response's `finish_reason` or `state`.
_CUT_SHORT: dict[str, CutShort] = {
    "length": "length",
    "content_filter": "refused",
    **dict.fromkeys(("incomplete", "suspended", "interrupted"), "paused"),
}
# These hold neither words, calls nor results.
_PASSED_OVER = (
    *("thinking", "compaction", "instruction-delta", "instruction-digest", "instruction-baseline"),
    *("tool-availability-delta", "capability-load-delta", "model-settings-delta"),
)
# Older versions mark an output tool only by what they answer it with.
_OUTPUT_ACCEPTED = "Final result processed."
_NOT_RUN = ("Tool not executed - ", "Output tool not used - ")


def is_message(value: Any) -> bool:
    message = as_dict(value)
    return message.get("kind") in ("request", "response") and isinstance(message.get("parts"), list)


def read_history(messages: list[Any]) -> list[Message]:
    output_tools = {
        as_text(part.get("tool_name"))
        for message in messages
        for part in _parts(message)
        if part.get("tool_kind") == "output" or part.get("content") == _OUTPUT_ACCEPTED
    } | {"final_result"}
    turns: list[Message] = []
    for message in messages:
        if not is_message(message):
            turns.append(Message("unknown", unread=["a message that is neither a request nor a response"]))
        elif message["kind"] == "response":
            turns.append(_reply(message, output_tools))
        else:
            if not turns and (instructions := as_text(message.get("instructions"))):
                turns.append(Message("system", [instructions]))
            turns += _request(message, output_tools)
    return turns


def _parts(message: Any) -> list[dict[str, Any]]:
    parts = map(as_dict, as_list(as_dict(message).get("parts")))
    return [part for part in parts if part.get("part_kind") not in _PASSED_OVER]


def _reply(response: dict[str, Any], output_tools: set[str]) -> Message:
    # A fallback model's failed attempts were paid for too.
    attempts = [response, *map(as_dict, as_list(response.get("failed_attempts")))]
    ending, state = as_text(response.get("finish_reason")), as_text(response.get("state"))
    reply = Message(
        "assistant",
        model=as_text(response.get("model_name")) or None,
        usage=sum((_usage(attempt) for attempt in attempts), Usage()),
        time=seconds(response.get("timestamp")),
        cut_short=_CUT_SHORT.get(ending) or _CUT_SHORT.get(state),
        error="the model's reply ended in an error" if ending == "error" else None,
    )
    for part in _parts(response):
        kind, name = part.get("part_kind"), as_text(part.get("tool_name"))
        if kind in ("text", "speech"):
            reply.parts.append(text_of(first(part, "content", "transcript")))
        elif kind == "file":
            reply.parts.append("[file]")
        elif kind in ("tool-call", "builtin-tool-call") and name:
            arguments = (decoded(part["args"]) or {}) if "args" in part else None
            name = "final_result" if name in output_tools else name
            reply.requests.append(Request(name, arguments, as_text(part.get("tool_call_id"))))
        elif kind == "builtin-tool-return":
            reply.results.append(_result(part))
        else:
            reply.unread.append(_named(part))
    return reply


def _usage(response: dict[str, Any]) -> Usage:
    # Unlike Langfuse's field of that name, this one is already part of the output.
    counts = dict(as_dict(response.get("usage")))
    counts["reasoning_tokens"] = counts.pop("output_reasoning_tokens", None)
    return read_usage(counts)


def _request(request: dict[str, Any], output_tools: set[str]) -> list[Message]:
    turns = []
    for part in _parts(request):
        kind, name = part.get("part_kind"), as_text(part.get("tool_name"))
        content = first(part, "content", "transcript")
        is_retry = kind in ("retry-prompt", "retry-feedback") or part.get("outcome") == "retried"
        if kind == "system-prompt":
            turn = Message("system", [text_of(content)])
        elif kind in ("user-prompt", "speech"):
            turn = Message("user", list(map(_words, content if isinstance(content, list) else [content])))
        elif is_retry and (not name or name in output_tools):
            turn = Message("rejection", [_as_json(content)])
        elif is_retry or kind == "tool-return":
            turn = Message("tool", results=[_result(part)])
        else:
            turn = Message("unknown", unread=[_named(part)])
        turn.time = seconds(part.get("timestamp"))
        turns.append(turn)
    # Whatever else a request holds ends the step, so its results come first.
    return sorted(turns, key=lambda turn: turn.role != "tool")


def _result(part: dict[str, Any]) -> Result:
    content = _as_json(part["content"]) if "content" in part else None
    failed = (
        part.get("part_kind") == "retry-prompt"
        or part.get("outcome") not in (None, "success")
        or as_text(content).startswith(_NOT_RUN)
    )
    call_id, name = as_text(part.get("tool_call_id")), as_text(part.get("tool_name"))
    return Result(content, call_id, name, ok=False if failed else None)


def _as_json(content: Any) -> str:
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


def _words(content: Any) -> str:
    fields = as_dict(content)
    return as_text(content) or as_text(fields.get("content")) or f"[{as_text(fields.get('kind')) or 'empty'}]"


def _named(part: dict[str, Any]) -> str:
    return f"the part {as_text(part.get('part_kind'))[:40]!r}"
