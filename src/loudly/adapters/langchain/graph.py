"""What `loudly.watch` does to a compiled graph: it becomes a subclass whose runs each get a `Recorder`.

Every way to run a graph goes through `stream` or `astream`, so those are the methods that are wrapped.
"""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from copy import copy
from functools import cache
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel

from loudly.adapters.langchain.graph_run import Graph, GraphRun, keeps_messages
from loudly.adapters.langchain.tool_nodes import allow_stand_ins, tool_nodes
from loudly.adapters.langchain.values import LANGGRAPH, spec_of
from loudly.adapters.loop_watcher import LoopWatcher
from loudly.adapters.reading import field
from loudly.recorder.frameworks import refuse_options
from loudly.recorder.setup import Setup
from loudly.recorder.stop import Halt, Tripped


def attach(graph: Graph, setup: Setup, sandbox: object) -> Graph:
    if not keeps_messages(graph):
        reason = "a stopped run's answer is a message, and the graph's state has no `messages`"
        refuse_options(setup, LANGGRAPH, {"on_stop": reason})
    _GraphWatcher(graph, setup, sandbox)
    allow_stand_ins(graph)
    if not isinstance(graph, _Watched):
        graph.__class__ = _watched_class(graph.__class__)
    return graph


class _GraphWatcher(LoopWatcher):
    def __init__(self, graph: Graph, setup: Setup, sandbox: object) -> None:
        super().__init__(graph, LANGGRAPH, setup, sandbox)
        tools = (tool for _, node in tool_nodes(graph) for tool in node.tools_by_name.values())
        self.tools = [spec for spec in map(spec_of, tools) if spec]
        self.stops: WeakKeyDictionary[UUID, Tripped] = WeakKeyDictionary()


@cache
def _watched_class(kind: Any) -> Any:
    return type(kind.__name__, (_Watched, kind), {"__module__": kind.__module__})


class _Watched(Pregel[Any, Any, Any, Any]):
    def copy(self, update: dict[str, Any] | None = None) -> Any:
        """As `with_config` makes. It shares the watcher, and so `last_run`."""
        copy = super().copy(update)
        vars(copy).update({name: each for name, each in vars(self).items() if isinstance(each, LoopWatcher)})
        return copy

    def stream(self, input: Any, config: RunnableConfig | None = None, **given: Any) -> Iterator[Any]:
        with _begin(self, input, config) as run:
            if run.resumes and run.thread:
                run.resume_from(self.get_state(run.thread))
            try:
                while True:
                    yield from run.timed(super().stream(input, run.config(), **given))
                    if (input := run.further_input()) is None:
                        return
            except (Halt, Exception) as error:
                if not run.is_stopped(error):
                    raise
                answers = [run.closing_answer()] if run.loop.live.answers_after_stop else []
                if run.thread:
                    with _logging_failure():
                        # By its id, it comes without an unfinished round's writes, which an update drops.
                        state = self.get_state(self.get_state(run.thread).config)
                        for update in run.checkpoint_updates(state, answers):
                            self.update_state(run.thread, *update)
                if not answers:
                    raise
            graph, closing_input, config = run.closing_graph(*answers)
            yield from graph.stream(closing_input, config, **_stream_format(given))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **given: Any
    ) -> AsyncIterator[Any]:
        with _begin(self, input, config) as run:
            if run.resumes and run.thread:
                run.resume_from(await self.aget_state(run.thread))
            try:
                while True:
                    async with aclosing(
                        run.timed_async(super().astream(input, run.config(), **given))
                    ) as chunks:
                        async for chunk in chunks:
                            yield chunk
                    if (input := run.further_input()) is None:
                        return
            except (Halt, Exception) as error:
                if not run.is_stopped(error):
                    raise
                answers = [await run.closing_answer_async()] if run.loop.live.answers_after_stop else []
                if run.thread:
                    with _logging_failure():
                        state = await self.aget_state((await self.aget_state(run.thread)).config)
                        for update in run.checkpoint_updates(state, answers):
                            await self.aupdate_state(run.thread, *update)
                if not answers:
                    raise
            graph, closing_input, config = run.closing_graph(*answers)
            async for chunk in graph.astream(closing_input, config, **_stream_format(given)):
                yield chunk


@contextmanager
def _begin(graph: Graph, input: Any, config: RunnableConfig | None) -> Iterator[GraphRun]:
    watcher = _GraphWatcher.find(graph)
    assert watcher is not None
    # `with_retry` would run a stopped graph again. Its attempts share a parent, and later ones are tagged.
    callbacks = (config or {}).get("callbacks")
    parent = field(callbacks, "parent_run_id")
    is_retry = any(tag.startswith("retry:attempt:") for tag in field(callbacks, "tags") or ())
    if is_retry and parent in watcher.stops:
        raise copy(watcher.stops[parent])
    try:
        with GraphRun(graph, watcher, watcher.tools, input, config) as run:
            yield run
    except Tripped as stop:
        if parent is not None:
            # A copy, which holds no frames. It lasts as long as the parent's id is in use.
            watcher.stops[parent] = copy(stop)
        raise


def _stream_format(given: dict[str, Any]) -> dict[str, Any]:
    names = ("stream_mode", "print_mode", "output_keys", "subgraphs", "version")
    return {name: given[name] for name in names if name in given}


@contextmanager
def _logging_failure() -> Iterator[None]:
    """The caller must get the stop all the same."""
    try:
        yield
    except Exception:
        logging.getLogger("loudly").exception("The stopped run's checkpoint could not be completed")
