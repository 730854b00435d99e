"""The definitions of tools, and their arguments as frameworks log them."""

from collections.abc import Iterator
from typing import Any

from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first
from loudly.trace.events import ToolSpec
from loudly.trace.printing import literal


def read_tools(definitions: Any) -> list[ToolSpec]:
    """From a list of any vendor's definitions. The list, an entry or its schema may be JSON text."""
    specs = []
    for definition in _ungrouped(definitions):
        tool = as_dict(decoded(first(definition, "function", "custom", "toolSpec"))) or definition
        # A vendor's built-in tool, such as `web_search`, has only a type.
        if name := as_text(tool.get("name")) or as_text(tool.get("type")):
            schema = as_dict(decoded(first(tool, "parameters", "input_schema", "inputSchema")))
            # Bedrock wraps the schema.
            schema = as_dict(schema.get("json")) or schema
            required = as_list(schema.get("required"))
            inputs = {
                key: {"type": "any", **as_dict(given), **({} if key in required else {"nullable": True})}
                for key, given in as_dict(schema.get("properties")).items()
            }
            specs.append(ToolSpec(name=name, description=as_text(tool.get("description")), inputs=inputs))
    return specs


def _ungrouped(definitions: Any) -> Iterator[dict[str, Any]]:
    """Gemini's declarations and OpenAI's namespaces hold several tools each."""
    for definition in map(as_dict, map(decoded, as_list(decoded(definitions)))):
        group = as_list(first(definition, "functionDeclarations", "function_declarations", "tools"))
        yield from map(as_dict, group or [definition])


def tool_arguments(value: Any) -> Any:
    """LangChain logs a tool's arguments as Python prints them, at times under "input"."""
    if isinstance(value, dict) and list(value) == ["input"] and as_text(value["input"]).startswith("{"):
        inner = tool_arguments(decoded(value["input"]))
        return inner if isinstance(inner, dict) else value
    if isinstance(value, str) and value.startswith("{'"):
        return literal(value)
    if isinstance(value, dict) and isinstance(value.get("args"), list) and "kwargs" in value:
        return {str(at): given for at, given in enumerate(value["args"])} | as_dict(value["kwargs"])
    return value
