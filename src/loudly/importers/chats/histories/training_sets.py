"""Conversations as sets for fine-tuning spell them: ShareGPT's `from` and `value`, and roles for calls."""

from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded

_CALL_ROLES = ("function_call", "tool_call")
_RESULT_ROLES = ("observation", "tool_response", "function_response", "ipython")
_SPEAKERS = {"human": "user", "gpt": "assistant"}
_KNOWN = (*_SPEAKERS, *_SPEAKERS.values(), "system", "ai")


def is_message(value: Any) -> bool:
    """Whether it keeps its words under another key than the APIs do."""
    fields = as_dict(value)
    if "content" in fields:
        return False
    if "value" in fields:
        return fields.get("from") in _KNOWN
    return "text" in fields and "mask" in fields and fields.get("role") in _KNOWN


def as_chat(messages: list[Any]) -> list[Any]:
    """With OpenAI's keys and roles. Any other message stays as it is."""
    chat: list[Any] = []
    for message in map(_with_usual_keys, messages):
        role = as_dict(message).get("role")
        previous = as_dict(chat[-1]) if chat else {}
        if role in _CALL_ROLES and (calls := _calls(message.get("content"))):
            # The calls of one reply are a message each, after its words.
            if previous.get("role") == "assistant":
                chat[-1] = {**previous, "tool_calls": [*as_list(previous.get("tool_calls")), *calls]}
            else:
                chat.append({"role": "assistant", "content": None, "tool_calls": calls})
        elif role in _RESULT_ROLES and previous.get("role") in ("assistant", "tool"):
            chat.append({**message, "role": "tool"})
        else:
            chat.append(message)
    return chat


def _with_usual_keys(message: Any) -> Any:
    fields = as_dict(message)
    if "content" in fields:
        return message
    if "from" in fields and "value" in fields:
        speaker = as_text(fields["from"])
        return {**fields, "role": _SPEAKERS.get(speaker, speaker), "content": fields["value"]}
    if is_message(fields):
        return {**fields, "content": fields.get("text") or fields.get("system_prompt") or ""}
    return message


def _calls(content: Any) -> list[dict[str, Any]]:
    """Empty unless all of the content is calls."""
    written = decoded(content)
    calls = [as_dict(call) for call in as_list(written) or [written]]
    if not all(as_text(call.get("name")) for call in calls):
        return []
    return [{"type": "function", "function": call} for call in calls]
