"""What a span says, in OpenInference's or OTel GenAI's words. Nothing is decoded until it is asked for."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from loudly.importers.json_values import literal
from loudly.importers.spans.model import Span
from loudly.trace.events import ToolSpec

Kind = Literal["agent", "step", "model", "tool", "other"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
}
_KIND_KEYS = ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_STEP = re.compile(r"Step \d+")
# What OpenInference writes when it is told to hide content. As a value it would make all calls look alike.
_HIDDEN = "__REDACTED__"
_INPUT = ("input.value", "gen_ai.tool.call.arguments", "traceloop.entity.input")
_OUTPUT = ("output.value", "gen_ai.tool.call.result", "traceloop.entity.output")
_USAGE = (
    ("llm.token_count.prompt", "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    ("llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.total", "gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
)
_MESSAGE_KEYS = {
    "input": (("llm.input_messages.", ".message."), ("gen_ai.prompt.", ".")),
    "output": (("llm.output_messages.", ".message."), ("gen_ai.completion.", ".")),
}


class Message(msgspec.Struct, gc=False):
    role: str
    parts: list[str]
    requests: list[dict[str, Any]]

    @property
    def text(self) -> str:
        return "\n".join(self.parts)


class Failure(NamedTuple):
    message: str
    type: str | None


def kind_of(span: Span) -> Kind:
    word = text(span, *_KIND_KEYS).lower()
    if word == "chain" and _STEP.fullmatch(span.name):
        return "step"
    return _KINDS.get(word, "other")


def first(span: Span, *keys: str) -> Any:
    for key in keys:
        if (value := span.attributes.get(key)) is not None and value != _HIDDEN:
            return value
    return None


def text(span: Span, *keys: str) -> str:
    # Not through `first`: this is asked a dozen times of each span.
    for key in keys:
        if (value := span.attributes.get(key)) is not None and value != _HIDDEN:
            return value if isinstance(value, str) else ""
    return ""


def json_container(value: Any) -> Any:
    """The object or list that a string spells as JSON, or else the value itself."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        # The second is slower, but takes the NaN that Python writes.
        for loads in (msgspec.json.decode, json.loads):
            try:
                return loads(value)
            except (ValueError, RecursionError, msgspec.DecodeError):
                pass
    return value


def mapping(value: Any) -> dict[str, Any]:
    value = json_container(value)
    return value if isinstance(value, dict) else {}


def input_of(span: Span) -> Any:
    value = json_container(first(span, *_INPUT, "gcp.vertex.agent.tool_call_args"))
    return literal(value) if isinstance(value, str) and value.startswith("{'") else value


def output_of(span: Span) -> Any:
    value = first(span, *_OUTPUT)
    if value is None:
        return json_container(first(span, "gcp.vertex.agent.tool_response"))
    if span.attributes.get("output.mime_type") != "application/json":
        return value
    return json_container(value)


def usage(span: Span) -> tuple[int | None, int | None]:
    """All tokens, and those of the output."""
    given, made, total = _USAGE
    output = _count(first(span, *made))
    return _count(first(span, *total)) or _count(first(span, *given)) + output or None, output or None


def model_name(span: Span) -> str | None:
    return text(span, "llm.model_name", "gen_ai.response.model", "gen_ai.request.model") or None


def tool_name(span: Span) -> str:
    return text(span, "tool.name", "gen_ai.tool.name") or span.name.removeprefix("execute_tool ")


def failure(span: Span) -> Failure | None:
    for event in reversed(span.events):
        # smolagents' instrumentor gives a step whose tool call failed the status OK, and this event.
        recovered = event.name == "agent.step_recovery"
        if recovered or (event.name == "exception" and span.status == "error"):
            prefix = "" if recovered else "exception."
            raised = str(event.attributes.get(f"{prefix}type") or "").rpartition(".")[2]
            message = event.attributes.get(f"{prefix}message") or span.status_message or raised
            return Failure(str(message or "failed"), raised or None)
    if span.status != "error":
        return None
    raised, _, message = span.status_message.partition(": ")
    if message and raised.isidentifier() and raised.endswith(("Error", "Exception")):
        return Failure(message, raised)
    return Failure(span.status_message or "failed", text(span, "error.type") or None)


def messages(span: Span, side: Literal["input", "output"]) -> Iterator[Message]:
    """In order, and lazily, since each model span holds the whole history."""
    for before, after in _MESSAGE_KEYS[side]:
        index = 0
        while message := _flat_message(span, f"{before}{index}{after}"):
            yield message
            index += 1
        if index:
            return
    for entry in _objects(first(span, f"gen_ai.{side}.messages")):
        parts = _objects(entry.get("parts"))
        words = [part.get("content") for part in parts if part.get("type") == "text"]
        yield Message(
            str(entry.get("role")),
            [word for word in words or [entry.get("content")] if isinstance(word, str)],
            [part for part in parts if part.get("type") == "tool_call" and isinstance(part.get("name"), str)],
        )


def reply_of(span: Span) -> Message | None:
    found = list(messages(span, "output"))
    if not found:
        output = first(span, "output.value")
        content = fields.get("content") if (fields := mapping(output)) else output
        return Message("assistant", [content], []) if isinstance(content, str) else None
    if len(found) == 1 and not found[0].requests:
        return Message("assistant", found[0].parts, [])
    requests = [
        {"id": str(request.get("id") or "") or None, "name": request["name"], "arguments": arguments}
        for message in found
        for request in message.requests
        for arguments in [request.get("arguments")]
    ]
    return Message("assistant", [part for message in found for part in message.parts], requests)


def offered_tools(span: Span) -> list[ToolSpec]:
    schemas = _objects(first(span, "gen_ai.tool.definitions"))
    while schema := first(span, f"llm.tools.{len(schemas)}.tool.json_schema"):
        schemas.append(mapping(schema))
    while first(span, (key := f"llm.request.functions.{len(schemas)}.") + "name"):
        schemas.append({field: first(span, key + field) for field in ("name", "description", "parameters")})
    tools = []
    for schema in schemas:
        schema = mapping(schema.get("function")) or schema
        inputs = mapping(mapping(schema.get("parameters") or schema.get("input_schema")).get("properties"))
        if isinstance(name := schema.get("name"), str) and name != "final_answer":
            known = {key: mapping(value) for key, value in inputs.items()}
            tools.append(ToolSpec(name=name, description=str(schema.get("description") or ""), inputs=known))
    return tools


def _flat_message(span: Span, prefix: str) -> Message | None:
    parts = [content] if (content := text(span, prefix + "content")) else []
    index = 0
    while first(span, (key := f"{prefix}contents.{index}.message_content.") + "type", key + "text"):
        if part := text(span, key + "text"):
            parts.append(part)
        index += 1
    requests: list[dict[str, Any]] = []
    while name := text(
        span, (key := f"{prefix}tool_calls.{len(requests)}.") + "name", key + "tool_call.function.name"
    ):
        arguments = first(span, key + "arguments", key + "tool_call.function.arguments")
        call_id = text(span, key + "id", key + "tool_call.id")
        requests.append({"id": call_id, "name": name, "arguments": arguments})
    role = text(span, prefix + "role")
    return Message(role, parts, requests) if role or parts or requests else None


def _objects(value: Any) -> list[dict[str, Any]]:
    value = json_container(value)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _count(value: Any) -> int:
    if value is None:
        return 0
    try:
        count = int(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 < count < 2**53 else 0
