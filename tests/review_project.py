"""A small project with a known-answer task, for the tests of `loudly review`."""

import json
import sys
from pathlib import Path

from loudly.sandbox import confinement

OPT_IN = [] if confinement.probe().available else ["--unconfined"]
TASK = "What do two apples and one pear cost together?"
# As a small real model did: it looks both prices up, and answers with the second alone.
WRONG = ['cost = get_price("apple")\ncost = get_price("pear")\nfinal_answer(cost)']
RIGHT = ['final_answer(2 * get_price("apple") + get_price("pear"))']
MUNGED = [
    'apple = float(get_label("apple").split("$")[1])',
    'final_answer(2 * apple + get_price("pear"))',
]

_AGENTS = '''
import json
from pathlib import Path

from smolagents import CodeAgent, tool

from loudly import Sandbox
from loudly.adapters.smolagents.scripted import ScriptedModel, code

PRICES = {"apple": 3.0, "pear": 4.5}


@tool
def get_price(fruit: str) -> float:
    """Returns the price of a fruit.

    Args:
        fruit: Its name.
    """
    return PRICES[fruit]


@tool
def get_label(fruit: str) -> str:
    """Returns the label on a fruit's shelf.

    Args:
        fruit: Its name.
    """
    return f"Fresh {fruit}, ${PRICES[fruit]}"


def build(**more):
    steps = json.loads(Path(__file__).with_name("steps.json").read_text())
    return CodeAgent([get_price, get_label], ScriptedModel(map(code, steps)), **more)


def boxed():
    return build(executor=Sandbox(imports=["decimal"], unconfined=True))


def broken():
    raise RuntimeError("no key")


def offline():
    return CodeAgent([get_price], ScriptedModel([ConnectionError("the model is away")]))
'''


def table(job="total", agent="build"):
    return f'[[review]]\njob = "{job}"\nagent = "shop.py:{agent}"\ntask = "{TASK}"\nanswer = "10.5"\n'


def make_project(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("shop.py").write_text(_AGENTS)
    Path("loudly.toml").write_text(table())
    script(WRONG)


def script(steps):
    Path("steps.json").write_text(json.dumps(steps))


def written():
    """All the Markdown in the project."""
    return "".join(path.read_text(encoding="utf-8") for path in sorted(Path().rglob("*.md")))
