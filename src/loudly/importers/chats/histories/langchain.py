"""LangChain's messages as `messages_to_dict`, `dumpd` and `model_dump` save them, put in a chat's terms."""

from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, first
from loudly.importers.messages import unwrapped

_KINDS = ("human", "ai", "system", "tool", "function", "chat")
# How `create_agent` answers the tool through which the model gives a structured response.
_OUTPUT_ACCEPTED = "Returning structured response:"


def is_message(value: Any) -> bool:
    fields = unwrapped(value)
    return _kind(fields) in _KINDS and "content" in fields and ("role" not in fields or "id" in fields)


def as_chat(messages: list[Any]) -> list[Any]:
    answer_ids = {
        as_text(fields.get("tool_call_id"))
        for fields in map(unwrapped, messages)
        if _kind(fields) == "tool" and as_text(fields.get("content")).startswith(_OUTPUT_ACCEPTED)
    }
    return [_message(unwrapped(m), answer_ids) if is_message(m) else m for m in messages]


def _kind(fields: dict[str, Any]) -> str:
    return as_text(fields.get("type")).removesuffix("MessageChunk").lower()


def _message(fields: dict[str, Any], answer_ids: set[str]) -> dict[str, Any]:
    message = {**fields, "type": _kind(fields)}
    if message["type"] != "ai":
        return message
    about = as_dict(fields.get("response_metadata"))
    blocks = [_block(block) for block in as_list(fields["content"])]
    # The model also asked for the calls whose arguments LangChain could not parse.
    calls = [*as_list(fields.get("tool_calls")), *as_list(fields.get("invalid_tool_calls"))]
    if calls:
        calls += [block for block in blocks if as_dict(block).get("type") == "server_tool_use"]
        message["tool_calls"] = [
            {**call, "name": "final_result"} if as_text(as_dict(call).get("id")) in answer_ids else call
            for call in calls
        ]
    return message | {
        "content": blocks or fields["content"],
        "model": first(about, "model_name", "model"),
        "usage": fields.get("usage_metadata") or first(about, "token_usage", "usage"),
    }


def _block(block: Any) -> Any:
    """LangChain's standard block for a tool that the vendor ran, under Anthropic's name for it."""
    is_server_call = as_dict(block).get("type") == "server_tool_call"
    return {**block, "type": "server_tool_use"} if is_server_call else block
