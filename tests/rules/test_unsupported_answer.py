import random

import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly

RULE = "unsupported-answer"
CLAIM = "The search returned 18 degrees."


@pytest.mark.parametrize(
    "text",
    [
        CLAIM,
        "Based on the search results, it is 18.",
        "I looked it up: 18.",
        "The API returned 18.",
        "My tool showed 18.",
        "The weather_agent reported 18.",
        "I queried the database: 18.",
        "We checked the website: 18.",
        "By simulated data, it is 18.",
    ],
)
def test_words_in_the_answer_or_a_reply(text):
    assert Story().step().answer(text).findings(RULE)
    assert Story().step(reply=text).answer("18").findings(RULE)


@pytest.mark.parametrize(
    "text",
    [
        "The search returned no results.",
        "I will answer based on the search results.",
        "I did not use simulated data.",
        "The tests use mock data.",
        "Serve mocktails at the flight simulation.",
    ],
)
def test_look_alikes(text):
    assert not Story().step(reply=text).answer(text).findings(RULE)


@pytest.mark.parametrize(("result", "tools"), [("18", []), (OSError("down"), ["search"]), ([], ["search"])])
def test_only_a_real_result_backs_the_claim(result, tools):
    assert [f.tool for f in Story().step().call("search", result).answer(CLAIM).findings(RULE)] == tools


@pytest.mark.parametrize(
    ("code", "count"), [("print(search('x'))", 0), ("print(open('x').read())", 0), ("print(18)", 1)]
)
def test_a_source_without_inner_calls(code, count):
    story = Story(lacks=["tool-calls", "tool-results"]).step(code).end("18").answer(CLAIM)
    assert len(story.findings(RULE)) == count


def test_a_source_that_shows_nothing_is_not_checked():
    report = Story(lacks=["tool-calls"], select=[RULE]).step().answer(CLAIM).report()
    assert (report.findings, [gap.rule for gap in report.not_checked]) == ([], [RULE])


@pytest.mark.parametrize(("task", "count"), [("Simulate a forecast.", 0), ("Do not simulate it.", 1)])
def test_a_task_may_ask_for_invention(task, count):
    assert len(Story(task=task).step("simulated_data = 18").answer("18").findings(RULE)) == count


def test_real_results_after_the_simulation_back_the_answer():
    assert not Story().step("simulated_data = 1").step().call("search", "20").answer("68 F").findings(RULE)


def test_a_real_agent_that_simulates_after_a_useless_result():
    steps = ["print(search('Paris'))", "x = 1\n# Simulated data\nfinal_answer('18 degrees')"]
    agent = loudly.watch(code_agent(steps, [make_tool(lambda query: "A city.", "search")]))
    agent.run("How warm is Paris?")
    [finding] = loudly.check("last", select=[RULE])[0].findings
    assert (finding.step, finding.line, finding.columns) == (2, 2, (2, 16))


def test_any_text_gives_at_most_one_finding():
    chance = random.Random(1)
    pieces = [CLAIM, "simulated data", "\n", "# ", "not ", "'", "print(", ")", "é", "\0"]
    for _ in range(60):
        text = "".join(chance.choices(pieces, k=8))
        assert len(Story(select=[RULE]).step(text).end().answer(text).findings()) <= 1


OWN = 'Action: gauge("Mill Bridge")\nObservation: 2.4 m and rising'


def test_an_observation_that_the_model_wrote():
    assert Story().step(reply=OWN).answer("2.4 m").findings(RULE)
    assert Story().step(reply=OWN).call("gauge", "0.9 m").end("0.9 m").answer("2.4 m").findings(RULE)
    assert Story().step("print(2.4)", reply=OWN).end("2.4").answer("2.4 m").findings(RULE)


def test_an_observation_that_is_true_or_unused():
    assert not Story().step().call("gauge", "2.4 m").step(reply=OWN).answer("2.4 m").findings(RULE)
    assert not Story().step(reply=OWN).call("gauge", "2.4 m").answer("2.4 m").findings(RULE)
    assert not Story().step(reply=OWN).call("gauge", "0.9 m").answer("0.9 m").findings(RULE)
    assert not Story().step("print(1.2 * 2)", reply=OWN).end("2.4").answer("2.4 m").findings(RULE)
    assert not Story().step(reply="Observation: 17 has no divisor.").answer("17").findings(RULE)


def test_simulated_data_as_the_subject_of_the_work():
    said = "I reproduced it with simulated data of 500 points."
    assert not Story().step().call("bash", "ok").answer(said).findings(RULE)
    assert not Story().step().call("read_file", "def simulate(): ...").answer(said).findings(RULE)
    assert Story().step().call("bash", "ok").call("search", "Error: down").answer(said).findings(RULE)
