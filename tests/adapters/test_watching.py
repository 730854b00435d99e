"""`watch` finds the adapter by the agent's type."""

import subprocess
import sys

import pytest
from agent_makers import code_agent
from smolagents import CodeAgent

import loudly

ANOTHER_FRAMEWORK = """
import sys, types
import loudly
from loudly.adapters import base, watching

def attach(agent, setup, sandbox):
    base.BaseWatcher(agent).setup = setup
    return agent

sys.modules["toy_adapter"] = types.SimpleNamespace(attach=attach)
watching._ADAPTERS["toy", "Agent"] = "toy_adapter"
agent = type("Agent", (), {"__module__": "toy.core"})()
assert loudly.watch(agent, max_tokens=7) is agent
print(base.BaseWatcher.find(agent).setup.options.max_tokens, "smolagents" in sys.modules)
"""


def test_another_framework_is_watched_without_importing_smolagents(tmp_path):
    command = [sys.executable, "-c", ANOTHER_FRAMEWORK]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["7", "False"], done.stderr


def test_a_subclass_of_the_users_is_watched():
    class Mine(CodeAgent):
        pass

    agent = loudly.watch(Mine([], code_agent(["final_answer(1)"]).model, verbosity_level=-1))
    assert agent.run("Go.") == 1
    assert loudly.last_run(agent).steps == 1


@pytest.mark.parametrize("stranger", [None, CodeAgent, type("MultiStepAgent", (), {})()])
def test_anything_else_is_pointed_to_agent_trace(stranger):
    with pytest.raises(TypeError, match="AgentTrace"):
        loudly.watch(stranger)
