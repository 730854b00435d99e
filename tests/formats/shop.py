"""The agents whose runs the fixtures hold. Old fixtures are resumed with these, so only add to them."""

from smolagents import CodeAgent, tool

from loudly.adapters.scripted import ScriptedModel, code

TASK = "What do three mangoes cost?"
LOOK_UP = code('price = get_price("mango")\nprint(price)')
ANSWER = code("final_answer(3 * price)")
PAGE = "Mangoes are picked green, and ripen on their way to the shop. " * 3
asked = []


@tool
def get_price(item: str) -> float:
    """Returns the price of one item.

    Args:
        item: Its name.
    """
    asked.append(item)
    return 7.25


@tool
def read_leaflet() -> str:
    """Returns the shop's leaflet."""
    return PAGE


def agent(*replies, **options):
    return CodeAgent([get_price, read_leaflet], ScriptedModel(replies), verbosity_level=-1, **options)


def script(task):
    return 21.75


def guess(task):
    return 20
