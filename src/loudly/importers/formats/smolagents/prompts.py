"""What smolagents' own wording gives away: code in a reply, and tools and imports in a system prompt."""

import re
import textwrap
from functools import lru_cache
from typing import Any

from loudly.trace.events import ToolSpec
from loudly.trace.patterns import lazy_pattern
from loudly.trace.printing import literal

_FENCES = (("<code>", "</code>"), ("```python\n", "\n```"), ("```py\n", "\n```"))
# `re` scans a long prompt far faster for a pattern with a fixed start.
_TOOLS_BEGIN = lazy_pattern(r"have (?:(?<=[Yy]ou have )|(?<=[Yy]ou only have ))access to these tools")
_TEAM_BEGINS = "You can also give tasks to team members"
_RULES_BEGIN = "Here are the rules you should always follow"
_FUNCTION = lazy_pattern(r"^def (\w+)\(([^\n]*)\) -> ([^\n]+):$", re.M)
_ENTRY = lazy_pattern(r"^- ([\w.-]+): ", re.M)
_INPUTS = lazy_pattern(r"\n {2,8}(?:- )?Takes inputs: ([^\n]*)\n *(?:- )?Returns an output of type: (\w*)")
_PARAMETER = lazy_pattern(r"(?:^|, )(\w+): ")
_IMPORTS = lazy_pattern(r"only from the following list of modules: (\[[^\]\n]*\])")


def plain_text(content: Any) -> str:
    """The text of a message, of its content, or of a list of parts. Images and the like are left out."""
    if isinstance(content, dict):
        return plain_text(content.get("content") or content.get("text"))
    if isinstance(content, list):
        return "\n".join(filter(None, map(plain_text, content)))
    return content if isinstance(content, str) else ""


def code_in(reply: str) -> str | None:
    """The code blocks of a reply, joined. The last may be open, since its end is a stop sequence."""
    for opening, closing in _FENCES:
        if opening in reply:
            return "\n\n".join([part.partition(closing)[0].strip() for part in reply.split(opening)[1:]])
    return None


def imports_in(prompt: str) -> list[str]:
    return list(_imports_in(prompt))


# The runs of an agent share its prompt.
@lru_cache(maxsize=8)
def _imports_in(prompt: str) -> list[str]:
    listed = _IMPORTS.search(prompt)
    return re.findall(r"'([^']+)'", listed[1]) if listed else []


def tools_in(prompt: str) -> list[ToolSpec]:
    """The tools and managed agents of a system prompt, without the made-up tools of its examples."""
    return list(_listed_tools(_tool_listing(prompt)))


@lru_cache(maxsize=8)
def _tool_listing(prompt: str) -> str:
    begin = _TOOLS_BEGIN.search(prompt)
    return prompt[begin.end() if begin else 0 :].partition(_RULES_BEGIN)[0]


# Each run of an agent lists the same tools. So the specs are shared, and are never changed.
@lru_cache(maxsize=8)
def _listed_tools(listing: str) -> list[ToolSpec]:
    own, _, team = listing.partition(_TEAM_BEGINS)
    tools = _functions(own) or [tool for tool in _entries(own) if tool.output_type is not None]
    agents = _functions(team) or _entries(team)
    for agent in agents:
        agent.is_agent = True
    return [tool for tool in tools + agents if tool.name != "final_answer"]


def _functions(text: str) -> list[ToolSpec]:
    parts = _FUNCTION.split(text)
    return [_function(*parts[at : at + 4]) for at in range(1, len(parts), 4)]


def _function(name: str, parameters: str, returns: str, body: str) -> ToolSpec:
    docstring = textwrap.dedent("    " + body.partition('"""')[2].partition('"""')[0])
    description, _, described = docstring.partition("\nReturns:\n    dict (structured")[0].rpartition(
        "\nArgs:\n"
    )
    if not description:
        description, described = described, ""
    pieces = _PARAMETER.split(parameters)
    inputs: dict[str, dict[str, Any]] = {
        argument: {"type": literal(kind) if kind.startswith("[") else kind}
        for argument, kind in zip(pieces[1::2], pieces[2::2], strict=True)
    }
    for line in described.splitlines():
        argument, _, meaning = line.strip().partition(": ")
        if argument in inputs:
            inputs[argument].setdefault("description", meaning)
    return ToolSpec(name=name, description=description.strip(), inputs=inputs, output_type=returns)


def _entries(text: str) -> list[ToolSpec]:
    parts = _ENTRY.split(text)
    entries = list(zip(parts[1::2], parts[2::2], strict=True))
    if not _INPUTS.search(text):
        return [ToolSpec(name=name, description=body.partition("\n\n")[0].strip()) for name, body in entries]
    # A description may hold a list of its own, so an entry lasts until its signature.
    tools: list[ToolSpec] = []
    pending: list[tuple[str, str]] = []
    for name, body in entries:
        signature = _INPUTS.search(body)
        pending.append((name, body[: signature.start()] if signature else body))
        if signature:
            (first, opening), *rest = pending
            description = opening + "".join(f"- {item}: {words}" for item, words in rest)
            inputs = literal(signature[1])
            known = inputs.items() if isinstance(inputs, dict) else ()
            tools.append(
                ToolSpec(
                    name=first,
                    description=description.strip(),
                    inputs={str(key): schema for key, schema in known if isinstance(schema, dict)},
                    output_type=signature[2],
                )
            )
            pending = []
    return tools
