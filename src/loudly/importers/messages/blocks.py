"""The content of a message, block by block: words, tool requests, tool results, thoughts and media."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages.message import Message, Request, Result

Block = dict[str, Any]

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_MEDIA = ("image", "audio", "document", "input_file")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
# OpenInference puts each message, block and call under one of these keys.
_WRAPPERS = ("message", "message_content", "tool_call")


def unwrapped(value: Any) -> Block:
    """A message or a block, without the wrapper in which LangChain or OpenInference serialises it."""
    fields = as_dict(value)
    if len(fields) == 1:
        ((key, inner),) = fields.items()
        return unwrapped(inner) if key in _WRAPPERS and isinstance(inner, dict) else fields
    if "lc" in fields and isinstance(fields.get("kwargs"), dict):
        class_name = as_text((as_list(fields.get("id")) or [""])[-1])
        return {"type": class_name.removesuffix("Chunk").removesuffix("Message").lower(), **fields["kwargs"]}
    if "type" in fields and "content" in as_dict(fields.get("data")):
        return {"type": fields["type"], **fields["data"]}
    return fields


def kind_of(block: Any) -> str:
    return as_text(as_dict(block).get("type"))


def text_of(content: Any) -> str:
    """Any content as text. An image becomes a short digest, so that two different ones still differ."""
    if content is None or isinstance(content, str):
        return content or ""
    if _is_blocks(content):
        return "\n".join(filter(None, map(_block_text, content))) if content else "[]"
    return json.dumps(content, ensure_ascii=False)


def add_content(message: Message, content: Any) -> None:
    """Add a message's content: a string, a block, a list of those, or any other JSON, which is its text."""
    if isinstance(content, str):
        if content:
            message.parts.append(content)
        return
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    # A lone object without a type is a structured reply, even if it has a key such as `text`.
    if not (_is_blocks(blocks) or (blocks is content and any(_reader_of(unwrapped(b)) for b in blocks))):
        message.parts.append(text_of(content))
        return
    for block in blocks:
        if isinstance(block, str):
            add_content(message, block)
        elif not add_block(message, block := unwrapped(block) or {"value": block}):
            message.parts.append(block if "type" in block else {"type": "", **block})
            if not _is_medium(kind_of(block)):
                message.unread.append(f"the block {kind_of(block)[:40]!r}")


def add_block(message: Message, block: Block) -> bool:
    """Add a block if its kind is known, and say whether it was."""
    if read := _reader_of(block):
        read(message, block)
    return read is not None


def is_result(block: Any) -> bool:
    fields = unwrapped(block)
    return _reader_of(fields) is add_result or any(fields.get(key) for key in _RESULT_KEYS)


def add_request(message: Message, call: Block) -> None:
    function = as_dict(call.get("function") or call.get("custom")) or call
    if name := as_text(first(function, "name", "toolName")):
        call_id = _id(first(call, "call_id", "toolCallId", "toolUseId", "id"))
        message.requests.append(Request(name, _arguments(function, "arguments", "input", "args"), call_id))
    else:
        message.faults.append("a tool call in {message} has no name")


def add_result(message: Message, block: Block) -> None:
    content = first(block, "content", "output", "result", "response")
    failed = (
        block.get("is_error") is True
        or block.get("status") == "error"
        or kind_of(content).endswith("_error")
        or as_dict(content).get("return_code") not in (None, 0)
    )
    call_id = _id(first(block, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId"))
    # The `id` of a whole message is its own, and not that of the call.
    if not call_id and "role" not in block and block.get("type") != "tool":
        call_id = _id(block.get("id"))
    name = as_text(first(block, "name", "toolName"))
    message.results.append(
        Result("" if content is None else content, call_id, name, False if failed else None)
    )


def _add_text(message: Message, block: Block) -> None:
    add_content(message, text_of(first(block, "text", "refusal", "content")))


def _skip(message: Message, block: Block) -> None:
    """A model's thoughts are no part of what it said."""


def _add_built_in_call(message: Message, item: Block) -> None:
    """An item of the Responses API, such as `web_search_call`. Its kind names the tool."""
    call_id = _id(item.get("call_id") or item.get("id"))
    name = as_text(item.get("name")) or kind_of(item).removesuffix("_call")
    arguments = _arguments(item, "arguments", "input", "action", "operation", "code", "queries")
    message.requests.append(Request(name, arguments, call_id))
    # Only a call that the client must answer has a call_id. The server has run the others.
    if "call_id" not in item:
        output = first(item, "error", "output", "outputs", "results", "result")
        if item.get("status") == "failed" or item.get("error"):
            message.results.append(Result(text_of(output) or "failed", call_id, ok=False))
        else:
            message.results.append(Result(output, call_id))


_Reader = Callable[[Message, Block], None]


def _under(key: str, read: _Reader) -> _Reader:
    return lambda message, block: read(message, as_dict(block[key]))


_BY_KIND: dict[str, _Reader] = {
    **dict.fromkeys(_TEXTS, _add_text),
    **dict.fromkeys(_THOUGHTS, _skip),
    **dict.fromkeys(("tool_call", "tool-call", "function_call"), add_request),
    **dict.fromkeys(("tool_call_response", "tool-result"), add_result),
}
# Families of kinds, such as Anthropic's `server_tool_use` and `web_search_tool_result`.
_BY_ENDING: dict[str, _Reader] = {
    "tool_use": add_request,
    "tool_result": add_result,
    "_call_output": add_result,
    "_call": _add_built_in_call,
}
# The blocks of Gemini and Bedrock have no `type`: a key tells what they are.
_BY_KEY: dict[str, _Reader] = {
    **{key: _under(key, add_request) for key in ("functionCall", "function_call", "toolUse")},
    **{key: _under(key, add_result) for key in _RESULT_KEYS},
    "toolName": add_request,
    "reasoningContent": _skip,
    "text": _add_text,
}


def _reader_of(block: Block) -> _Reader | None:
    if kind := kind_of(block):
        return _BY_KIND.get(kind) or next((r for end, r in _BY_ENDING.items() if kind.endswith(end)), None)
    if block.get("thought") is True:
        return _skip
    return next((read for key, read in _BY_KEY.items() if block.get(key) is not None), None)


def _is_blocks(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(b, str) or "type" in as_dict(b) for b in content)


def _is_medium(kind: str) -> bool:
    return any(medium in kind for medium in _MEDIA)


def _block_text(block: Any) -> str:
    if isinstance(block, str):
        return block
    kind = kind_of(block)
    if kind in _TEXTS:
        return text_of(first(block, "text", "refusal", "content"))
    if kind in _THOUGHTS:
        return ""
    # Ciphertext differs each time, and would hide that a search found the same pages again.
    whole = json.dumps({k: v for k, v in block.items() if k != "encrypted_content"}, ensure_ascii=False)
    if _is_medium(kind):
        digest = hashlib.blake2b(whole.encode(errors="replace"), digest_size=6).hexdigest()
        return f"[{kind} {digest}]"
    return whole


def _arguments(call: Block, *keys: str) -> Any:
    given = first(call, *keys)
    return inner if isinstance(inner := decoded(given), dict | list) else given


def _id(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""
