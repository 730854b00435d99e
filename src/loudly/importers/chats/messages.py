"""Messages, responses and tool definitions of OpenAI's and Anthropic's APIs, as turns and specs.

One reader takes both, since gateways mix them and plain messages look the same in each.
"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from loudly.importers.chats.conversation import Request, Result, Turn
from loudly.importers.json_values import as_dict, as_list, as_text, count, seconds
from loudly.trace.events import ToolSpec

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_PARTS = ("content", "tool_calls", "function_call", "refusal")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_TEXTS = ("text", "input_text", "output_text", "refusal")
# Of an item of the Responses API: the fields that may hold a call's arguments, and its result.
_ARGUMENTS = ("arguments", "input", "action", "operation", "code", "queries")
_OUTPUTS = ("error", "output", "outputs", "results", "result")
_ANTHROPIC_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class BadChat(ValueError):
    """What is wrong with one conversation."""


def decoded(value: Any) -> Any:
    """What a string of JSON holds. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def is_message(value: Any) -> bool:
    message = as_dict(value)
    if message.get("role") in _ROLES:
        return any(key in message for key in _PARTS)
    return as_text(message.get("type")).endswith(("_call", "_call_output")) and "call_id" in message


def text_of(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(p, str) or "type" in as_dict(p) for p in content):
        return "\n".join(filter(None, map(_part_text, content))) if content else "[]"
    return json.dumps(content, ensure_ascii=False)


def read_turns(messages: Iterable[Any]) -> list[Turn]:
    turns: list[Turn] = []
    # The Responses API spreads one reply over several items.
    in_reply = False
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict):
            raise BadChat(f"message {number} is not a JSON object")
        kind = as_text(message.get("type"))
        if "role" in message:
            new = _message(message, number)
        elif "output" in message and message.get("object") == "response":
            new = read_response(message)
        elif kind:
            new = _item(message, kind, number)
        else:
            raise BadChat(f"message {number} has no role")
        is_item = "role" not in message and kind.endswith("_call")
        for turn in new:
            if turn.role == "assistant" and turns and turns[-1].role == "assistant" and (is_item or in_reply):
                _join(turns[-1], turn)
            else:
                turns.append(turn)
            in_reply = is_item
    return turns


def read_response(response: dict[str, Any]) -> list[Turn]:
    """The one reply in a response's body, or nothing."""
    if choices := as_list(response.get("choices")):
        messages = [{**as_dict(as_dict(choices[0]).get("message")), "role": "assistant"}]
    elif isinstance(response.get("output"), list):
        messages = response["output"]
    elif response.get("role") == "assistant":
        messages = [response]
    elif response.get("error"):
        messages = []
    else:
        return []
    reply = Turn("assistant")
    for turn in read_turns(messages):
        _join(reply, turn)
    if error := response.get("error"):
        reply.error = as_text(as_dict(error).get("message")) or text_of(error)
    _add_figures(reply, response)
    return [reply]


def read_tools(definitions: Any) -> list[ToolSpec]:
    specs = []
    for definition in map(as_dict, as_list(decoded(definitions))):
        tool = as_dict(definition.get("function") or definition.get("custom")) or definition
        if name := as_text(tool.get("name")) or as_text(tool.get("type")):
            schema = as_dict(tool.get("parameters") or tool.get("input_schema"))
            required = as_list(schema.get("required"))
            inputs = {
                key: {"type": "any", **as_dict(given), **({} if key in required else {"nullable": True})}
                for key, given in as_dict(schema.get("properties")).items()
            }
            specs.append(ToolSpec(name=name, description=as_text(tool.get("description")), inputs=inputs))
    return specs


