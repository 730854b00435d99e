"""Why a reply ended, in every vendor's words."""

from typing import Any

from loudly.importers.json_values import as_dict, as_text, first
from loudly.importers.messages.message import Message
from loudly.trace.events import CutShort

_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
# LangChain keeps the vendor's reason under one of these.
_METADATA_KEYS = ("response_metadata", "generation_info")
# Most messages and envelopes have none of these.
_ENDING_KEYS = frozenset(
    (
        *_REASON_KEYS,
        *_METADATA_KEYS,
        "incomplete_details",
        "status",
        "refusal",
        "promptFeedback",
        "prompt_feedback",
    )
)

_LENGTH = """length max_tokens max_output_tokens max_messages model_length model_context_window_exceeded
    reasoning_deadline_exceeded server_timeout incomplete"""
_REFUSED = """refusal content_filter content_filtered guardrail_intervened safety recitation language
    blocklist prohibited_content spii model_armor image_safety image_prohibited_content image_recitation
    error_toxic"""
_PAUSED = "pause_turn compaction steered in_progress queued cancelled"
_CUT_SHORT: dict[str, CutShort] = {
    **dict.fromkeys(_LENGTH.split(), "length"),
    **dict.fromkeys(_REFUSED.split(), "refused"),
    **dict.fromkeys(_PAUSED.split(), "paused"),
}
_FAILED = (
    *("error", "failed", "schema_enforcement_failed", "malformed_model_output", "malformed_tool_use"),
    *("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"),
)


def add_ending(reply: Message, fields: dict[str, Any]) -> None:
    """`fields` is the reply itself, or any envelope around it."""
    if _ENDING_KEYS.isdisjoint(fields):
        return
    reason = _reason(fields)
    feedback = as_dict(first(fields, "promptFeedback", "prompt_feedback"))
    if fields.get("refusal") or first(feedback, "blockReason", "block_reason"):
        reply.cut_short = "refused"
    elif reason in _FAILED:
        reply.error = reply.error or f"the reply ended with {reason}"
    else:
        reply.cut_short = _CUT_SHORT.get(reason, reply.cut_short)


def announces_calls(fields: dict[str, Any]) -> bool:
    return _reason(fields) in ("tool_calls", "tool_use", "function_call")


def _reason(fields: dict[str, Any]) -> str:
    holders = [fields, *(as_dict(fields.get(key)) for key in _METADATA_KEYS)]
    stated = [first(holder, *_REASON_KEYS) for holder in holders]
    stated += [as_dict(holder.get("incomplete_details")).get("reason") for holder in holders]
    # Any object may have a `status`. Only that of a response or a message says how a reply ended.
    if "role" in fields or "incomplete_details" in fields or isinstance(fields.get("output"), list):
        stated.append(fields.get("status"))
    reason = next(filter(None, map(as_text, stated)), "")
    # Also "FinishReason.MAX_TOKENS" and "content-filter".
    return reason.rpartition(".")[2].lower().replace("-", "_")
