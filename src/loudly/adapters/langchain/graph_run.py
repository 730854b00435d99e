"""One run of a watched graph, seen from outside: its start, a further pass, and what follows a stop."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import nullcontext
from typing import Annotated, Any, Self, TypedDict
from uuid import uuid4

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp, GraphDrained
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.pregel import Pregel
from langgraph.types import Command, StateSnapshot

from loudly.adapters.langchain import values
from loudly.adapters.langchain.agent import GraphAgent
from loudly.adapters.langchain.callbacks import Recorder
from loudly.adapters.langchain.tool_nodes import tool_nodes
from loudly.adapters.loop_watcher import LoopWatcher
from loudly.adapters.reading import field
from loudly.adapters.timed_streams import until_deadline, until_deadline_async
from loudly.recorder import notes
from loudly.recorder.delegation import InsideTool
from loudly.recorder.stop import AgentHalt
from loudly.trace.builder import Briefing
from loudly.trace.events import ToolSpec

Graph = Pregel[Any, Any, Any, Any]


def keeps_messages(graph: Graph) -> bool:
    return "messages" in graph.channels


class GraphRun:
    def __init__(
        self, graph: Graph, watcher: LoopWatcher, tools: list[ToolSpec], given: Any, config: Any
    ) -> None:
        self._graph, self._watcher, self._given = graph, watcher, given
        self._config: RunnableConfig = config.copy() if config else {}
        own = graph.config or {}
        configured = {**own.get("configurable", {}), **self._config.get("configurable", {})}
        thread_id = configured.get("thread_id", field(self._config, "thread_id"))
        self._conversation = None if thread_id is None else str(thread_id)
        self.resumes = given is None or isinstance(given, Command)
        briefing = Briefing(task=values.task_in(given), tools=tools)
        with self._inside_outer_graph():
            self.loop = loop = watcher.new_loop(
                briefing, name=graph.name, conversation=self._conversation, has_history=self.resumes
            )
        # The latest checkpoint, if the graph keeps its own.
        self.thread: RunnableConfig | None = None
        if thread_id is not None and isinstance(graph.checkpointer, BaseCheckpointSaver):
            self.thread = {"configurable": _without_checkpoint(configured) | {"thread_id": thread_id}}
            if any(key.startswith("__pregel") for key in configured):
                self.thread = None
        self._agent = GraphAgent(lambda: loop, own.get("metadata", {}))
        options = watcher.setup.options
        self._recorder = Recorder(self._agent, keeps_model=options.on_stop == "answer")
        self._is_timed = options.max_seconds is not None and options.stop

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        refusal = self._recorder.refusal
        self._recorder.is_over = True
        if isinstance(error, GraphBubbleUp) and self._recorder.is_paused:
            self.loop.pause()
        elif isinstance(error, GraphDrained):
            self.loop.pause("it was drained")
        try:
            self._agent.end(refusal or error)
        finally:
            self._watcher.remember(self._conversation, self.loop)
        if refusal:
            raise refusal from None

    def resume_from(self, snapshot: StateSnapshot) -> None:
        self._agent.resume_from(snapshot.values)

    def config(self) -> RunnableConfig:
        """For the next pass. Our handler is first, so that the others see no start of what it refuses."""
        config, recorder = self._config.copy(), self._recorder
        if recorder.root is not None:
            config["configurable"] = _without_checkpoint(config.get("configurable", {}))
            config.pop("run_id", None)
        if self._outer is not None:
            config["run_id"] = run_id = config.get("run_id") or uuid4()
            self._outer.left_out.add(run_id)
        recorder.root = None
        if isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
            callbacks = config["callbacks"] = callbacks.copy()
            callbacks.handlers.insert(0, recorder)
            callbacks.inheritable_handlers.insert(0, recorder)
        else:
            config["callbacks"] = [recorder, *(callbacks or ())]
        return config

    def further_input(self) -> dict[str, Any] | None:
        """After a pass. If its answer is refused, the input with which the graph tries again."""
        loop, output = self.loop, self._recorder.state
        if self._recorder.is_paused:
            loop.pause()
            return None
        self._agent.answer(output, self._given)
        if self._agent.given_up or loop.live.nudge is None:
            loop.live.run.gate(loop.live.agent)
            return None
        if not (keeps_messages(self._graph) and (history := values.messages_in(output))):
            loop.live.stop_if_nudged()
            return None
        told = HumanMessage(loop.take_note() or "", name="loudly")
        if self.thread:
            return {"messages": [told]}
        return {**_as_dict(self._given), **_as_dict(output), "messages": [*history, told]}

    def timed(self, chunks: Iterator[Any]) -> Iterator[Any]:
        return until_deadline(self.loop, chunks) if self._is_timed else chunks

    def timed_async(self, chunks: Any) -> AsyncGenerator[Any, None]:
        return until_deadline_async(self.loop, chunks) if self._is_timed else chunks

    def is_stopped(self, error: BaseException) -> bool:
        """Whether the whole run is stopped, and this is its own graph."""
        if self.loop.manager is not None or not self.loop.has_started:
            return False
        self._agent.record_failures()
        if isinstance(error, AgentHalt):
            # No `ToolNode` was there to take the report of the agent that was to be stopped alone.
            self.loop.stop_with(error)
        self._recorder.is_over = self.loop.live.run.trip is not None
        return self._recorder.is_over

    def checkpoint_updates(
        self, snapshot: StateSnapshot, answers: list[AIMessage]
    ) -> Iterator[tuple[dict[str, Any] | None, str | None]]:
        """What leaves a stopped run's thread fit to go on, as the arguments of `update_state`."""
        if added := [*self._missing_results(snapshot.values), *answers]:
            yield {"messages": added}, self._writer(snapshot)
        if answers:
            yield None, END

    def _missing_results(self, state: Any) -> list[BaseMessage]:
        """Providers refuse a history in which a request has no result."""
        if (trip := self.loop.live.run.trip) is None:
            return []
        text = notes.missing_result(trip.rule)
        return [
            self._agent.results.get(call["id"] or "")
            or ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
            for call in values.open_requests(values.messages_in(state))
        ]

    def _writer(self, snapshot: StateSnapshot) -> str | None:
        """The node in whose name results are written, so that the graph goes on from there."""
        waiting, nodes = snapshot.next, [name for name, _ in tool_nodes(self._graph)]
        return next(iter([name for name in nodes if name in waiting] or nodes[:1] or waiting), None)

    def _history(self) -> list[BaseMessage]:
        return [*values.messages_in(self._recorder.state), *self._missing_results(self._recorder.state)]

    def closing_answer(self) -> AIMessage:
        def ask(prompt: str) -> BaseMessage:
            return self._model().invoke(self._closing_messages(prompt), self._plain_config())

        text = self.loop.live.closing_answer(self.loop.read_closing_reply, ask, self._recorder.model_name)
        return AIMessage(text, id=str(uuid4()))

    async def closing_answer_async(self) -> AIMessage:
        async def ask(prompt: str) -> BaseMessage:
            return await self._model().ainvoke(self._closing_messages(prompt), self._plain_config())

        text = await self.loop.live.closing_answer_async(
            self.loop.read_closing_reply, ask, self._recorder.model_name
        )
        return AIMessage(text, id=str(uuid4()))

    def closing_graph(self, answer: AIMessage) -> tuple[Graph, dict[str, Any], RunnableConfig]:
        """With its input and config. Its one node gives the answer, so that every mode of stream has it."""
        keys: dict[str, Any] = dict.fromkeys(self._graph.stream_channels_list, Any)
        schema = TypedDict("State", keys | {"messages": Annotated[list[Any], add_messages]})  # type: ignore[misc]
        builder = StateGraph(schema).add_node("loudly", lambda state: {"messages": [answer]})
        state = _as_dict(self._recorder.state) | {"messages": self._history()}
        state.pop("structured_response", None)
        graph = builder.add_edge(START, "loudly").compile(checkpointer=False, name=self._graph.name)
        graph.stream_mode = self._graph.stream_mode
        # With `version="v2"`, it gives the output the type of the user's state.
        graph._output_mapper = getattr(self._graph, "_output_mapper", None)
        return graph, state, self._plain_config()

    def _model(self) -> BaseChatModel:
        if self._recorder.model is None:
            raise LookupError("the graph has called no chat model")
        return self._recorder.model

    def _closing_messages(self, prompt: str) -> list[BaseMessage]:
        history = [each for each in self._history() if each.type != "system"]
        return [*self._recorder.system, *history, HumanMessage(prompt)]

    def _plain_config(self) -> RunnableConfig:
        config = self._config
        return {
            "callbacks": config.get("callbacks"),
            "tags": config.get("tags") or [],
            "metadata": config.get("metadata") or {},
        }

    def _inside_outer_graph(self) -> Any:
        """A watched graph that another runs records itself, as that one's sub-agent."""
        self._outer: Recorder | None = None
        for callbacks in (self._config.get("callbacks"), ensure_config().get("callbacks")):
            for handler in callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else ():
                parent_id = field(callbacks, "parent_run_id")
                if isinstance(handler, Recorder) and (parent := handler.runnables.get(parent_id)):
                    self._outer = handler
                    return nullcontext() if parent.is_in_tool else InsideTool(parent.agent.loop.live)
        return nullcontext()


def _without_checkpoint(configured: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in configured.items() if key != "checkpoint_id"}


def _as_dict(state: Any) -> dict[str, Any]:
    if isinstance(state, Command):
        return {}
    return dict(state if isinstance(state, dict) else getattr(state, "__dict__", {}))
