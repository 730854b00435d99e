import asyncio
import json
from contextlib import AsyncExitStack

from agents import Agent, MaxTurnsExceeded, Model, RunConfig, Runner, Usage, function_tool, testing
from frameworks.script import CACHED, INPUT, MODEL, OUTPUT, Driver, in_daemon_thread, run_async
from openai.types.responses.response_usage import InputTokensDetails

CONFIG = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")


def texts_of(items):
    return [str(item.get("content") or item.get("output") or item.get("arguments")) for item in items]


def output_of(turn, script):
    text = json.dumps(turn.fields) if turn.fields else turn.text
    said = [] if text is None else [testing.assistant_message(text)]
    return said + [testing.function_call(*each, call_id=script.call_id()) for each in turn.calls]


class ScriptedModel(Model):
    """The SDK's own scripted model makes each response, and its stream."""

    model = MODEL

    def __init__(self, script):
        self.script = script

    async def get_response(self, system_instructions, input, *given, **named):
        return await (await self._next(input)).get_response(system_instructions, input, *given, **named)

    async def stream_response(self, system_instructions, input, *given, **named):
        model = await self._next(input)
        async for event in model.stream_response(system_instructions, input, *given, **named):
            yield event

    async def _next(self, items):
        turn = await in_daemon_thread(lambda: self.script.next(texts_of(items)))
        cached = InputTokensDetails.model_construct(cached_tokens=CACHED, cache_write_tokens=0)
        usage = Usage(requests=1, input_tokens=INPUT, input_tokens_details=cached, output_tokens=OUTPUT)
        output = turn if isinstance(turn, list) else output_of(turn, self.script)
        return testing.ScriptedModel([testing.ModelStep(output, usage)])


class OpenAIAgents(Driver):
    ways = ("run_sync", "run", "run_streamed")
    agent_type = "OpenAI Agents"
    lacks = {"cut replies": "the SDK drops the `finish_reason` of a chat completion that has text"}  # noqa: RUF012
    step_limit_error = MaxTurnsExceeded

    def build(self, script, tools=(), *, name=None, output_type=None, needs_approval=(), url=None, mcp=None):
        model, servers = ScriptedModel(script), []
        if url:
            from agents import OpenAIChatCompletionsModel
            from openai import AsyncOpenAI

            model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key="unused"))
        if mcp:
            from agents.mcp import MCPServerStdio

            command = {"command": mcp[0], "args": mcp[1:]}
            servers = [MCPServerStdio(command, client_session_timeout_seconds=120)]
        return Agent(
            name or "agent",
            model=model,
            instructions="Be brief.",
            tools=[function_tool(tool, needs_approval=tool.__name__ in needs_approval) for tool in tools],
            mcp_servers=servers,
            output_type=output_type,
        )

    def run(self, agent, task, way=None, *, max_steps=None, **given):
        result = self.result(agent, task, way, max_turns=max_steps or 20, **given)
        return result if result.interruptions else result.final_output

    def result(self, agent, task, way=None, **given):
        given.setdefault("run_config", CONFIG)
        if way == "run_sync":
            return Runner.run_sync(agent, task, **given)
        return run_async(self._result(agent, task, way, given))

    def run_many(self, agent, tasks):
        async def answer(task):
            return (await Runner.run(agent, task, run_config=CONFIG)).final_output

        async def run_all():
            return await asyncio.gather(*map(answer, tasks), return_exceptions=True)

        return run_async(run_all())

    def approve(self, agent, paused, way=None):
        state = paused.to_state()
        for request in paused.interruptions:
            state.approve(request)
        return self.run(agent, state, way)

    def reject(self, agent, paused, reason):
        state = paused.to_state()
        for request in paused.interruptions:
            state.reject(request, rejection_message=reason)
        return self.run(agent, state)

    async def _result(self, agent, task, way, given):
        async with AsyncExitStack() as servers:
            for server in agent.mcp_servers:
                await servers.enter_async_context(server)
            if way != "run_streamed":
                return await Runner.run(agent, task, **given)
            result = Runner.run_streamed(agent, task, **given)
            async for _ in result.stream_events():
                pass
            return result


DRIVER = OpenAIAgents()
