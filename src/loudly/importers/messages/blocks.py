"""The content of a message, block by block: words, tool requests, tool results, thoughts and media."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.importers.messages.message import Message, Request, Result
from loudly.trace.events import CutShort
from loudly.trace.failure import command_succeeded

Block = dict[str, Any]

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "redacted_thinking", "incomplete_thinking", "reasoning")
# What the vendor's server notes for itself. None of it is said or done by the model.
_BOOKKEEPING = (
    *("compaction", "compaction_trigger", "configuration_update", "reasoning_deadline", "fallback"),
    *("additional_tools", "mcp_list_tools", "mcp_tool_listing", "mcp_approval_response"),
)
# Shown to the model, like media, and neither a call nor a result.
_ATTACHMENTS = (
    *("file", "blob", "uri", "video", "video_url", "search_result", "container_upload", "browser_state"),
    *("tool_reference", "tool_addition", "tool_removal"),
)
_MEDIA_KEYS = (
    *("inlineData", "inline_data", "fileData", "file_data"),
    *("image", "document", "video", "audio", "searchResult"),
)
_CONTENT_KEYS = ("content", "output", "result", "response", "tools")
# The fields of a Responses item that are no arguments.
_ITEM_FIELDS = ("type", "id", "call_id", "status", "execution", "caller", "created_by", "container_id")
_MEDIA = ("image", "audio", "document", "input_file")
_RESULT_KEYS = ("functionResponse", "function_response", "toolResult")
# OpenInference puts each message, block and call under one of these keys.
_WRAPPERS = ("message", "message_content", "tool_call")


def unwrapped(value: Any) -> Block:
    """A message or a block, without the wrapper in which LangChain or OpenInference serialises it."""
    fields = value if isinstance(value, dict) else {}
    if len(fields) == 1:
        ((key, inner),) = fields.items()
        return unwrapped(inner) if key in _WRAPPERS and isinstance(inner, dict) else fields
    if "lc" in fields and isinstance(fields.get("kwargs"), dict):
        class_name = as_text((as_list(fields.get("id")) or [""])[-1])
        return {"type": class_name.removesuffix("Chunk").removesuffix("Message").lower(), **fields["kwargs"]}
    if "data" in fields and "type" in fields and "content" in as_dict(fields["data"]):
        return {"type": fields["type"], **fields["data"]}
    return fields


def kind_of(block: Any) -> str:
    return kind if isinstance(block, dict) and isinstance(kind := block.get("type"), str) else ""


def text_of(content: Any) -> str:
    """Any content as text. An image becomes a short digest, so that two different ones still differ."""
    if content is None or isinstance(content, str):
        return content or ""
    if _is_blocks(content):
        return "\n".join(filter(None, map(_block_text, content))) if content else "[]"
    return json.dumps(content, ensure_ascii=False)


def add_content(message: Message, content: Any) -> None:
    """Add a message's content: a string, a block, a list of those, or any other JSON, which is its text."""
    if content is None or isinstance(content, str):
        if content:
            message.parts.append(content)
        return
    given = content if isinstance(content, list) else [content]
    blocks = [block if isinstance(block, str) else unwrapped(block) or {"value": block} for block in given]
    # A lone object without a type is a structured reply, even if it has a key such as `text`.
    if not ((given is content and _has_known_block(blocks)) or _is_blocks(given)):
        message.parts.append(text_of(content))
        if any(
            "tool_use_id" in keys or keys >= {"id", "name", "input"} for keys in map(set, map(as_dict, given))
        ):
            message.unread.append("a block without a type")
        return
    for block in blocks:
        if isinstance(block, str):
            add_content(message, block)
        elif not add_block(message, block):
            message.parts.append(block if "type" in block else {"type": "", **block})
            if not is_attachment(kind_of(block)):
                message.unread.append(f"the block {kind_of(block)[:40]!r}")


def add_block(message: Message, block: Block) -> bool:
    """Add a block if its kind is known, and say whether it was."""
    if read := _reader_of(block):
        read(message, block)
    return read is not None


def is_attachment(kind: str) -> bool:
    return _is_medium(kind) or kind in _ATTACHMENTS


