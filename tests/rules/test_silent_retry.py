import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly

RULE = "silent-retry"
RETRY = (
    "for _ in range(3):\n    try:\n        r = fetch(1)\n        break\n    except Exception:\n        pass"
)
TESTED = "for _ in range(3):\n    r = fetch(1)\n    if not r.startswith('Error'):\n        break"


def step(code):
    return Story(tools=["fetch"]).step(code)


@pytest.mark.parametrize(
    ("code", "does"),
    [
        (RETRY, "retries"),
        ("try: r = fetch(1)\nexcept: r = None", "goes on"),
        ("try: fetch(1)\nexcept OSError: fetch(2)", "retries"),
        ("from contextlib import suppress\nwith suppress(Exception): fetch(1)", "goes on"),
        (
            "def safe(x):\n    try: return fetch(x)\n    except Exception: return None\nsafe(1); safe(2)",
            "goes on",
        ),
    ],
)
def test_fires_once(code, does):
    [finding] = step(code).end().findings()
    assert (finding.rule, finding.tool, finding.count, finding.waste) == (RULE, "fetch", 1, None)
    assert does in finding.message


@pytest.mark.parametrize(
    "code",
    [
        "try: fetch(1)\nexcept Exception: raise",
        "try: fetch(1)\nexcept Exception as e: print(e)",
        "try: fetch(1)\nexcept Exception as e: errors = [str(e)]\nprint(errors)",
        "try: fetch(1)\nfinally: pass",
        "r = fetch(1)\ntry: float(r)\nexcept Exception: pass",
        "try: float(fetch(1))\nexcept ValueError: pass",
    ],
)
def test_look_alikes(code):
    assert step(code).end().findings(RULE) == []


@pytest.mark.parametrize(("output", "hidden"), [("7", [2]), ("Error: busy\nError: busy\n7", [])])
def test_returned_failures(output, hidden):
    run = (
        step(TESTED).call("fetch", "Error: busy").call("fetch", "Error: busy").call("fetch", "7").end(output)
    )
    assert [finding.waste.hidden_failures for finding in run.findings(RULE)] == hidden


def test_a_real_agent_hides_two_failures():
    def fetch(number):
        if len(tool.calls) < 3:
            raise ConnectionError("reset")
        return 7

    tool = make_tool(fetch)
    agent = loudly.watch(code_agent([RETRY + "\nfinal_answer(r)"], [tool]), stop=False)
    assert agent.run("Fetch it.") == 7
    [finding] = [finding for finding in loudly.last_run(agent).findings if finding.rule == RULE]
    assert (finding.line, finding.waste.hidden_failures) == (5, 2)
    assert "2 failures hidden" in finding.message


@pytest.mark.parametrize(("result", "fires"), [("Error: busy", True), (7, False)])
def test_a_handler_that_hid_nothing_is_no_finding(result, fires):
    run = Story().step("try:\n    price('a')\nexcept Exception:\n    pass").call("price", result).end("")
    assert bool(run.findings(RULE)) is fires
