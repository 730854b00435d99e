"""What an agent's spans tell of its name, task, model and tools."""

import re
from itertools import takewhile
from typing import Any

from msgspec import Struct

from loudly.importers.formats.smolagents.prompts import tools_in
from loudly.importers.spans import attributes as read
from loudly.importers.spans.tree import Node
from loudly.trace.events import ToolSpec

_CLASSES = ("CodeAgent", "ToolCallingAgent")
_NAMED = re.compile(r"You're a helpful agent named '([^'\n]+)'")
_HANDED_TASK = re.compile(r"\n---\nTask:\n(.*)\n---\nYou're helping your manager", re.S)


class Briefing(Struct):
    name: str
    task: str
    model: str | None
    agent_type: str | None
    tools: list[ToolSpec]
    prompt: str

    def keywords(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__struct_fields__ if key != "name"}


def is_smolagent(agent: Node) -> bool:
    return "smolagents.max_steps" in agent.span.attributes or bool(agent.of_kind("step"))


def briefing_of(agent: Node) -> Briefing:
    span, steps = agent.span, agent.of_kind("step")
    called = next((model.span for holder in steps or [agent] for model in holder.of_kind("model")), None)
    history = read.messages(called or span, "input")
    # A smolagent's own span has its task, so of the history only the opening is needed.
    opening = list(takewhile(lambda m: m.role != "assistant", history) if steps else history)
    prompt = next((m.text for m in opening if m.role in ("system", "developer")), "")
    asked = next((m.text for m in reversed(opening) if m.role in ("user", "human") and m.text), "")
    tools = read.offered_tools(called) if called else []
    model = read.model_name(called or span)
    given = read.input_of(span)
    if not is_smolagent(agent):
        name = read.text(span, "gen_ai.agent.name", "agent.name") or span.name
        return Briefing(name, asked or words_in(given), model, None, tools, prompt)

    task = words_in(given) or asked.rpartition("New task:\n")[2]
    name = span.name.removesuffix(".run")
    if name in _CLASSES:
        agent_type, name = name, ""
    else:
        agent_type = "ToolCallingAgent" if tools or "using tool calls" in prompt[:200] else "CodeAgent"
    if named := _NAMED.match(task):
        handed = _HANDED_TASK.search(task[:200_000])
        name, task = named[1], handed[1] if handed else task
    return Briefing(name, task, model, agent_type if called else None, tools_in(prompt) or tools, prompt)


def words_in(value: Any) -> str:
    """The text of an input or an output, which frameworks put under one of a few keys."""
    if isinstance(value, dict):
        keys = ("task", "input", "prompt", "query", "question", "output", "answer", "result", "content")
        value = next((value[key] for key in keys if isinstance(value.get(key), str)), "")
    return value if isinstance(value, str) else ""
