"""What smolagents' benchmark and open_deep_research scripts write beside a run's `intermediate_steps`."""

from typing import Any, NamedTuple

from loudly.importers.json_values import count, first, seconds
from loudly.trace.usage import Usage, read_usage


class Summary(NamedTuple):
    # The script's own, which it may have reworded. It stands in only where the steps show none.
    answer: Any = None
    usage: Usage = Usage()
    start: float | None = None
    end: float | None = None
    crash: str | None = None
    # The script asked the model alone, with no agent.
    is_vanilla: bool = False


def is_stepless_record(value: Any) -> bool:
    """The scripts write no steps for a run that raised, or for a model that was asked without an agent."""
    if not isinstance(value, dict) or "intermediate_steps" not in value:
        return False
    is_scripts = "agent_action_type" in value or value.keys() >= {"agent_error", "prediction"}
    return _is_vanilla(value) or (is_scripts and value["intermediate_steps"] in (None, "", "[]", []))


def summary_of(record: dict[str, Any]) -> Summary:
    tokens = first(record, "token_counts", "token_count", "token_usage")
    start, end = record.get("start_time"), record.get("end_time")
    # In other people's records, `answer` may be the expected one.
    is_scripts = "true_answer" in record or "agent_action_type" in record
    return Summary(
        answer=first(record, "prediction", *["answer"] * is_scripts),
        usage=read_usage(tokens, {"output" if _is_vanilla(record) else "total": count(tokens)}),
        start=seconds(start),
        # One script writes its start as a number and its end in local time, of a zone that it does not name.
        end=seconds(end) if isinstance(start, str) == isinstance(end, str) else None,
        crash=str(record["agent_error"]) if record.get("agent_error") else None,
        is_vanilla=_is_vanilla(record),
    )


def share_out(total: Usage, sizes: list[tuple[int, int]]) -> list[Usage]:
    """A run's tokens, split by the characters that each model call read and wrote. The sums stay exact."""
    read, written = [size[0] for size in sizes], [size[1] for size in sizes]
    parts = zip(
        _split(total.input, read), _split(total.output, written), _split(total.total, read), strict=True
    )
    has_parts = bool(total.input or total.output)
    return [
        Usage(input=input, output=output, total=0 if has_parts else whole, estimated=len(sizes) > 1)
        for input, output, whole in parts
    ]


def _split(amount: int, weights: list[int]) -> list[int]:
    shares, weight_left = [], sum(weights) + len(weights)
    for weight in weights:
        shares.append(amount * (weight + 1) // weight_left)
        amount, weight_left = amount - shares[-1], weight_left - weight - 1
    return shares


def _is_vanilla(record: dict[str, Any]) -> bool:
    return record.get("agent_action_type") == "vanilla"