def _message(message: dict[str, Any], number: int) -> list[Turn]:
    role, content = message["role"], message.get("content")
    if role not in _ROLES:
        return [Turn("system", remarks=[f"messages with the role {str(role)[:40]!r} were left out"])]
    blocks: list[Any] = [content] if "type" in as_dict(content) else as_list(content)
    results = [_block_result(block) for block in blocks if _kind(block).endswith("tool_result")]
    if role in ("tool", "function"):
        ok = False if message.get("is_error") is True or message.get("status") == "error" else None
        result = Result(text_of(content), _id(message.get("tool_call_id")), as_text(message.get("name")), ok)
        return [Turn("tool", results=results or [result])]
    said = [block for block in blocks if not _kind(block).endswith(("tool_use", "tool_result"))]
    text = text_of(said or None) if blocks or content == [] else text_of(content)
    if role == "user":
        # Text beside results is a reminder from the harness as often as a person's turn; both are news.
        turns = [Turn("tool", results=results)] if results else []
        return [*turns, Turn("user", text)] if text or not results else turns
    if role != "assistant":
        return [Turn("system", text)]
    calls = decoded(message.get("tool_calls")) or []
    if not isinstance(calls, list):
        raise BadChat(f"the tool_calls of message {number} are not a list")
    calls = calls or [block for block in blocks if _kind(block).endswith("tool_use")]
    if not calls and message.get("function_call"):
        calls = [message["function_call"]]
    requests = [_request(as_dict(call), number) for call in calls]
    turn = Turn("assistant", text or as_text(message.get("refusal")), requests, results)
    _add_figures(turn, message)
    return [turn]


def _request(call: dict[str, Any], number: int) -> Request:
    function = as_dict(call.get("function") or call.get("custom")) or call
    if not as_text(function.get("name")):
        raise BadChat(f"a tool call in message {number} has no name")
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), None)
    return Request(function["name"], decoded(arguments), _id(call.get("id")))


def _block_result(block: dict[str, Any]) -> Result:
    content = block.get("content")
    failed = block.get("is_error") is True or _kind(content).endswith("_error")
    failed = failed or as_dict(content).get("return_code") not in (None, 0)
    return Result(text_of(content), _id(block.get("tool_use_id")), ok=False if failed else None)


def _item(item: dict[str, Any], kind: str, number: int) -> list[Turn]:
    call_id = _id(item.get("call_id") or item.get("id"))
    if kind.endswith("_call_output"):
        return [Turn("tool", results=[Result(text_of(item.get("output")), call_id)])]
    if not kind.endswith("_call"):
        return []
    name = as_text(item.get("name"))
    if not name and kind == "function_call":
        raise BadChat(f"a tool call in message {number} has no name")
    arguments = next((item[key] for key in _ARGUMENTS if key in item), None)
    turn = Turn("assistant", requests=[Request(name or kind[: -len("_call")], decoded(arguments), call_id)])
    # Only a call that the client must answer has a call_id. The server has run the others.
    if "call_id" not in item and kind != "function_call":
        output = next((text_of(item[key]) for key in _OUTPUTS if item.get(key) is not None), None)
        failed = item.get("status") == "failed" or bool(item.get("error"))
        turn.results = [Result(output or "failed", call_id, ok=False) if failed else Result(output, call_id)]
    return [turn]


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    kind = _kind(part)
    if kind in _TEXTS:
        return text_of(part.get("text", part.get("refusal")))
    if kind in _THOUGHTS:
        return ""
    # Ciphertext differs each time, and would hide that a search found the same pages again.
    whole = json.dumps({k: v for k, v in part.items() if k != "encrypted_content"}, ensure_ascii=False)
    if any(medium in kind for medium in ("image", "audio", "document", "input_file")):
        digest = hashlib.blake2b(whole.encode(errors="replace"), digest_size=6).hexdigest()
        return f"[{kind} {digest}]"
    return whole


def _join(reply: Turn, more: Turn) -> None:
    reply.text = "\n".join(filter(None, (reply.text, more.text)))
    reply.requests += more.requests
    reply.results += more.results


def _add_figures(turn: Turn, response: dict[str, Any]) -> None:
    usage = as_dict(response.get("usage"))

    def tokens(*keys: str) -> int:
        return count(*map(usage.get, keys)) or 0

    written, read = tokens("completion_tokens", "output_tokens"), tokens("prompt_tokens")
    # Anthropic counts cached tokens apart from the input. OpenAI counts them in it.
    read = read or sum(map(tokens, _ANTHROPIC_INPUT))
    turn.tokens, turn.output_tokens = tokens("total_tokens") or read + written or None, written or None
    turn.model = as_text(response.get("model")) or None
    turn.time = seconds(response.get("created", response.get("created_at")))


def _kind(block: Any) -> str:
    return as_text(as_dict(block).get("type"))


def _id(value: Any) -> str:
    return str(value) if isinstance(value, str | int) else ""
