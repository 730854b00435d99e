"""What the keys of a hand-written loop's `log` and `span` mean, live or in a dump of its own.

Each function takes out of `data` what it understands. The rest is kept as a note.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from loudly.trace.builder import UNKNOWN
from loudly.trace.printing import safe_str
from loudly.trace.usage import Usage, read_usage

TOOL_SPANS = ("tool", "tool_call")
ARGUMENT_KEYS = ("input", "args", "arguments")
RESULT_KEYS = ("result", "output", "preview", "error")

_COUNT_KEYS = (
    ("tokens", "total_tokens"),
    ("input_tokens", "prompt_tokens"),
    ("output_tokens", "completion_tokens"),
)


class LoggedModelCall(NamedTuple):
    reply: str | None
    usage: Usage
    model: str | None


def take(data: dict[str, Any], *keys: str, default: Any = None) -> Any:
    return next((data.pop(key) for key in keys if key in data), default)


def take_number(data: dict[str, Any], *keys: str) -> float | None:
    for key in keys:
        try:
            number = float(data[key])
        except (KeyError, TypeError, ValueError, OverflowError):
            continue
        if 0 <= number < 2**53:
            del data[key]
            return number
    return None


def take_arguments(data: dict[str, Any]) -> dict[str, Any]:
    """Without a key for them, all of `data` are the arguments."""
    given = take(data, *ARGUMENT_KEYS, default=data)
    is_named = isinstance(given, dict) and all(isinstance(key, str) for key in given)
    return given if is_named else {"input": given}


def usage_in(data: dict[str, Any]) -> Usage:
    # Not all keys: `input` and `output` are texts here.
    counts = {key: value for key, value in data.items() if key.endswith("tokens")}
    return read_usage(counts, data.get("usage"), data.get("tokens"))


def take_model_call(data: dict[str, Any]) -> LoggedModelCall:
    usage, reply, model = usage_in(data), take(data, "reply", "text"), data.get("model")
    for keys in _COUNT_KEYS:
        take_number(data, *keys)
    # Here 0 is a cost: the caller chose to give it.
    if (cost := take_number(data, "cost", "cost_usd")) is not None:
        usage = replace(usage, cost=cost)
    return LoggedModelCall(
        None if reply is None else safe_str(reply), usage, model if isinstance(model, str) else None
    )


def take_plan(data: dict[str, Any]) -> tuple[str, list[str] | None]:
    """Its text, or else its steps."""
    plan = take(data, "steps", "text", "plan")
    if isinstance(plan, list | tuple):
        return "", [safe_str(step) for step in plan]
    return "" if plan is None else safe_str(plan), None


def take_answer(data: dict[str, Any]) -> Any:
    return take(data, "text", "answer", "value", default=UNKNOWN)
