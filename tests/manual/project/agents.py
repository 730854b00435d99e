"""The reader's own agent, as the manual imagines it. Its model answers from a script."""

import json
import re

from smolagents import CodeAgent, tool

from loudly.adapters.smolagents.scripted import ScriptedModel, code

PRICES = {"mango": 7.25, "lime": 0.75, "coconut": 2.5}


@tool
def get_price(fruit: str) -> float:
    """Returns the price of a fruit, in dollars.

    Args:
        fruit: The fruit's name, such as "mango".
    """
    return PRICES[fruit]


@tool
def save_note(text: str) -> str:
    """Saves a note to disk.

    Args:
        text: What the note is to say.
    """
    raise OSError("disk full, nothing saved")


def reply(messages):
    prompt, task, *later = (message.content[0]["text"] for message in messages)
    if "note" in task:
        told = any("no-progress-loop" in text for text in later)
        return code('final_answer("The disk is full.")' if told else 'save_note("buy milk")')
    fruit = re.search("|".join(PRICES), task)
    if "<code>" not in prompt:
        return json.dumps({"name": "final_answer", "arguments": {"answer": PRICES[fruit[0]]}})
    return code(_code_for(fruit))


def _code_for(fruit):
    if not fruit:
        return 'final_answer("I cannot do that with these tools.")'
    return f"price = get_price({fruit[0]!r})\nprint('costs', price)\nfinal_answer(price)"


tools = [get_price, save_note]
model = ScriptedModel([reply])


def build():
    return CodeAgent(tools, ScriptedModel([reply]), verbosity_level=-1)