def is_call_item(item: Any) -> bool:
    """Whether this is a call that the Responses API lists beside the messages."""
    return "role" not in as_dict(item) and (kind_of(item).endswith("_call") or kind_of(item) == "program")


def is_result(block: Any) -> bool:
    fields = unwrapped(block)
    return _reader_of(fields) is add_result or any(fields.get(key) for key in _RESULT_KEYS)


def add_request(message: Message, call: Block) -> None:
    function = as_dict(call.get("function") or call.get("custom")) or call
    if name := as_text(first(function, "name", "toolName", "function")):
        call_id = _id(first(call, "call_id", "toolCallId", "toolUseId", "id"))
        message.requests.append(Request(name, _arguments(function, "arguments", "input", "args"), call_id))
    else:
        message.faults.append("a tool call in {message} has no name")


def add_result(message: Message, block: Block) -> None:
    content = first(block, *_CONTENT_KEYS)
    exit_code, ok = _exit_of(block, content)
    if (
        first(block, "is_error", "isError") in (True, "true", "True")
        or block.get("status") in ("error", "failed")
        or kind_of(content).endswith("_error")
    ):
        ok = False
    call_id = _id(first(block, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId"))
    name = as_text(first(block, "name", "toolName"))
    if kind_of(block) == "tool_search_output":
        name = "tool_search"
    # The `id` of a whole message is its own, and not that of the call.
    elif not call_id and "role" not in block and block.get("type") != "tool":
        call_id = _id(block.get("id"))
    if "toolUseId" in block and isinstance(content, list):
        content = "\n".join(text_of(first(as_dict(part), "text", "json") or part) for part in content)
    elif kind_of(content) == "computer_screenshot" and not first(content, "image_url", "file_id"):
        # The API returns the picture only on request.
        content = None
    elif isinstance(content, list) and {"type": "text"} in content:
        content = None
        message.unread.append("a tool result without its content")
    elif content is None and (ok is False or _may_be_empty(block)):
        content = ""
    elif content is None:
        message.unread.append("a tool result without its content")
    message.results.append(Result(content, call_id, name, ok, exit_code))


def _may_be_empty(result: Block) -> bool:
    """Whether a result without content means that the tool returned nothing."""
    if kind_of(result) == "tool_result":
        return result.keys() <= {"type", "tool_use_id", "is_error", "cache_control", "content"}
    return kind_of(result) == "apply_patch_call_output" or any(key in result for key in _CONTENT_KEYS)


def _exit_of(result: Block, content: Any) -> tuple[int | None, bool | None]:
    """The exit code of a vendor's own shell, and the verdict where the code alone does not give it."""
    if kind_of(result) == "shell_call_output":
        verdicts = [_command_exit(as_dict(command)) for command in as_list(content)]
        return next(
            (each for each in verdicts if each[1] is False), verdicts[-1] if verdicts else (None, None)
        )
    if kind_of(result) == "local_shell_call_output":
        output = as_dict(decoded(content))
        code = as_dict(output.get("metadata")).get("exit_code", output.get("exit_code"))
    else:
        code = as_dict(content).get("return_code")
    return (code, None) if type(code) is int else (None, None if code in (None, 0, "0") else False)


def _command_exit(command: Block) -> tuple[int | None, bool | None]:
    outcome = as_dict(command.get("outcome"))
    if type(code := outcome.get("exit_code")) is not int:
        return None, False if kind_of(outcome) == "timeout" else None
    return code, command_succeeded(code, command.get("stdout") or command.get("stderr") or "")


def _add_text(message: Message, block: Block) -> None:
    add_content(message, text_of(first(block, "text", "refusal", "content")))


def _skip(message: Message, block: Block) -> None:
    """For what is no part of what the model said, such as its thoughts."""


def _add_medium(message: Message, block: Block) -> None:
    message.parts.append({**block, "type": "input_file"})


def _add_gemini_call(message: Message, call: Block) -> None:
    # Gemini leaves `args` out where there are none.
    is_bare = call.keys() <= {"name", "id", "args"} and call.get("args") is None
    add_request(message, {**call, "args": {}} if is_bare else call)


def _add_executed_code(message: Message, block: Block) -> None:
    message.requests.append(Request("code_execution", block.get("code")))


def _add_code_result(message: Message, block: Block) -> None:
    ok = as_text(block["outcome"]).upper().endswith("OUTCOME_OK") if block.get("outcome") else None
    message.results.append(Result(block.get("output") or "", name="code_execution", ok=ok))


def _add_built_in_call(message: Message, item: Block) -> None:
    """An item of the Responses API, such as `web_search_call`. Its kind names the tool."""
    kind = kind_of(item)
    # The output of a search that the server ran names no call, so the two pair by order.
    call_id = _id(item.get("call_id") or (kind != "tool_search_call" and item.get("id")) or "")
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    message.requests.append(Request(name, _item_arguments(item), call_id, writes=kind == "apply_patch_call"))
    # A call with a call_id has its output in an item of its own. The others hold theirs.
    if "call_id" not in item and kind != "tool_search_call":
        output = first(item, "error", "output", "outputs", "results", "result")
        if item.get("status") == "failed" or item.get("error"):
            message.results.append(Result(text_of(output) or "failed", call_id, ok=False))
        elif item.get("status") in (None, "completed") or output is not None:
            message.results.append(Result(output, call_id))


def _item_arguments(item: Block) -> Any:
    kind = kind_of(item)
    if kind == "clock_call":
        return {}
    if kind.startswith("video_"):
        return {key: value for key, value in item.items() if key not in _ITEM_FIELDS and value is not None}
    if kind == "image_generation_call":
        return item.get("revised_prompt")
    if item.get("actions"):
        return {"actions": item["actions"]}
    return _arguments(item, "arguments", "input", "action", "operation", "code", "queries")


_Reader = Callable[[Message, Block], None]


def _under(key: str, read: _Reader) -> _Reader:
    return lambda message, block: read(message, as_dict(block[key]))


def _ending(why: CutShort, read: _Reader = _skip) -> _Reader:
    """For a block which shows that its reply was cut short."""

    def add(message: Message, block: Block) -> None:
        read(message, block)
        message.cut_short = why

    return add


_BY_KIND: dict[str, _Reader] = {
    **dict.fromkeys(_TEXTS, _add_text),
    **dict.fromkeys(_THOUGHTS + _BOOKKEEPING, _skip),
    "refusal": _ending("refused", _add_text),
    "mcp_approval_request": _ending("paused"),
    "incomplete_text": _ending("length", _add_text),
    **{f"incomplete_{kind}tool_use": _ending("length") for kind in ("", "server_", "mcp_")},
    "program": _add_built_in_call,
    **dict.fromkeys(("program_output", "tool_search_output"), add_result),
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
    **{key: _under(key, _add_gemini_call) for key in ("functionCall", "function_call")},
    "toolUse": _under("toolUse", add_request),
    **{key: _under(key, _add_executed_code) for key in ("executableCode", "executable_code")},
    **{key: _under(key, _add_code_result) for key in ("codeExecutionResult", "code_execution_result")},
    **{key: _under(key, add_result) for key in _RESULT_KEYS},
    "toolName": add_request,
    "reasoningContent": _skip,
    "text": _add_text,
    "citationsContent": lambda message, block: add_content(
        message, as_dict(block["citationsContent"]).get("content")
    ),
    "guardContent": lambda message, block: add_content(message, [as_dict(block["guardContent"]).get("text")]),
    **dict.fromkeys(_MEDIA_KEYS, _add_medium),
    **dict.fromkeys(("cachePoint", "thoughtSignature", "thought_signature"), _skip),
}


def _reader_of(block: Block) -> _Reader | None:
    if kind := kind_of(block):
        return _BY_KIND.get(kind) or next((r for end, r in _BY_ENDING.items() if kind.endswith(end)), None)
    if block.get("thought") is True:
        return _skip
    read = next((read for key, read in _BY_KEY.items() if block.get(key) is not None), None)
    # A structured reply may have a field such as `image` too, but seldom with an object in it.
    is_data = read is _add_medium and not any(isinstance(block.get(key), dict) for key in _MEDIA_KEYS)
    return None if is_data else read


def _has_known_block(blocks: list[Block | str]) -> bool:
    for block in blocks:  # noqa: SIM110 - asked of every message, and a generator takes thrice as long
        if not isinstance(block, str) and _reader_of(block):
            return True
    return False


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
