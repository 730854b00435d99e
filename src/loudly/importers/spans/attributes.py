"""What a span says, in OpenInference's or OTel GenAI's words. Nothing is decoded until it is asked for."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple

from loudly.importers import messages
from loudly.importers.json_values import as_dict, as_list, decoded, literal
from loudly.importers.messages import Message, Result
from loudly.importers.spans.span import Span
from loudly.trace.events import ToolSpec
from loudly.trace.roles import role_of
from loudly.trace.usage import Usage, read_usage

Kind = Literal["agent", "step", "model", "tool", "other"]

KIND = "openinference.span.kind"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
# Set on a tool's span by an importer that knows that the calls within it are an agent's.
RUNS_AGENT = "loudly.runs_agent"

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
}
_KIND_KEYS = (KIND, "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
_STEP = re.compile(r"Step \d+")
# What OpenInference writes when it is told to hide content. As a value it would make all calls look alike.
_HIDDEN = "__REDACTED__"
_INPUT = ("input.value", "gen_ai.tool.call.arguments", "traceloop.entity.input")
_OUTPUT = ("output.value", "gen_ai.tool.call.result", "traceloop.entity.output")
_MESSAGE_KEYS = ("role", "content", "contents", "parts", "tool_calls")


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


def mapping(value: Any) -> dict[str, Any]:
    return as_dict(decoded(value))


def input_of(span: Span) -> Any:
    value = decoded(first(span, *_INPUT, "gcp.vertex.agent.tool_call_args"))
    return literal(value) if isinstance(value, str) and value.startswith("{'") else value


def output_of(span: Span) -> Any:
    value = first(span, *_OUTPUT)
    if value is None:
        return decoded(first(span, "gcp.vertex.agent.tool_response"))
    if span.attributes.get("output.mime_type") != "application/json":
        return value
    return decoded(value)


def arguments_of(span: Span) -> Any:
    """A tool's. None where the span does not show them."""
    given = input_of(span)
    if not (isinstance(given, dict) and isinstance(given.get("args"), list) and "kwargs" in given):
        return messages.tool_arguments(given)
    listed, named, names = given["args"], mapping(given["kwargs"]), parameter_names(span)
    # A lone dict of the tool's own arguments stands for those arguments.
    if len(listed) == 1 and not named and isinstance(listed[0], dict) and listed[0].keys() <= set(names):
        return listed[0]
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(listed)} | named


def parameter_names(span: Span) -> list[str]:
    return list(mapping(first(span, "tool.parameters")))


def result_of(span: Span) -> Result:
    """A tool's. LangChain wraps a result with the call's id, which would make equal results differ."""
    output = output_of(span)
    if not isinstance(output, str) or '"tool_call_id"' in output:
        message = messages.unwrapped(decoded(output))
        if "tool_call_id" in message and "content" in message:
            return Result(message["content"], ok=False if message.get("status") == "error" else None)
    return Result(output)


def usage(span: Span) -> Usage:
    # Only the conventions' names count: an application's own `input` or `total` may be anything.
    return read_usage({key: value for key, value in span.attributes.items() if "token" in key and "." in key})


def usage_attributes(used: Usage) -> dict[str, int]:
    """The reverse of `usage`, in both conventions."""
    counts = {
        "llm.token_count.total": used.tokens,
        "llm.token_count.prompt": used.input,
        "llm.token_count.completion": used.output,
        "llm.token_count.prompt_details.cache_read": used.cached,
        "llm.token_count.prompt_details.cache_write": used.cache_written,
        "llm.token_count.completion_details.reasoning": used.reasoning,
        "gen_ai.usage.input_tokens": used.input,
        "gen_ai.usage.output_tokens": used.output,
        "gen_ai.usage.cache_read.input_tokens": used.cached,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_written,
        "gen_ai.usage.reasoning.output_tokens": used.reasoning,
    }
    return {key: count for key, count in counts.items() if count}


def model_name(span: Span) -> str | None:
    return text(span, "llm.model_name", "gen_ai.response.model", "gen_ai.request.model") or None


def tool_name(span: Span) -> str:
    return text(span, "tool.name", "gen_ai.tool.name") or span.name.removeprefix("execute_tool ") or "tool"


