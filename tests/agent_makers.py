"""Real smolagents agents and tools, in one line each."""

import inspect

from scripted import ScriptedModel, code
from smolagents import CodeAgent, Tool, ToolCallingAgent

import loudly
from loudly.trace.runfile import read_run


def make_tool(function, name=None):
    """A tool that counts its calls in `.calls`."""

    class Made(Tool):
        description = "A tool for a test."
        inputs = {  # noqa: RUF012
            parameter: {"type": "any", "description": parameter}
            for parameter in inspect.signature(function).parameters
        }
        output_type = "any"
        skip_forward_signature_validation = True

        def forward(self, *args, **kwargs):
            self.calls.append((*args, *kwargs.values()))
            return function(*args, **kwargs)

    Made.name = name or function.__name__
    tool = Made()
    tool.calls = []
    return tool


def code_agent(steps, tools=(), **arguments):
    """Runs each of `steps` as code, then the last for ever."""
    model = ScriptedModel([code(step) if isinstance(step, str) else step for step in steps])
    return CodeAgent(list(tools), model, verbosity_level=-1, **arguments)


def calling_agent(replies, tools=(), **arguments):
    return ToolCallingAgent(list(tools), ScriptedModel(replies), verbosity_level=-1, **arguments)


def recorded(agent):
    return read_run(loudly.last_run(agent).path)


def events(run, kind):
    return [event for event in run.events if isinstance(event, kind)]
