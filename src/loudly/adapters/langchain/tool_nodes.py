"""Lets a `ToolNode` give its model a text of ours in place of a result, which no callback can do."""

from collections.abc import Iterator
from contextvars import ContextVar
from types import MethodType
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from loudly.adapters.internals import require_internal
from loudly.recorder.stop import Halt

require_internal("langgraph.prebuilt:ToolNode._run_one", "call")
require_internal("langgraph.prebuilt:ToolNode._arun_one", "call")

_current: ContextVar["StandIn | None"] = ContextVar("loudly_stand_in", default=None)


class StandIn:
    """Entered around one call. If a callback has set `text`, that takes the place of the `Halt`."""

    def __init__(self, call: dict[str, Any]) -> None:
        self.call, self.text = call, ""

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        _current.reset(self._token)
        return bool(self.text) and isinstance(error, Halt)

    def message(self) -> ToolMessage:
        return ToolMessage(self.text, name=self.call["name"], tool_call_id=self.call["id"], status="error")


def stand_in_for(request_id: str | None) -> StandIn | None:
    found = _current.get()
    return found if found and found.call["id"] == request_id else None


def tool_nodes(graph: Pregel[Any, Any, Any, Any]) -> Iterator[tuple[str, ToolNode]]:
    return ((name, node.bound) for name, node in graph.nodes.items() if isinstance(node.bound, ToolNode))


def allow_stand_ins(graph: Pregel[Any, Any, Any, Any]) -> None:
    """This changes nothing for a graph that shares a node and is not watched: nobody sets a `text` there."""
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        for _, node in tool_nodes(each) if isinstance(each, Pregel) else ():
            vars(node).update(_run_one=MethodType(_run_one, node), _arun_one=MethodType(_arun_one, node))


def _run_one(node: Any, call: dict[str, Any], *args: Any, **given: Any) -> Any:
    stand_in = StandIn(call)
    with stand_in:
        return type(node)._run_one(node, call, *args, **given)
    return stand_in.message()


async def _arun_one(node: Any, call: dict[str, Any], *args: Any, **given: Any) -> Any:
    stand_in = StandIn(call)
    with stand_in:
        return await type(node)._arun_one(node, call, *args, **given)
    return stand_in.message()
