import json
from typing import Any
from uuid import uuid4

from frameworks.script import CACHED, INPUT, MODEL, OUTPUT, Driver, in_daemon_thread, run_async
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphBubbleUp, GraphRecursionError
from langgraph.types import Command


class ScriptedModel(BaseChatModel):
    script: Any
    model_name: str = MODEL

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, tools=(), **_):
        texts = [each.text + json.dumps(getattr(each, "tool_calls", "") or "") for each in messages]
        turn = self.script.next(texts)
        calls = [(tools[-1]["function"]["name"], turn.fields)] if turn.fields else turn.calls
        usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        reply = AIMessage(
            turn.text or "",
            tool_calls=[{"name": name, "args": given, "id": self.script.call_id()} for name, given in calls],
            usage_metadata=usage | {"input_token_details": {"cache_read": CACHED}},
            response_metadata={"finish_reason": turn.finish_reason},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, tools=(), **_):
        return await in_daemon_thread(lambda: self._generate(messages, stop, tools))


class TellsOfErrors(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return self.tell(request, error)

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return self.tell(request, error)

    def tell(self, request, error):
        if isinstance(error, GraphBubbleUp):
            raise error
        return ToolMessage(f"It went wrong: {error}", tool_call_id=request.tool_call["id"], status="error")


def asking(task):
    return {"messages": [{"role": "user", "content": task}]}


def answer_of(state):
    return state.get("structured_response") or state["messages"][-1].text


class LangChain(Driver):
    ways = ("invoke", "ainvoke", "stream", "astream", "astream_events", "batch")
    agent_type = "LangGraph"
    step_limit_error = GraphRecursionError

    def build(self, script, tools=(), *, name=None, output_type=None, needs_approval=(), url=None, mcp=None):
        model, middleware = ScriptedModel(script=script), [TellsOfErrors()]
        if url:
            from langchain_openai import ChatOpenAI

            model = ChatOpenAI(model=MODEL, base_url=url, api_key="unused", stream_usage=True)
        if mcp:
            tools = run_async(_mcp_tools(mcp))
        if needs_approval:
            middleware.append(HumanInTheLoopMiddleware(dict.fromkeys(needs_approval, True)))
        agent = create_agent(
            model,
            tools,
            name=name,
            system_prompt="Be brief.",
            middleware=middleware,
            response_format=output_type and ToolStrategy(output_type),
            checkpointer=InMemorySaver() if needs_approval else None,
        )
        # MCP tools are async only.
        return agent.with_config(metadata={"way": "ainvoke"}) if mcp else agent

    def run(self, agent, task, way=None, *, max_steps=None):
        way = way or agent.config["metadata"].get("way", "invoke")
        config = {"recursion_limit": 2 * (max_steps or 20)}
        if agent.checkpointer:
            config["configurable"] = {"thread_id": str(uuid4())}
        if way == "invoke":
            state = agent.invoke(asking(task), config)
        elif way == "stream":
            *_, state = agent.stream(asking(task), config, stream_mode="values")
        elif way == "batch":
            [state] = agent.batch([asking(task)], config)
        else:
            state = run_async(getattr(self, f"_{way}")(agent, asking(task), config))
        return config if "__interrupt__" in state else answer_of(state)

    def run_many(self, agent, tasks):
        states = run_async(agent.abatch([asking(task) for task in tasks], return_exceptions=True))
        return [state if isinstance(state, Exception) else answer_of(state) for state in states]

    def approve(self, agent, paused):
        return answer_of(agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), paused))

    def reject(self, agent, paused, reason):
        decisions = [{"type": "reject", "message": reason}]
        return answer_of(agent.invoke(Command(resume={"decisions": decisions}), paused))

    async def _ainvoke(self, agent, given, config):
        return await agent.ainvoke(given, config)

    async def _astream(self, agent, given, config):
        parts = agent.astream(given, config, stream_mode=["messages", "values"], version="v2")
        return [part["data"] async for part in parts if part["type"] == "values"][-1]

    async def _astream_events(self, agent, given, config):
        return [event async for event in agent.astream_events(given, config)][-1]["data"]["output"]


async def _mcp_tools(command):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(StdioTransport(command[0], command[1:], keep_alive=False)) as adapter:
        return await adapter.list_tools()


DRIVER = LangChain()
