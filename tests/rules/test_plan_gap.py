import random

import pytest
from agent_makers import code_agent
from story import Story

import loudly
from loudly.trace.events import ToolSpec

TOOLS = ["get_price", "get_tax", ToolSpec(name="web_agent", is_agent=True)]


def planned(*steps, **arguments):
    story = Story(**{"tools": TOOLS, **arguments})
    story.build.plan("\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)))
    return story


def priced(story):
    return story.step("print(get_price('mango'))").call("get_price", 7, item="mango").end("7")


def test_a_named_tool_that_never_runs():
    story = priced(planned("Use `get_price`", "Use get_tax for the rate")).answer("8")
    [finding] = story.findings("plan-gap")
    assert finding.message == 'planned and never run: "Use get_tax for the rate"; executed: `get_price`'
    assert finding.tool == "get_tax"


@pytest.mark.parametrize(
    "step",
    [
        "If that fails, use `get_tax`",
        "Use get_price or get_tax",
        "Think about the rate",
        "Find the largest",
        "Save the price in a variable",
        "Use the `final_answer` tool",
    ],
)
def test_no_gap(step):
    assert not priced(planned("Use `get_price`", step)).answer("8").findings("plan-gap")


def test_a_run_that_ends_early_has_no_gap():
    assert not priced(planned("Use get_tax")).answer("8", made_up=True).findings("plan-gap")
    story = priced(planned("Use get_tax"))
    story.build.crash("killed")
    assert not story.findings("plan-gap")


def test_a_re_plan_may_drop_only_what_was_done():
    story = priced(planned("Use get_price on the mango", "Email Bob"))
    story.build.plan("1. Give the answer")
    [finding] = story.answer("7").findings("plan-gap")
    assert finding.message.startswith('dropped by a re-plan before it ran: "Email Bob";')
    assert len(finding.events) == 2


@pytest.mark.parametrize(("code", "gaps"), [("print(web_agent(task='x'))", 0), ("# web_agent(task='x')", 1)])
@pytest.mark.parametrize("step", ["Ask web_agent for the list", "Get the list: send a task to the web agent"])
def test_calls_are_read_from_the_code_where_the_source_lacks_them(step, code, gaps):
    story = planned(step, tools=(), lacks=["tool-calls", "tool-results"])
    assert len(story.step(code).end().answer("7").findings("plan-gap")) == gaps


@pytest.mark.parametrize(("then", "lines"), [("final_answer(1)", [2]), ("final_answer(helper(task))", [])])
def test_a_request_that_is_printed_and_not_sent(then, lines):
    helper = code_agent(["final_answer(3)"], name="helper", description="Finds things.")
    steps = ["task = 'Please find the height of the tower'  # for helper\nprint(task)", then]
    agent = loudly.watch(code_agent(steps, managed_agents=[helper]))
    agent.run("How tall is the tower?")
    assert [f.line for f in loudly.check("last")[0].findings if f.rule == "plan-gap"] == lines


@pytest.mark.parametrize("answers", [True, False])
def test_a_hand_written_loop(answers):
    def search():
        return "found"

    with loudly.AgentTrace("job") as trace:
        trace.log("plan", steps=["search", "run the tests", "summarize"])
        trace.tool(search)()
        if answers:
            trace.log("answer", text="7")
    [finding] = loudly.check(trace.run_id, select=["plan-gap"])[0].findings
    assert finding.message == 'planned and never run: "run the tests"; executed: `search`'


def test_a_tool_is_a_gap_just_when_it_was_planned_and_not_called():
    chance, names = random.Random(1), [f"get_{letter}" for letter in "abcde"]
    for _ in range(30):
        wanted, called = chance.sample(names, 3), chance.sample(names, 3)
        story = planned(*(f"Use `{name}`" for name in wanted), tools=names).step()
        for name in called:
            story.call(name, name)
        assert sum(f.count for f in story.answer("7").findings("plan-gap")) == len({*wanted} - {*called})
