"""From a cut, the words for what the agent does and for what the tool should return."""

import re

from loudly.rules.analysis.flow.step_flow import Cut
from loudly.trace.events import ToolSpec

_HABITS = {
    "split": "splits this string",
    "slice": "slices this string",
    "regex": "searches this string with a regex",
    "json": "parses this string as JSON",
    "eval": "evaluates this string as Python",
    "number": "trims this string to read a number",
}
_NO_FIELD = {"result", "value", "val", "num", "number", "out", "output", "res", "data", "tmp", "text"}


def habit_of(cut: Cut) -> str:
    if cut.marker and cut.how not in ("json", "eval"):
        return f"cuts `{cut.marker}` out of this string"
    return _HABITS[cut.how]


def change_for(tool: str, cuts: list[Cut], spec: ToolSpec | None) -> str:
    if spec and spec.is_agent:
        return f"`{tool}` reports in prose. Have it give a dict as its final answer."
    fields = [f"`{name}`" for name in dict.fromkeys(name for cut in cuts for name in _fields(cut))][:4]
    if any(cut.how in ("json", "eval") for cut in cuts):
        return _for_serialised(tool, cuts, spec)
    if cuts[0].listed and not any(":" in (cut.marker or "") for cut in cuts):
        wanted = "a list, with a dict for each record"
    elif len(fields) > 1:
        wanted = f"a dict with the fields {', '.join(fields[:-1])} and {fields[-1]}"
    elif all(cut.how == "number" for cut in cuts):
        wanted = "a number" + (f", or a dict with the field {fields[0]}" if fields else "")
    elif fields:
        wanted = f"a dict with the field {fields[0]}"
    elif any(cut.numeric for cut in cuts):
        wanted = "the number itself, or a dict that holds it"
    else:
        wanted = "its parts as a list or a dict"
    return f"`{tool}` returns a string. Return {wanted}."


def _for_serialised(tool: str, cuts: list[Cut], spec: ToolSpec | None) -> str:
    switch = "pass `structured_output=True` to `MCPClient` or `ToolCollection.from_mcp`"
    if spec and spec.is_mcp:
        return f"`{tool}` is an MCP tool whose data arrives as text. To get the data itself, {switch}."
    advice = f"`{tool}` returns data as a string. Return the dict or list itself."
    return f"{advice} If it is an MCP tool, {switch}." if any(cut.how == "json" for cut in cuts) else advice


def _fields(cut: Cut) -> list[str]:
    """A label such as "Total: $" names a field. Failing that, the variable that gets a number does."""
    labels = (re.match(r"[^\w<]*([^\W\d][\w ]*)[^\w:=]*[:=](?!//)", marker) for marker in cut.markers)
    if named := ["_".join(label[1].lower().split()[-3:]) for label in labels if label]:
        return named
    return [target for target in cut.targets if len(target) > 2 and target not in _NO_FIELD]
