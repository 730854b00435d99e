"""What a harness with a simulated user, such as tau2, adds to a chat: the user's own calls, and an ending."""

from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.json_values import as_dict, as_text, seconds
from loudly.importers.messages import Message

_LIMITS = ("max_steps", "max_turns", "max_iterations", "timeout", "too_many_errors", "context_window")


def agents_side(messages: list[Any]) -> list[Any]:
    """Without the user's own calls and their results, and with a tool's `error` under its usual name."""
    kept = []
    for message in messages:
        fields = as_dict(message)
        role = fields.get("role")
        if role == "tool" and fields.get("requestor") == "user":
            continue
        if role == "user" and fields.get("tool_calls") and not fields.get("content"):
            continue
        if role == "tool" and (error := fields.get("error")):
            # A flag, or else the error itself, as Inspect and AgentDojo write it.
            cause = as_text(as_dict(error).get("message", error))
            kept.append({**fields, "is_error": True, "content": fields.get("content") or cause})
        else:
            kept.append(message)
    return kept


def agents_model(results: dict[str, Any]) -> str:
    """The model that a file of results names once, for all its runs."""
    return as_text(as_dict(as_dict(results.get("info")).get("agent_info")).get("llm"))


def add_times(turns: list[Message], messages: list[Any]) -> None:
    fields = list(map(as_dict, messages))
    if len(turns) == len(fields) and all("turn_idx" in message for message in fields):
        for turn, message in zip(turns, fields, strict=True):
            turn.time = seconds(message.get("timestamp"))


def early_ending(record: dict[str, Any]) -> str:
    """Why the harness broke the run off. Empty if the user or the agent ended it."""
    reason = as_text(record.get("termination_reason"))
    return reason if _is_limit(reason) or reason.lower().endswith("error") else ""


def end_early(run: RunBuilder, reason: str) -> None:
    end = run.give_up if _is_limit(reason) else run.crash
    end(f"the run was ended with {reason}")


def _is_limit(reason: str) -> bool:
    return any(limit in reason.lower() for limit in _LIMITS)
