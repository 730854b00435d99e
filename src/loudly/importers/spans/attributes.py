"""What a span says, in OpenInference's or OTel GenAI's words. Nothing is decoded until it is asked for."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, Literal, NamedTuple

from loudly.importers import messages
from loudly.importers.json_values import as_dict, as_list, as_text, decoded
from loudly.importers.messages import Message, Result
from loudly.importers.spans.flattened import unflattened
from loudly.importers.spans.span import HIDDEN, Span
from loudly.trace.events import CutShort, ToolSpec
from loudly.trace.printing import literal
from loudly.trace.roles import role_of
from loudly.trace.usage import SPAN_NAMES, Usage, read_usage

Kind = Literal["agent", "step", "model", "tool", "other"]

KIND = "openinference.span.kind"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
# Set on a tool's span by an importer that knows that the calls within it are an agent's.
RUNS_AGENT = "loudly.runs_agent"
# Set on a span from which the middle of a conversation was left out.
SHORTENED = "loudly.shortened"

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(
        ("llm", "chat", "completion", "text_completion", "generate_content", "call_llm"), "model"
    ),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    # Kinds that are known to be no call of a tool or a model: wrappers, and work of other sorts.
    **dict.fromkeys(("chain", "workflow", "task", "invoke_workflow", "execute_event_loop_cycle"), "other"),
    **dict.fromkeys(("embedding", "embeddings", "retriever", "retrieval", "rerank", "reranker"), "other"),
    **dict.fromkeys(("guardrail", "guardrail_check", "evaluator", "prompt", "parser", "unknown"), "other"),
    **dict.fromkeys(
        ("create_agent", "handoff", "agent_handoff", "plan", "invoke_graph", "invoke_swarm"), "other"
    ),
}
_KIND_KEYS = (KIND, "gen_ai.operation.name", "traceloop.span.kind", "llm.request.type")
# A span that states no kind, or lost it at the SDK's limit, shows it by these.
_TOOL_NAMES = ("tool.name", "gen_ai.tool.name", "ai.toolCall.name")
_MODEL_NAMES = ("llm.model_name", "gen_ai.response.model", "gen_ai.request.model")
_REPLY_SIGNS = (
    *("llm.token_count.completion", "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    *(OUTPUT_MESSAGES, "gcp.vertex.agent.llm_response"),
)
_REPLY_ROLE = "llm.output_messages.0.message.role"
_KIND_SIGNS = (*_TOOL_NAMES, *_MODEL_NAMES, _REPLY_ROLE)
FINISH_REASONS = ("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "llm.finish_reason")
_SDK_ATTRIBUTE_LIMIT = 128
_STEP = re.compile(r"Step \d+")
# After the conventions' keys come those of any-agent, pydantic-ai, Vercel's AI SDK and Google's ADK.
INPUTS = (
    *("input.value", "gen_ai.tool.call.arguments", "traceloop.entity.input", "gen_ai.prompt"),
    *("gen_ai.tool.args", "tool_arguments", "ai.toolCall.args", "ai.prompt.messages"),
    *("gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.llm_request"),
)
OUTPUTS = (
    *("output.value", "gen_ai.tool.call.result", "traceloop.entity.output"),
    *("gen_ai.output", "tool_response", "ai.toolCall.result"),
)
_WRAPPED_RESULT = re.compile(r'"(?:tool_call_id|tool_use_id|is_error|isError)"')
_MESSAGE_KEYS = frozenset(("role", "content", "contents", "parts", "tool_calls"))


class Failure(NamedTuple):
    message: str
    type: str | None


def kind_of(span: Span) -> Kind:
    word = text(span, *_KIND_KEYS).lower()
    if word == "chain" and _STEP.fullmatch(span.name):
        return "step"
    if word:
        return _KINDS.get(word, "other")
    # Most spans of an application are none of ours.
    if span.attributes.keys().isdisjoint(_KIND_SIGNS):
        return "other"
    if text(span, *_TOOL_NAMES):
        return "tool"
    if _REPLY_ROLE in span.attributes:
        return "model"
    return "model" if model_name(span) and first(span, *_REPLY_SIGNS) is not None else "other"


def unknown_kind(span: Span) -> str:
    """The kind that a span states, if we do not know it. An application's HTTP or SQL spans state none."""
    word = text(span, *_KIND_KEYS)
    return "" if word.lower() in _KINDS else word


def lost_attributes(span: Span) -> bool:
    """Most exports leave out the count, so a span that is exactly at the limit is taken to have lost some."""
    is_full = len(span.attributes) == _SDK_ATTRIBUTE_LIMIT and SHORTENED not in span.attributes
    return span.dropped_attributes > 0 or is_full


def finish_reason(span: Span) -> str:
    if (reasons := first(span, *FINISH_REASONS)) is None:
        return ""
    reasons = decoded(reasons)
    return as_text(reasons[0] if isinstance(reasons, list | tuple) and reasons else reasons)


def cut_short(span: Span) -> CutShort | None:
    """By the span's own attributes. Its reply may tell too."""
    return _cut_short_by(reason[:80]) if (reason := finish_reason(span)) else None


@lru_cache(maxsize=32)
def _cut_short_by(reason: str) -> CutShort | None:
    return messages.read_reply({"role": "assistant", "finish_reason": reason}).cut_short


def first(span: Span, *keys: str) -> Any:
    for key in keys:
        if (value := span.attributes.get(key)) is not None and value != HIDDEN:
            return value
    return None


def text(span: Span, *keys: str) -> str:
    # Not through `first`: this is asked a dozen times of each span.
    for key in keys:
        if (value := span.attributes.get(key)) is not None and value != HIDDEN:
            return value if isinstance(value, str) else ""
    return ""


