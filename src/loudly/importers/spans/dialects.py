"""Content that a span holds in its events, or in a framework's own words, moved to where it is read."""

from typing import Any

from msgspec.structs import replace

from loudly.importers.json_values import as_dict, as_list, decoded, first
from loudly.importers.messages import read_reply
from loudly.importers.spans.attributes import INPUT_MESSAGES, OUTPUT_MESSAGES, Kind
from loudly.importers.spans.span import Span

# The attributes of these events are those that the span itself could have had.
_DETAILS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
# Until version 1.37 of the GenAI conventions, each message was an event.
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
_OWN_WORDS = frozenset(("events", "gen_ai.output", "ai.response.text", "ai.response.toolCalls"))


def with_standard_attributes(span: Span, kind: Kind) -> Span:
    """The span itself, if it has nothing to move. What its own attributes say is never replaced."""
    if not span.events and span.attributes.keys().isdisjoint(_OWN_WORDS):
        return span
    found = _from_events(span)
    if kind == "tool":
        found = _of_tool(found)
    elif kind == "model" and (reply := _any_agent_reply(span) or _vercel_reply(span)):
        found[OUTPUT_MESSAGES] = [reply]
    own = {key: value for key, value in span.attributes.items() if value is not None}
    return replace(span, attributes=found | own) if found else span


def _from_events(span: Span) -> dict[str, Any]:
    events = [(event.name, event.attributes) for event in span.events]
    # Logfire lists them in an attribute.
    listed = map(as_dict, as_list(decoded(span.attributes.get("events"))))
    events += [(str(entry.get("event.name")), entry) for entry in listed]
    found: dict[str, Any] = {}
    given, chosen = [], []
    for name, attributes in events:
        if name in _DETAILS:
            found |= attributes
        elif name in _ROLES:
            given.append(_message(_body(attributes), _ROLES[name]))
        elif name == _CHOICE:
            body = _body(attributes)
            said = decoded(body.get("message"))
            is_message = isinstance(said, dict) and said.keys() <= {"role", "content", "tool_calls"}
            said = said if is_message else {"content": body.get("message")}
            chosen.append(_message(body | said, "assistant"))
    if given:
        found.setdefault(INPUT_MESSAGES, given)
    # Further choices are alternatives to the first.
    if chosen and (chosen[0]["content"] is not None or chosen[0].get("tool_calls")):
        found.setdefault(OUTPUT_MESSAGES, chosen[:1])
    if chosen and (reason := chosen[0].get("finish_reason")):
        found.setdefault("gen_ai.response.finish_reasons", [reason])
    return found


def _body(attributes: dict[str, Any]) -> dict[str, Any]:
    """A span's event has no body, so Microsoft's libraries put it in an attribute."""
    return as_dict(decoded(attributes.get("gen_ai.event.content"))) or attributes


def _message(body: dict[str, Any], role: str) -> dict[str, Any]:
    content = decoded(body.get("content"))
    # Strands writes a message's blocks as JSON text.
    is_blocks = isinstance(content, list) and all(isinstance(block, dict) for block in content)
    message: dict[str, Any] = {key: body[key] for key in ("tool_calls", "finish_reason") if key in body}
    if role == "tool":
        message["tool_call_id"] = first(body, "id", "tool_call_id")
    return message | {"role": role, "content": content if is_blocks else body.get("content")}


def _of_tool(found: dict[str, Any]) -> dict[str, Any]:
    """The events of a tool's span tell its arguments and its result as messages."""
    for entry in map(as_dict, as_list(decoded(found.pop(INPUT_MESSAGES, None)))):
        requests = read_reply(entry.get("parts")).requests
        found["gen_ai.tool.call.arguments"] = requests[0].arguments if requests else entry.get("content")
    for entry in map(as_dict, as_list(decoded(found.pop(OUTPUT_MESSAGES, None)))):
        reply = read_reply(first(entry, "parts", "content"))
        content = reply.results[0].content if reply.results else first(entry, "parts", "content")
        # Blocks of text stand for their text, whose wording may tell of a failure.
        found["gen_ai.tool.call.result"] = read_reply(content).text or content
    return found


def _any_agent_reply(span: Span) -> dict[str, Any] | None:
    if (output := span.attributes.get("gen_ai.output")) is None:
        return None
    calls = [call for call in map(as_dict, as_list(decoded(output))) if "tool.name" in call]
    asked = [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in calls]
    return {"tool_calls": asked} if asked else {"content": output}


def _vercel_reply(span: Span) -> dict[str, Any] | None:
    said, asked = span.attributes.get("ai.response.text"), span.attributes.get("ai.response.toolCalls")
    return {"content": said, "tool_calls": asked} if said or asked else None
