import pytest
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent, ToolCallingAgent, tool

from loudly.wording.errors import classify


@tool
def explode() -> str:
    """Fails."""
    raise ValueError("no")


def first_error(agent_class, reply, **options):
    agent = agent_class([explode], ScriptedModel([reply]), max_steps=1, verbosity_level=-1, **options)
    agent.run("go")
    step = agent.memory.steps[1]
    found = classify(step.error.message, type(step.error).__name__, step.code_action or "")
    assert classify(step.error.message, None, step.code_action or "") == found
    return found


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("I do not know what to write!", ("parsing", None, None)),
        (code("a = 1\nb = = 2"), ("syntax", "SyntaxError", 2)),
        (code("# explode()\nexplode()"), ("runtime", "ValueError", 2)),
        (code("a = 1\n\nimport os"), ("policy", "InterpreterError", 3)),
        (code("raise ValueError('Import of x is wrong')"), ("runtime", "ValueError", 1)),
        (code("print(missing)"), ("runtime", "InterpreterError", 1)),
    ],
)
def test_errors_of_a_code_agent(reply, expected):
    assert first_error(CodeAgent, reply) == expected


def test_errors_of_a_tool_calling_agent():
    assert first_error(ToolCallingAgent, tool_call("explode")) == ("tool", "ValueError", None)
    assert first_error(ToolCallingAgent, tool_call("absent")) == ("tool", None, None)


def test_a_refused_answer():
    checks = [lambda answer, memory, agent: False]
    assert first_error(CodeAgent, code("final_answer(1)"), final_answer_checks=checks)[0] == "check"


def test_a_limit():
    assert classify("Code execution exceeded the maximum execution time of 30 seconds")[0] == "limit"
