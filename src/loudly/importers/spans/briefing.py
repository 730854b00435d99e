"""What an agent's spans tell of its name, task, model and tools."""

from typing import Any

from msgspec import Struct

from loudly.importers.messages import task_text
from loudly.importers.spans import attributes as read
from loudly.importers.spans.tree import Node
from loudly.trace.events import ToolSpec

_TEXT_KEYS = ("task", "input", "prompt", "query", "question", "output", "answer", "result", "content")


class SpanBriefing(Struct):
    name: str
    task: str
    model: str | None
    agent_type: str | None
    tools: list[ToolSpec]
    prompt: str

    def keywords(self) -> dict[str, Any]:
        """As `RunBuilder` and its `start_agent` take them."""
        return {key: getattr(self, key) for key in self.__struct_fields__ if key != "name"}


def briefing_of(agent: Node) -> SpanBriefing:
    """From the agent's first model call, and else from its own span."""
    span = agent.span
    called = next((model.span for model in agent.of_kind("model")), None)
    prompt, task = read.system_prompt_and_task(called or span)
    return SpanBriefing(
        name=read.text(span, "gen_ai.agent.name", "agent.name") or span.name,
        task=task or task_in(read.input_of(span)),
        model=read.model_name(called or span),
        agent_type=None,
        tools=read.offered_tools(called) if called else [],
        prompt=prompt,
    )


def task_in(given: Any) -> str:
    return words_in(given) or task_text(given)


def words_in(value: Any) -> str:
    """The text of an input or an output, which frameworks put under one of a few keys."""
    if isinstance(value, dict):
        value = next((value[key] for key in _TEXT_KEYS if isinstance(value.get(key), str)), "")
    return value if isinstance(value, str) else ""
