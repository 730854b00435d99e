import inspect

from frameworks.script import CACHED, INPUT, MODEL, OUTPUT, Driver
from smolagents import OpenAIModel, Tool, ToolCallingAgent
from smolagents.models import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction
from smolagents.monitoring import TokenUsage

from loudly.adapters.smolagents.model_calls import content_text
from loudly.adapters.smolagents.scripted import ScriptedModel

_TYPES = {str: "string", int: "integer"}


def as_smolagents_tool(function):
    class Made(Tool):
        name, description, output_type = function.__name__, function.__doc__, "any"
        inputs = {  # noqa: RUF012
            name: {"type": _TYPES[parameter.annotation], "description": name}
            for name, parameter in inspect.signature(function).parameters.items()
        }
        skip_forward_signature_validation = True
        forward = staticmethod(function)

    return Made()


def scripted_model(script):
    def reply(messages):
        turn = script.next([content_text(message.content) for message in messages])
        calls = [
            ChatMessageToolCall(ChatMessageToolCallFunction(given, name), script.call_id(), "function")
            for name, given in turn.calls or [("final_answer", {"answer": turn.text})]
        ]
        usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "cached_tokens": CACHED}
        return ChatMessage("assistant", turn.text or "", calls, {"usage": usage}, TokenUsage(INPUT, OUTPUT))

    model = ScriptedModel([reply])
    model.model_id = MODEL
    return model


class Smolagents(Driver):
    ways = ("run", "stream")
    agent_type = "ToolCallingAgent"
    lacks = {  # noqa: RUF012
        "async tools": "smolagents has none",
        "approval": "smolagents has no pause",
        "many at once": "an agent has one memory",
        "output types": "an answer is whatever `final_answer` is given",
        "rejected requests": "they are recorded as the step's error",
        "mcp": "smolagents' client needs mcpadapt, which is not installed",
        "refusals": "everything works",
    }

    def build(self, script, tools=(), *, name=None, url=None):
        model = OpenAIModel(MODEL, api_base=url, api_key="unused") if url else scripted_model(script)
        return ToolCallingAgent(list(map(as_smolagents_tool, tools)), model, name=name, verbosity_level=-1)

    def run(self, agent, task, way=None, *, max_steps=None):
        if way == "stream":
            agent.stream_outputs = isinstance(agent.model, OpenAIModel)
            return list(agent.run(task, stream=True, max_steps=max_steps))[-1].output
        return agent.run(task, max_steps=max_steps)

    def run_many(self, agent, tasks):
        return [self.run(agent, task) for task in tasks]


DRIVER = Smolagents()
