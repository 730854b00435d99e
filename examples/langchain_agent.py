"""A LangChain agent that loops, and is stopped. Its model is a fake one, so it needs no key.

pip install path/to/loudly langchain
"""

from itertools import count

from langchain.agents import create_agent
from langchain.messages import AIMessage
from langchain_core.language_models import GenericFakeChatModel

import loudly


class StubbornModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def save_note(text: str) -> str:
    """Saves a note to disk."""
    return "Error: the disk is full"


request = {"name": "save_note", "args": {"text": "buy milk"}}
replies = (AIMessage("", tool_calls=[request | {"id": f"call_{number}"}]) for number in count())
agent = loudly.watch(create_agent(StubbornModel(messages=replies), [save_note]), job="notes")

try:
    agent.invoke({"messages": "Save the note: buy milk."})
except loudly.Tripped as stop:
    print(f"Stopped by {stop.rule} after {loudly.last_run(agent).tool_calls} calls.")