def mapping(value: Any) -> dict[str, Any]:
    return as_dict(decoded(value))


def input_of(span: Span) -> Any:
    value = decoded(first(span, *INPUTS))
    return literal(value) if isinstance(value, str) and value.startswith("{'") else value


def output_of(span: Span) -> Any:
    value = first(span, *OUTPUTS)
    if value is None:
        return decoded(first(span, "gcp.vertex.agent.tool_response"))
    if span.attributes.get("output.mime_type") != "application/json":
        return value
    return decoded(value)


def arguments_of(span: Span) -> Any:
    """The arguments of a tool's span. None where it does not show them."""
    given = input_of(span)
    if not (isinstance(given, dict) and isinstance(given.get("args"), list) and "kwargs" in given):
        return messages.tool_arguments(given)
    listed, named, names = given["args"], mapping(given["kwargs"]), parameter_names(span)
    # A lone dict of the tool's own arguments stands for those arguments.
    if len(listed) == 1 and not named and isinstance(listed[0], dict) and listed[0].keys() <= set(names):
        return listed[0]
    return {names[at] if at < len(names) else str(at): value for at, value in enumerate(listed)} | named


def parameter_names(span: Span) -> list[str]:
    given = first(span, "tool.parameters")
    return list(_names_in(given) if isinstance(given, str) else mapping(given))


# Each call of a tool repeats its schema.
@lru_cache(maxsize=64)
def _names_in(schema: str) -> tuple[str, ...]:
    return tuple(mapping(schema))


def result_of(span: Span) -> Result:
    """The result of a tool's span, without LangChain's wrapper, whose id would make equal results differ."""
    output = output_of(span)
    failed = span.attributes.get("gen_ai.tool.status") == "error"
    if not isinstance(output, str) or (output.startswith("{") and _WRAPPED_RESULT.search(output)):
        fields = messages.unwrapped(decoded(output))
        # As Anthropic and MCP say it.
        failed |= fields.get("is_error") is True or fields.get("isError") is True
        if "content" in fields and ("tool_call_id" in fields or "tool_use_id" in fields):
            output, failed = fields["content"], failed or fields.get("status") == "error"
    return Result(output, ok=False if failed else None)


def usage(span: Span) -> Usage:
    # Only the conventions' names count: an application's own `input` or `total` may be anything.
    return read_usage({key: span.attributes[key] for key in SPAN_NAMES.intersection(span.attributes)})


def usage_attributes(used: Usage) -> dict[str, float]:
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
    cost = {} if used.cost is None else {"llm.cost.total": used.cost}
    return {**{key: count for key, count in counts.items() if count}, **cost}


def model_name(span: Span) -> str | None:
    return text(span, *_MODEL_NAMES) or None


def tool_name(span: Span) -> str:
    return text(span, *_TOOL_NAMES) or span.name.removeprefix("execute_tool ") or "tool"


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
    output = listed or decoded(
        first(span, "output.value", "gen_ai.completion", "gcp.vertex.agent.llm_response")
    )
    # ADK and LangSmith write an empty object for what they are told to hide.
    return None if output is None or output == {} else messages.read_reply(output)


def prompt_of(span: Span) -> Iterator[Message]:
    """The messages that a model was given. Lazily, since each model span holds the whole history."""
    listed = _listed_messages(span, "input")
    if opening := next(listed, None):
        return map(messages.read_message, chain([opening], listed))
    return messages.read_prompt(input_of(span))


def system_prompt_and_task(span: Span) -> tuple[str, str]:
    """Of a model's input. The task is the user's last turn."""
    prompt = _prompt(span)
    instructions = decoded(first(span, "gen_ai.system_instructions"))
    system = messages.system_prompt(prompt) or messages.read_reply(instructions).text
    return system, messages.task_text(prompt)


def results_shown(span: Span) -> dict[str, Result]:
    """The tool results that a model was given since its last reply, by the id of their call."""
    history = _prompt(span)
    if isinstance(history, dict):
        history = history.get("messages", history)
    # LangChain logs a batch of one.
    if isinstance(history, list) and len(history) == 1 and isinstance(history[0], list):
        history = history[0]
    if not isinstance(history, list):
        return messages.results_by_id(history)
    latest = takewhile(
        lambda message: message.role != "assistant", map(messages.read_message, reversed(history))
    )
    return {result.id: result for message in latest for result in message.results if result.id}


def offered_tools(span: Span) -> list[ToolSpec]:
    definitions = [
        *as_list(decoded(first(span, TOOL_DEFINITIONS))),
        *(as_dict(entry.get("tool")).get("json_schema") for entry in unflattened(span, "llm.tools.")),
        *unflattened(span, "llm.request.functions."),
    ]
    tools = messages.read_tools(definitions) or messages.offered_tools(input_of(span))
    return [tool for tool in tools if role_of(tool.name) != "answer"]


def _prompt(span: Span) -> Any:
    return list(_listed_messages(span, "input")) or input_of(span)


def _listed_messages(span: Span, side: Literal["input", "output"]) -> Iterator[dict[str, Any]]:
    """As OpenInference, GenAI's early convention or its present one lists them."""
    entries: Iterable[Any] = (
        unflattened(span, f"llm.{side}_messages.")
        or unflattened(span, "gen_ai.prompt." if side == "input" else "gen_ai.completion.")
        or as_list(decoded(first(span, f"gen_ai.{side}.messages")))
    )
    return (entry for entry in map(messages.unwrapped, entries) if not _MESSAGE_KEYS.isdisjoint(entry))
