"""What a harness with a simulated user, such as tau2, adds to a chat: the user's own calls, and an ending."""

from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.json_values import as_dict, as_text

_LIMITS = ("max_steps", "max_turns", "max_iterations", "timeout", "too_many_errors", "context_window")


def agents_side(messages: list[Any]) -> list[Any]:
    """Without the user's own calls and their results, and with a tool's `error` flag under its usual name."""
    kept = []
    for message in messages:
        fields = as_dict(message)
        role = fields.get("role")
        if role == "tool" and fields.get("requestor") == "user":
            continue
        if role == "user" and fields.get("tool_calls") and not fields.get("content"):
            continue
        kept.append(
            {**fields, "is_error": True} if role == "tool" and fields.get("error") is True else message
        )
    return kept


def early_ending(record: dict[str, Any]) -> str:
    """Why the harness broke the run off. Empty if the user or the agent ended it."""
    reason = as_text(record.get("termination_reason"))
    return reason if _is_limit(reason) or reason.lower().endswith("error") else ""


def end_early(run: RunBuilder, reason: str) -> None:
    end = run.give_up if _is_limit(reason) else run.crash
    end(f"the run was ended with {reason}")


def _is_limit(reason: str) -> bool:
    return any(limit in reason.lower() for limit in _LIMITS)
