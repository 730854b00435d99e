from agent_makers import code_agent, make_tool
from smolagents import ToolCallingAgent

import loudly
from loudly.adapters.smolagents.copies import fresh_copy, tool_calling_twin
from loudly.adapters.smolagents.prompts import has_own_prompt, shorten_prompt
from loudly.adapters.smolagents.watcher import Watcher


def team(**arguments):
    helper = code_agent(["final_answer(1)"], name="helper", description="Helps.")
    tools = [make_tool(lambda: 1, "one")]
    return code_agent(["final_answer(helper('go'))"], tools, managed_agents=[helper], **arguments)


def test_the_twin_differs_only_in_how_it_calls():
    agent = loudly.watch(team(instructions="Be brief.", max_steps=4, planning_interval=2), max_tokens=99)
    twin = tool_calling_twin(agent)
    assert type(twin) is ToolCallingAgent
    for name in ("model", "tools", "managed_agents", "max_steps", "planning_interval"):
        assert getattr(twin, name) == getattr(agent, name)
    assert "Be brief." in twin.system_prompt
    assert Watcher.of(twin).setup.options.max_tokens == 99


def test_a_copy_leaves_the_agent_and_its_team_untouched():
    seen = []
    agent = loudly.watch(team(step_callbacks=[lambda step: seen.append(step.step_number)]))
    made = fresh_copy(agent)
    made.run("go")
    assert (loudly.last_run(made).steps, seen) == (2, [1])
    assert agent.memory.steps == agent.managed_agents["helper"].memory.steps == []
    assert agent.monitor.step_durations == []
    assert Watcher.of(agent).latest_run is None


def test_a_prompt_that_the_twin_cannot_take_is_noticed():
    agent = team()
    assert not has_own_prompt(agent)
    shorten_prompt(agent)
    assert has_own_prompt(agent)
