"""One entry of a smolagents memory, with the names of every version mapped to today's."""

from typing import Any

import msgspec

from loudly.importers.formats.smolagents.prompts import plain_text
from loudly.importers.formats.smolagents.step_errors import (
    OUT_OF_STEPS,
)
from loudly.importers.json_values import as_dict, as_list
from loudly.trace.events import CutShort
from loudly.trace.usage import Usage, read_usage

_CUT_SHORT: dict[str, CutShort] = {"length": "length", "content_filter": "refused"}


class Timing(msgspec.Struct):
    start_time: float | None = None
    end_time: float | None = None


class Failure(msgspec.Struct):
    message: str = ""
    type: str | None = None


class Request(msgspec.Struct):
    name: str
    # Unset where the source leaves them out.
    arguments: Any = msgspec.UNSET
    id: str | int | None = None


class Entry(msgspec.Struct):
    timing: Timing
    task: str | None = None
    system_prompt: str | None = None
    plan: str | None = None
    model_input_messages: Any = None
    model_output_message: Any = None
    model_output: Any = None
    # The calls that were made, and those that the reply asked for. A step that fails has only the second.
    tool_calls: list[Request] = []
    requests: list[Request] = []
    code_action: str | None = None
    observations: str | None = None
    action_output: Any = None
    error: Failure | None = None
    token_usage: dict[str, int | None] | None = None
    # None before smolagents recorded it.
    is_final_answer: bool | None = None
    is_action: bool = False
    # No version writes these two: a later turn of the user, and what stood here and was not understood.
    user_message: str | None = None
    unread: str | None = None

    @property
    def reply(self) -> str:
        return plain_text(self.model_output) or plain_text(self.model_output_message)

    @property
    def _response(self) -> dict[str, Any]:
        """As the provider sent it."""
        return as_dict(as_dict(self.model_output_message).get("raw"))

    @property
    def usage(self) -> Usage:
        """Early steps have only the provider's response, which alone tells of cached and reasoning tokens."""
        provider = read_usage(self._response.get("usage"))
        counted = read_usage(self.token_usage, provider)
        # Input plus output, as smolagents counts. A run's id depends on this figure.
        return msgspec.structs.replace(provider, input=counted.input, output=counted.output, total=0)

    @property
    def cut_short(self) -> CutShort | None:
        choices = as_list(self._response.get("choices"))
        return _CUT_SHORT.get(str(as_dict(choices[0]).get("finish_reason"))) if choices else None

    @property
    def calls(self) -> list[Request]:
        return self.tool_calls or self.requests

    @property
    def is_closing(self) -> bool:
        """Whether this is the model call that makes up an answer when the steps have run out."""
        return self.error is not None and (
            self.error.type in ("AgentMaxStepsError", "AgentMaxIterationsError")
            or self.error.message.startswith(OUT_OF_STEPS)
        )


_ACTION_KEYS = frozenset({"model_output", "llm_output", "code_action", "action_output"})
_STEP_KEYS = frozenset({"step_number", "step", "iteration", "tool_calls", "tool_call", "observations"})
_PLAN_KEYS = frozenset({"facts", "model_output_message", "model_output_message_plan"})
_OPENING_KEYS = frozenset({"task", "task_images", "system_prompt"})


def is_action(value: Any) -> bool:
    return isinstance(value, dict) and not (_ACTION_KEYS.isdisjoint(value) or _STEP_KEYS.isdisjoint(value))


def is_unmistakable(value: Any) -> bool:
    """Whether only smolagents would have written this. A bare {"task": ...} could be anyone's."""
    if not isinstance(value, dict):
        return False
    is_plan = "plan" in value and not _PLAN_KEYS.isdisjoint(value)
    return is_action(value) or is_plan or value.keys() == {"task", "task_images"}


def is_entry(value: Any) -> bool:
    return is_unmistakable(value) or (
        isinstance(value, dict) and bool(value) and value.keys() <= _OPENING_KEYS
    )


def parse_entry(raw: dict[str, Any]) -> Entry:
    """Raises `msgspec.ValidationError`, which names the field, where one has the wrong type."""
    message = raw.get("model_output_message") or raw.get("model_output_message_plan")
    error = raw.get("error") or None
    if isinstance(error, dict) and "error_type" in error:
        error = {"type": error["error_type"]} | error
    fields = raw | {
        "is_action": is_action(raw),
        "timing": raw.get("timing") or {key: raw.get(key) for key in Timing.__struct_fields__},
        "model_input_messages": raw.get("model_input_messages") or raw.get("agent_memory"),
        "model_output_message": message,
        "model_output": raw.get("model_output") or raw.get("llm_output"),
        "tool_calls": _requests(raw.get("tool_calls") or raw.get("tool_call")),
        "requests": _requests(as_dict(message).get("tool_calls")),
        "error": {"message": error} if isinstance(error, str) else error,
        "token_usage": raw.get("token_usage") or None,
    }
    return msgspec.convert(fields, Entry, strict=False)


def _requests(calls: Any) -> list[Any]:
    listed = calls if isinstance(calls, list) else [calls] if calls else []
    return [call | as_dict(call.get("function")) if isinstance(call, dict) else call for call in listed]
