import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from frameworks.script import CACHED, INPUT, MODEL, OUTPUT, Driver, in_daemon_thread, run_async
from pydantic_ai import Agent, DeferredToolRequests, Tool, ToolDenied, UsageLimitExceeded, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.usage import RequestUsage


class Stream(StreamedResponse):
    model_name, provider_name, provider_url, timestamp = MODEL, "scripted", None, None

    async def _get_event_iterator(self):
        response = await self.respond()
        self._usage, self.finish_reason = response.usage, response.finish_reason
        for at, part in enumerate(response.parts):
            yield self._parts_manager.handle_part(vendor_part_id=at, part=part)


class ScriptedModel(Model):
    model_name, system = MODEL, "scripted"

    def __init__(self, script):
        super().__init__()
        self.script = script

    async def request(self, messages, model_settings, model_request_parameters):
        texts = [
            str(getattr(part, "content", None) or getattr(part, "args", ""))
            for message in messages
            for part in message.parts
        ]
        turn = await in_daemon_thread(lambda: self.script.next(texts))
        calls = [("final_result", turn.fields)] if turn.fields else turn.calls
        parts = [] if turn.text is None else [TextPart(turn.text)]
        parts += [ToolCallPart(name, json.dumps(given), self.script.call_id()) for name, given in calls]
        usage = RequestUsage(input_tokens=INPUT, cache_read_tokens=CACHED, output_tokens=OUTPUT)
        return ModelResponse(parts, usage=usage, model_name=MODEL, finish_reason=turn.finish_reason)

    @asynccontextmanager
    async def request_stream(self, messages, model_settings, model_request_parameters, run_context=None):
        stream = Stream(model_request_parameters)
        stream.timestamp = datetime.now(UTC)
        stream.respond = lambda: self.request(messages, model_settings, model_request_parameters)
        yield stream


class TellsOfErrors(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, error, **_):
        return f"It went wrong: {error}"


class PydanticAI(Driver):
    ways = ("run_sync", "run", "run_stream", "run_stream_sync", "run_stream_events", "iter")
    agent_type = "pydantic-ai"
    lacks = dict.fromkeys(
        [("refusing answers", "run_stream"), ("refusing answers", "run_stream_sync")],
        "the caller has the answer before it can be judged",
    )
    step_limit_error = UsageLimitExceeded

    def build(self, script, tools=(), *, name=None, output_type=None, needs_approval=(), url=None, mcp=None):
        model, toolsets = ScriptedModel(script), []
        if url:
            from pydantic_ai.models.openai import OpenAIChatModel
            from pydantic_ai.providers.openai import OpenAIProvider

            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key="unused"))
        if mcp:
            from fastmcp.client.transports import StdioTransport
            from pydantic_ai.mcp import MCPToolset

            toolsets = [MCPToolset(StdioTransport(mcp[0], mcp[1:], keep_alive=False))]
        return Agent(
            model,
            name=name,
            instructions="Be brief.",
            tools=[Tool(tool, requires_approval=tool.__name__ in needs_approval) for tool in tools],
            toolsets=toolsets,
            output_type=[str, DeferredToolRequests] if needs_approval else output_type or str,
            retries=20,
            capabilities=[TellsOfErrors()],
        )

    def run(self, agent, task, way=None, *, max_steps=None):
        given = {"usage_limits": UsageLimits(request_limit=max_steps or 20)}
        if way == "run_stream_sync":
            with agent.run_stream_sync(task, **given) as stream:
                return stream.get_output()
        if way in (None, "run_sync"):
            result = agent.run_sync(task, **given)
            return result if isinstance(result.output, DeferredToolRequests) else result.output
        return run_async(getattr(self, f"_{way}")(agent, task, given))

    def run_many(self, agent, tasks):
        async def run_all():
            runs = (self._run(agent, task, {}) for task in tasks)
            return await asyncio.gather(*runs, return_exceptions=True)

        return run_async(run_all())

    def approve(self, agent, paused):
        results = paused.output.build_results(approve_all=True)
        return agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results).output

    def reject(self, agent, paused, reason):
        denials = {request.tool_call_id: ToolDenied(reason) for request in paused.output.approvals}
        results = paused.output.build_results(approvals=denials)
        return agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results).output

    def as_tool(self, agent):
        def ask_helper(task: str) -> str:
            """Hands a task to the helper."""
            # pydantic-ai refuses `run_sync` inside one of its own tools.
            return self.run(agent, task, "run")

        return ask_helper

    async def _run(self, agent, task, given):
        return (await agent.run(task, **given)).output

    async def _run_stream(self, agent, task, given):
        async with agent.run_stream(task, **given) as stream:
            return await stream.get_output()

    async def _run_stream_events(self, agent, task, given):
        async with agent.run_stream_events(task, **given) as events:
            return [event async for event in events][-1].result.output

    async def _iter(self, agent, task, given):
        async with agent.iter(task, **given) as run:
            async for _ in run:
                pass
        return run.result.output


DRIVER = PydanticAI()
