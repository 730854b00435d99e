"""An error names an earlier step by the number that the recording gave it."""

from agent_makers import code_agent

import loudly


def test_a_managed_agents_steps_are_counted():
    helper = code_agent(["final_answer(1)"], name="helper", description="Helps.")
    steps = ["helper('go')", "def f():\n    return 1 / 0", "f()", "final_answer(1)"]
    agent = code_agent(steps, managed_agents=[helper])
    with loudly.Sandbox(unconfined=True) as box:
        loudly.watch(agent, sandbox=box).run("Divide.")
    (error,) = [step.error for step in agent.memory.steps if getattr(step, "error", None)]
    assert "line 2 of step 3" in str(error)
