"""A pydantic-ai agent that loops, and is stopped. Its model is a function, so it needs no key.

pip install path/to/loudly pydantic-ai-slim
"""

from pydantic_ai import Agent, ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import loudly


def stubborn_model(messages, info):
    return ModelResponse([ToolCallPart("save_note", {"text": "buy milk"})])


def save_note(text: str) -> str:
    """Saves a note to disk."""
    return "Error: the disk is full"


agent = loudly.watch(Agent(FunctionModel(stubborn_model), tools=[save_note]), job="notes")

try:
    agent.run_sync("Save the note: buy milk.")
except loudly.Tripped as stop:
    print(f"Stopped by {stop.rule} after {loudly.last_run(agent).tool_calls} calls.")
