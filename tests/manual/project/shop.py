"""The same agent after a mango's price has changed."""

from smolagents import CodeAgent, tool

from loudly.adapters.smolagents.scripted import ScriptedModel


@tool
def get_price(fruit: str) -> float:
    """Returns the price of a fruit, in dollars.

    Args:
        fruit: The fruit's name, such as "mango".
    """
    return 8.0


def build():
    return CodeAgent([get_price], ScriptedModel(["A replay asks no model."]))
