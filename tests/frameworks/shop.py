"""The tools that the tests give their agents, and how they read a run."""

import pytest

import loudly
from loudly.trace.runfile import read_run

TASK = "What do apples cost?"
ANSWER = "Apples cost 3 euros."


class Shop:
    def __init__(self):
        calls = self.calls = []

        def get_price(item: str) -> str:
            """Gives the price of an item."""
            calls.append(item)
            return f"{item} cost 3 euros"

        def save_note(text: str) -> str:
            """Saves a note."""
            calls.append(text)
            raise OSError("the disk is full")

        def send_mail(to: str) -> str:
            """Sends a mail."""
            calls.append(to)
            return "sent"

        self.tools = [get_price, save_note, send_mail]


def recorded(agent, kind=None):
    run = read_run(loudly.last_run(agent).path)
    return run if kind is None else [event for event in run.events if type(event) is kind]


def stopped(driver, agent, way=None, task=TASK):
    """Runs it, and gives the `Tripped`, once `check` has found the same in the run's file."""
    with pytest.raises(loudly.Tripped) as caught:
        driver.run(agent, task, way)
    [report] = loudly.check(caught.value.path)
    assert report.outcome == "stopped"
    assert caught.value.rule in [finding.rule for finding in report.findings if finding.severity == "error"]
    return caught.value
