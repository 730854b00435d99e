"""Finds text, tool requests and tools in the inputs and outputs that frameworks hand to tracing services.

Nothing here trusts a type: what is not of a known shape comes out empty.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first, literal
from loudly.trace.events import ToolSpec

_REQUEST_TYPES = ("tool_use", "tool_call", "tool-call", "function_call")
_UNSPOKEN_TYPES = ("reasoning", "thinking", "tool_result", "tool-result", "tool_call_response")
_TASK_KEYS = ("task", "input", "prompt", "question", "query", "message", "new_message", "args")


@dataclass
class Reply:
    text: str = ""
    requests: list[dict[str, Any]] = field(default_factory=list)


def tool_arguments(value: Any) -> Any:
    """LangChain logs a tool's arguments as Python prints them, at times under "input"."""
    if isinstance(value, dict) and list(value) == ["input"] and as_text(value["input"]).startswith("{"):
        inner = tool_arguments(decoded(value["input"]))
        return inner if isinstance(inner, dict) else value
    if isinstance(value, str) and value.startswith("{'"):
        return literal(value)
    if isinstance(value, dict) and isinstance(value.get("args"), list) and "kwargs" in value:
        return {str(at): given for at, given in enumerate(value["args"])} | as_dict(value["kwargs"])
    return value


def unwrapped(message: Any) -> dict[str, Any]:
    """A message without the envelope in which LangChain serialises it."""
    fields = as_dict(message)
    if "lc" in fields and isinstance(fields.get("kwargs"), dict):
        class_name = as_text((as_list(fields.get("id")) or [""])[-1])
        return {"type": class_name.removesuffix("Chunk").removesuffix("Message").lower(), **fields["kwargs"]}
    if "type" in fields and "content" in as_dict(fields.get("data")):
        return {"type": fields["type"], **fields["data"]}
    return fields


def reply(output: Any) -> Reply:
    """What a model said and asked for. A reply that is itself JSON, of no known shape, stays that text."""
    found = Reply()
    if not _gather(output, found) and output not in (None, {}, []):
        found.text = json.dumps(output, ensure_ascii=False)
    return found


def _gather(value: Any, found: Reply) -> bool:
    """Adds to `found`, and says whether the shape was known."""
    if isinstance(value, str):
        found.text += ("\n" if found.text and value else "") + value
        return True
    if isinstance(value, list):
        return sum(_gather(part, found) for part in value) > 0
    part = unwrapped(value)
    if not part:
        return False
    if part.get("type") in _UNSPOKEN_TYPES or part.get("thought") is True:
        return True
    if part.get("type") in _REQUEST_TYPES or "toolName" in part:
        _request(part, found)
        return True
    for key in ("choices", "candidates", "generations"):
        if alternatives := as_list(part.get(key)):
            best = alternatives[0]
            return _gather(best[:1] if isinstance(best, list) else best, found)
    if messages := as_list(part.get("messages")):
        return _gather(messages[-1], found)
    body = first(part, "message", "content", "parts", "output", "text", "completion")
    before = len(found.requests)
    known = _gather(body, found) or "role" in part
    extra = as_dict(part.get("additional_kwargs"))
    listed = decoded(first(part, "tool_calls", "toolCalls")) or extra.get("tool_calls")
    lone = first(part, "function_call", "functionCall", "toolUse") or extra.get("function_call")
    if calls := as_list(listed) or ([lone] if lone else []):
        # LangChain lists the calls that the content's blocks already hold.
        del found.requests[before:]
        for call in calls:
            _request(as_dict(call), found)
    return known or bool(calls)


def _request(call: dict[str, Any], found: Reply) -> None:
    function = as_dict(call.get("function")) or call
    if name := as_text(first(function, "name", "toolName")):
        call_id = as_text(first(call, "call_id", "toolCallId", "toolUseId", "id"))
        arguments = decoded(first(function, "arguments", "args", "input"))
        found.requests.append({"id": call_id or None, "name": name, "arguments": arguments})


def _messages(given: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The role and fields of each message in a model's or an agent's input."""
    if isinstance(given, dict):
        given = first(given, "messages", "contents", "input")
    for entry in as_list(given):
        if isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], str):
            yield entry[0], {"content": entry[1]}
        elif isinstance(entry, list):
            yield from _messages(entry)
        else:
            message = unwrapped(entry)
            yield first(message, "role", "type"), message


def user_text(given: Any) -> str:
    """The user's last turn, since the earlier ones belong to earlier traces."""
    turns = (message for role, message in reversed(list(_messages(given))) if role in ("user", "human"))
    return next(filter(None, (reply(turn).text for turn in turns)), "")


def task_text(given: Any) -> str:
    if isinstance(given, str):
        return given
    return user_text(given) or reply(first(as_dict(given), *_TASK_KEYS)).text


def system_prompt(given: Any) -> str:
    said = [reply(message).text for role, message in _messages(given) if role in ("system", "developer")]
    return "\n".join(said) or reply(first(as_dict(given), "system", "instructions")).text


def results_by_id(given: Any) -> dict[str, Any]:
    """The tool results that a model was shown."""
    results = {}
    for _, message in _messages(given):
        for part in (message, *map(as_dict, as_list(message.get("content")))):
            call_id = as_text(first(part, "tool_call_id", "tool_use_id", "call_id", "toolCallId"))
            if call_id and part.get("type") not in _REQUEST_TYPES:
                results[call_id] = first(part, "content", "output", "result")
    return results


def offered_tools(given: Any) -> list[ToolSpec]:
    """From a model's input. Langfuse's LangChain handler lists the tools among the messages."""
    among = [message.get("content") for role, message in _messages(given) if role == "tool"]
    listed = as_list(as_dict(given).get("tools"))
    return tool_specs(listed or [tool for tool in among if "function" in as_dict(tool)])


def tool_specs(definitions: Any) -> list[ToolSpec]:
    specs = []
    for definition in map(as_dict, map(decoded, as_list(definitions))):
        function = as_dict(definition.get("function")) or definition
        schema = as_dict(decoded(first(function, "parameters", "input_schema", "inputSchema")))
        inputs = {name: as_dict(about) for name, about in as_dict(schema.get("properties")).items()}
        if name := as_text(function.get("name")):
            specs.append(ToolSpec(name=name, description=as_text(function.get("description")), inputs=inputs))
    return specs
