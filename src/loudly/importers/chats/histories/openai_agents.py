"""The OpenAI Agents SDK's `RunState.to_json()`. Its input lists and sessions are plain Responses items."""

from collections import defaultdict, deque
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text


def is_state(value: Any) -> bool:
    return isinstance(value, dict) and "original_input" in value and "model_responses" in value


def items_of(state: dict[str, Any]) -> list[Any]:
    """The input, and then each of the model's responses with the results of its calls."""
    given = state["original_input"]
    items = list(given) if isinstance(given, list) else [{"role": "user", "content": given}]
    results: dict[str, deque[Any]] = defaultdict(deque)
    # A hand-off's filter can drop generated items, and leaves the session's whole.
    for item in map(as_dict, as_list(state.get("session_items") or state.get("generated_items"))):
        if item.get("type") in ("tool_call_output_item", "handoff_output_item"):
            results[_call_id(item.get("raw_item"))].append(item.get("raw_item"))
    # A paused run holds its last response twice, but only once in this list.
    for response in map(as_dict, as_list(state["model_responses"])):
        output = as_list(response.get("output"))
        items.append({"object": "response", "output": output, "usage": _usage(response)})
        items += [results[id].popleft() for id in map(_call_id, output) if id and results[id]]
    return items + [result for unclaimed in results.values() for result in unclaimed]


def _call_id(item: Any) -> str:
    return as_text(as_dict(item).get("call_id"))


def _usage(response: dict[str, Any]) -> dict[str, Any]:
    """The details, such as cached tokens, are saved as lists of one."""
    usage = as_dict(response.get("usage"))
    return {name: value[0] if as_list(value) else value for name, value in usage.items()}
