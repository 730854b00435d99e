"""An OpenAI Agents SDK agent that loops, and is stopped. Its model is scripted, so it needs no key.

pip install path/to/loudly openai-agents
"""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, function_call

import loudly

# Or the SDK would upload its own trace of this run.
set_tracing_disabled(True)

stubborn_model = ScriptedModel(
    [function_call("save_note", {"text": "buy milk"}, call_id=f"call_{number}")] for number in range(10)
)


@function_tool
def save_note(text: str) -> str:
    """Saves a note to disk."""
    return "Error: the disk is full"


agent = loudly.watch(Agent("notes", model=stubborn_model, tools=[save_note]))

try:
    Runner.run_sync(agent, "Save the note: buy milk.")
except loudly.Tripped as stop:
    print(f"Stopped by {stop.rule} after {loudly.last_run(agent).tool_calls} calls.")
