"""The callback handler of one run. It finds the graph that each call belongs to, and tells its agent."""

import inspect
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langgraph.callbacks import GraphCallbackHandler, GraphInterruptEvent
from langgraph.errors import GraphRecursionError

from loudly.adapters.langchain import values
from loudly.adapters.langchain.agent import GraphAgent
from loudly.adapters.reading import field
from loudly.recorder.stop import Halt
from loudly.settings import SettingsError
from loudly.trace.builder import Briefing
from loudly.trace.events import ToolSpec

_LIMIT_NODES = ("ModelCallLimitMiddleware", "ToolCallLimitMiddleware")


@dataclass(slots=True)
class OpenRunnable:
    """A chain, a tool or a retriever that is under way."""

    agent: GraphAgent
    is_in_tool: bool = False
    name: str = ""
    given: Any = None
    is_graph: bool = False


class Recorder(GraphCallbackHandler):
    raise_error = run_inline = True

    def __init__(self, agent: GraphAgent, keeps_model: bool) -> None:
        self.agent = agent
        # What is not in here belongs to a watched graph inside this one, which has its own recorder.
        self.runnables: dict[UUID | None, OpenRunnable] = {}
        self.left_out: set[UUID] = set()
        self.root: UUID | None = None
        # The latest whole state of the graph that a callback saw.
        self.state: Any = None
        self.is_paused = self.is_over = False
        self.refusal: SettingsError | None = None
        # For a closing answer.
        self.model: BaseChatModel | None = None
        self.model_name: str | None = None
        self.system: list[BaseMessage] = []
        self._keeps_model = keeps_model
        self._models: dict[UUID, GraphAgent] = {}
        self._lock = threading.RLock()

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **about: Any
    ) -> None:
        if self.root is None:
            self.root, self.runnables[run_id] = run_id, OpenRunnable(self.agent, is_graph=True)
            return
        if (parent := self.runnables.get(parent_run_id)) is None or run_id in self.left_out:
            return
        if any(tag.startswith("graph:step:") for tag in about.get("tags") or ()):
            self._begin_node(parent, inputs, about.get("metadata") or {})
        self.runnables[run_id] = OpenRunnable(
            parent.agent, parent.is_in_tool, about.get("name") or "", inputs
        )

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        if (runnable := self.runnables.pop(run_id, None)) is None:
            return
        agent = runnable.agent
        agent.record_failures(run_id)
        if run_id == self.root:
            self.state = outputs
        elif runnable.is_graph and agent.has_loop:
            try:
                agent.answer(outputs, runnable.given)
            finally:
                agent.end(None)
        elif runnable.name.startswith(_LIMIT_NODES) and field(outputs, "jump_to") == "end":
            agent.given_up = GraphRecursionError(runnable.name)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        runnable = self.runnables.pop(run_id, None)
        if runnable and runnable.is_graph and run_id != self.root and runnable.agent.has_loop:
            try:
                runnable.agent.end(error)
            except Halt:
                if not isinstance(error, Halt):
                    raise

    def on_interrupt(self, event: GraphInterruptEvent) -> None:
        self.is_paused |= event.run_id == self.root

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: Sequence[Sequence[BaseMessage]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **about: Any,
    ) -> None:
        if (runnable := self.runnables.get(parent_run_id)) is None:
            return
        metadata, params = about.get("metadata") or {}, about.get("invocation_params") or {}
        model = metadata.get("ls_model_name") or params.get("model") or params.get("model_name")
        is_aside = runnable.is_in_tool or "lc_internal_call" in metadata
        if self._keeps_model and runnable.agent is self.agent and not is_aside:
            self.model, self.model_name = _calling_model(), model
            self.system = [each for each in messages[0] if each.type == "system"]
        try:
            with self._lock:
                if is_aside:
                    runnable.agent.begin_aside(run_id, model)
                else:
                    runnable.agent.begin_model(run_id, model, messages[0], params.get("tools") or ())
        except SettingsError as error:
            # Middleware would try again, and then make an answer of the error.
            self.refusal = error
            raise Halt(str(error)) from None
        self._models[run_id] = runnable.agent

    def on_llm_start(self, serialized: Any, prompts: list[str], **about: Any) -> None:
        self.on_chat_model_start(serialized, [[]], **about)

    def on_llm_end(self, response: LLMResult | BaseException, *, run_id: UUID, **_: Any) -> None:
        if agent := self._models.pop(run_id, None):
            with self._lock:
                agent.end_model(run_id, response)
            self._refuse_if_over()

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_llm_end(error, run_id=run_id)

    def on_tool_start(
        self,
        serialized: Any,
        input_str: str,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **about: Any,
    ) -> None:
        if (parent := self.runnables.get(parent_run_id)) is None:
            return
        spec = ToolSpec(name=serialized["name"], description=serialized.get("description") or "")
        arguments = {"0": input_str} if about.get("inputs") is None else about["inputs"]
        with self._lock:
            parent.agent.begin_tool(run_id, parent_run_id, spec, arguments, about.get("tool_call_id"))
        self.runnables[run_id] = OpenRunnable(parent.agent, is_in_tool=True)

    def on_tool_end(self, output: Any, *, run_id: UUID, error: BaseException | None = None, **_: Any) -> None:
        if runnable := self.runnables.pop(run_id, None):
            with self._lock:
                runnable.agent.end_tool(run_id, output, error)
            self._refuse_if_over()

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end(None, run_id=run_id, error=error)

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, parent_run_id: UUID | None = None, **about: Any
    ) -> None:
        """What it finds is what an answer rests on, so outside a tool it counts as one."""
        if (parent := self.runnables.get(parent_run_id)) and parent.is_in_tool:
            self.runnables[run_id] = parent
        else:
            named = {"name": about.get("name") or "retriever"}
            self.on_tool_start(named, "", run_id=run_id, parent_run_id=parent_run_id, inputs={"query": query})

    def on_retriever_end(self, documents: Sequence[Any], *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end([field(each, "page_content") for each in documents], run_id=run_id)

    on_retriever_error = on_tool_error

    def _begin_node(self, graph: OpenRunnable, state: Any, metadata: dict[str, Any]) -> None:
        """No node starts after a stop. Only its first node shows that a chain is a graph."""
        with self._lock:
            if not graph.is_graph:
                manager, name, given = graph.agent, graph.name, graph.given
                briefing = Briefing(task=values.task_in(given))
                graph.agent = GraphAgent(lambda: manager.loop.sub_agent(name, briefing), metadata)
                graph.is_graph, graph.is_in_tool = True, False
            graph.agent.round = metadata.get("langgraph_step")
            if isinstance(messages := field(state, "messages"), list):
                graph.agent.read_results(messages)
        if graph.agent is self.agent and messages is not None:
            self.state, loop = state, self.agent.loop
            is_new = not loop.has_started and isinstance(messages, list)
            if is_new and any(isinstance(each, AIMessage) for each in messages):
                loop.note_history()
        for agent in (self.agent, graph.agent):
            if agent.has_loop and agent.loop.has_started:
                agent.loop.live.run.gate(agent.loop.live.agent)

    def _refuse_if_over(self) -> None:
        """A call that was given up at `max_seconds` must not write to a thread that has moved on."""
        if self.is_over and self.agent.loop.live.run.trip:
            self.agent.loop.live.run.gate()


def _calling_model() -> BaseChatModel | None:
    """No callback is given the model itself, and a node may have it from anywhere."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name in ("generate", "agenerate", "stream", "astream"):
            caller = frame.f_locals.get("self")
            return caller if isinstance(caller, BaseChatModel) else None
    return None
