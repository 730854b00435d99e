"""A streamed response, put back together as the body that would have come in one piece."""

from collections import defaultdict
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first

_BROKEN = {"message": "the streamed response breaks off before its end"}


def assemble(stream: str | list[Any]) -> dict[str, Any]:
    """`stream` is the text of server-sent events, or the list of their data. Empty if it is neither."""
    if isinstance(stream, str):
        stream = [decoded(line[len("data:") :]) for line in stream.split("\n") if line.startswith("data:")]
    events = [event for event in stream if isinstance(event, dict)]
    if any(event.get("type") == "message_start" for event in events):
        body = _from_blocks(events)
    elif any("choices" in event for event in events):
        body = _from_chunks(events)
    elif any("candidates" in event for event in events):
        body = _from_candidates(events)
    else:
        body = next((as_dict(event["response"]) for event in reversed(events) if "response" in event), {})
        if body.get("status") == "in_progress":
            body = {**body, "error": _BROKEN}
    error = next((event["error"] for event in events if event.get("error")), None)
    return {**body, "error": error} if error else body


def _from_blocks(events: list[dict[str, Any]]) -> dict[str, Any]:
    message: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: dict[str, dict[str, Any]] = {}
    pieces: dict[tuple[str, str], list[str]] = defaultdict(list)
    for event in events:
        index, delta = str(event.get("index")), as_dict(event.get("delta"))
        message.update(as_dict(event.get("message")))
        if delta.get("stop_reason"):
            message["stop_reason"] = delta["stop_reason"]
        counts = as_dict(event.get("usage") or as_dict(event.get("message")).get("usage"))
        usage.update({key: count for key, count in counts.items() if count is not None})
        if "content_block" in event:
            blocks[index] = dict(as_dict(event["content_block"]))
        pieces[index, "text"].append(as_text(delta.get("text")))
        pieces[index, "input"].append(as_text(delta.get("partial_json")))
    for index, block in blocks.items():
        block.update({key: whole for key in ("text", "input") if (whole := "".join(pieces[index, key]))})
    ended = any(event.get("type") in ("message_delta", "message_stop") for event in events)
    content = [*as_list(message.get("content")), *blocks.values()]
    error = None if ended else _BROKEN
    return {**message, "role": "assistant", "content": content, "usage": usage, "error": error}


def _from_chunks(events: list[dict[str, Any]]) -> dict[str, Any]:
    body: dict[str, Any] = {"error": _BROKEN}
    text: list[str] = []
    refusal: list[str] = []
    reason = None
    calls: dict[str, dict[str, Any]] = {}
    for event in events:
        body.update({key: event[key] for key in ("model", "created", "usage") if event.get(key)})
        for choice in map(as_dict, as_list(event.get("choices"))):
            if choice.get("index"):
                continue
            if choice.get("finish_reason"):
                body["error"], reason = None, choice["finish_reason"]
            delta = as_dict(choice.get("delta"))
            text.append(as_text(delta.get("content")))
            refusal.append(as_text(delta.get("refusal")))
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
            for part in map(as_dict, as_list(delta.get("tool_calls")) or legacy):
                function = as_dict(part.get("function"))
                call = calls.setdefault(str(part.get("index", part.get("id"))), {"pieces": []})
                call["id"] = call.get("id") or part.get("id")
                call["name"] = call.get("name") or function.get("name")
                call["pieces"].append(as_text(function.get("arguments")))
    requests = [{**call, "arguments": "".join(call["pieces"])} for call in calls.values()]
    message = {"content": "".join(text), "refusal": "".join(refusal), "tool_calls": requests}
    return {**body, "choices": [{"message": message, "finish_reason": reason}]}


def _from_candidates(events: list[dict[str, Any]]) -> dict[str, Any]:
    """Gemini's chunks are whole responses, with a few words each and the usage so far."""
    body: dict[str, Any] = {}
    text: list[str] = []
    others: list[Any] = []
    reason = None
    for event in events:
        body.update(event)
        for candidate in map(as_dict, as_list(event.get("candidates"))[:1]):
            reason = first(candidate, "finishReason", "finish_reason") or reason
            for part in map(as_dict, as_list(as_dict(candidate.get("content")).get("parts"))):
                if isinstance(part.get("text"), str) and not part.get("thought"):
                    text.append(part["text"])
                else:
                    others.append(part)
    content = {"role": "model", "parts": [{"text": "".join(text)}, *others]}
    candidate = {"content": content, "finishReason": reason}
    return {**body, "candidates": [candidate], "error": None if reason else _BROKEN}