def failure(span: Span) -> Failure | None:
    if span.status != "error":
        return None
    for event in reversed(span.events):
        if event.name == "exception":
            return failure_in(span, event.attributes, "exception.")
    raised, _, message = span.status_message.partition(": ")
    if message and raised.isidentifier() and raised.endswith(("Error", "Exception")):
        return Failure(message, raised)
    return Failure(span.status_message or "failed", text(span, "error.type") or None)


def failure_in(span: Span, event: dict[str, Any], prefix: str = "") -> Failure:
    """From the `type` and `message` of one of the span's events."""
    raised = str(event.get(f"{prefix}type") or "").rpartition(".")[2]
    message = event.get(f"{prefix}message") or span.status_message or raised
    return Failure(str(message or "failed"), raised or None)


def reply_of(span: Span) -> Message | None:
    """None where the span does not show it."""
    listed = [{**entry, "role": "assistant"} for entry in _listed_messages(span, "output")]
    output = listed or decoded(first(span, "output.value"))
    return None if output is None else messages.read_reply(output)


def prompt_of(span: Span) -> Iterator[Message]:
    """The messages that a model was given. Lazily, since each model span holds the whole history."""
    listed = _listed_messages(span, "input")
    if opening := next(listed, None):
        return map(messages.read_message, chain([opening], listed))
    return messages.read_prompt(input_of(span))


def system_prompt_and_task(span: Span) -> tuple[str, str]:
    """Of a model's input. The task is the user's last turn."""
    prompt = _prompt(span)
    return messages.system_prompt(prompt), messages.task_text(prompt)


def results_shown(span: Span) -> dict[str, Result]:
    """The tool results in a model's input, by the id of their call."""
    return messages.results_by_id(_prompt(span))


def offered_tools(span: Span) -> list[ToolSpec]:
    definitions = [
        *as_list(decoded(first(span, TOOL_DEFINITIONS))),
        *(as_dict(entry.get("tool")).get("json_schema") for entry in _unflattened(span, "llm.tools.")),
        *_unflattened(span, "llm.request.functions."),
    ]
    tools = messages.read_tools(definitions) or messages.offered_tools(input_of(span))
    return [tool for tool in tools if role_of(tool.name) != "answer"]


def _prompt(span: Span) -> Any:
    return list(_listed_messages(span, "input")) or input_of(span)


def _listed_messages(span: Span, side: Literal["input", "output"]) -> Iterator[dict[str, Any]]:
    """As OpenInference, GenAI's early convention or its present one lists them."""
    entries: Iterable[Any] = (
        _unflattened(span, f"llm.{side}_messages.")
        or _unflattened(span, "gen_ai.prompt." if side == "input" else "gen_ai.completion.")
        or as_list(decoded(first(span, f"gen_ai.{side}.messages")))
    )
    return (entry for entry in map(messages.unwrapped, entries) if not entry.keys().isdisjoint(_MESSAGE_KEYS))


def _unflattened(span: Span, prefix: str) -> Iterable[dict[str, Any]]:
    """The objects of a list that is spelled out in keys such as `PREFIX.0.message.role`, lazily."""
    layout = _layout(tuple([key for key in span.attributes if key.startswith(prefix)]), prefix)
    return (_filled(entry, span) for entry in layout if isinstance(entry, dict)) if layout else ()


# The spans of a run repeat a few sets of keys.
@lru_cache(maxsize=128)
def _layout(keys: tuple[str, ...], prefix: str) -> list[Any]:
    """The nested lists and objects that dotted keys spell, with each key in the place of its value."""
    nested: dict[str, Any] = {}
    for key in keys:
        *path, leaf = key.removeprefix(prefix).split(".")
        holder = nested
        for name in path:
            if not isinstance(holder.get(name), dict):
                holder[name] = {}
            holder = holder[name]
        holder.setdefault(leaf, key)
    return as_list(_with_lists({name: inner for name, inner in nested.items() if name.isdecimal()}))


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_with_lists(value[key]) for key in sorted(value, key=lambda key: (len(key), key))]
    return {key: _with_lists(inner) for key, inner in value.items()}


def _filled(layout: Any, span: Span) -> Any:
    if isinstance(layout, str):
        return first(span, layout)
    if isinstance(layout, list):
        return [_filled(inner, span) for inner in layout]
    return {name: value for name, inner in layout.items() if (value := _filled(inner, span)) is not None}
