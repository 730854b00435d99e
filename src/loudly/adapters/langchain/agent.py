"""One graph's part of a run. Its nodes may call models and tools in any order, and at the same time."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp, GraphRecursionError

from loudly.adapters.langchain import values
from loudly.adapters.langchain.tool_nodes import StandIn, stand_in_for
from loudly.adapters.reading import field
from loudly.recorder.calls import OpenModelCall
from loudly.recorder.delegation import InsideTool
from loudly.recorder.loop_calls import LoopToolCall
from loudly.recorder.stop import Halt
from loudly.recorder.tool_loop import ToolLoop
from loudly.trace.events import ToolSpec

# What `create_react_agent` answers just before the recursion limit.
_OUT_OF_STEPS = "Sorry, need more steps to process this request."
# How `create_agent` ends its complaint about a structured answer, which it does not mark as an error.
_INVALID_ANSWER = "Please fix your mistakes."


@dataclass
class _ToolRun:
    call: LoopToolCall
    request_id: str | None
    node: UUID | None
    inside: InsideTool
    stand_in: StandIn | None


class GraphAgent:
    """Only what begins a call raises `Halt`, so that the graph and other callbacks get every result."""

    def __init__(self, make_loop: Callable[[], ToolLoop], metadata: Mapping[str, Any]) -> None:
        self._make_loop = make_loop
        # Made by `create_agent`, whose tools all run in a `ToolNode`.
        self.is_prebuilt = metadata.get("ls_integration") == "langchain_create_agent"
        # Why middleware ended the graph with an answer of its own: a limit on calls, or a model's failure.
        self.given_up: Exception | None = None
        # LangGraph's number of the round of nodes under way, and of the last one that called a tool.
        self.round: int | None = None
        self._round_of_tools: int | None = None
        # The results of this step, by the id of their request.
        self.results: dict[str, ToolMessage] = {}
        self._requests: dict[str | None, Mapping[str, Any]] = {}
        # The ids of those that an earlier run left waiting.
        self._awaited: set[str | None] = set()
        self._models: dict[UUID, OpenModelCall] = {}
        self._asides: dict[UUID, OpenModelCall] = {}
        self._tools: dict[UUID, _ToolRun] = {}
        # By request, the calls that raised and that the graph may yet try again. That is no repeat.
        self._failing: dict[str | None, tuple[_ToolRun, Exception]] = {}
        self._borrowed: dict[UUID, tuple[BaseMessage, Any]] = {}

    @cached_property
    def loop(self) -> ToolLoop:
        """Made when first needed, since a subgraph that calls no model or tool is no agent."""
        return self._make_loop()

    @property
    def has_loop(self) -> bool:
        return "loop" in vars(self)

    def resume_from(self, state: Any) -> None:
        """For a run that goes on from a checkpoint, where a person may since have settled requests."""
        self.loop.describe(task=values.task_in(state))
        messages = values.messages_in(state)
        self.loop.note_earlier_calls(values.tools_used_for_task(messages) if messages else None)
        self._requests = {call["id"]: call for call in values.open_requests(messages)}
        self._awaited = set(self._requests)

    def begin_model(
        self, id: UUID, model: str | None, messages: Sequence[BaseMessage], offers: Sequence[Any]
    ) -> None:
        loop = self.loop
        if not loop.has_started:
            prompt = "\n\n".join(each.text for each in messages if isinstance(each, SystemMessage))
            loop.describe(model=model, prompt=prompt)
        # `create_agent` also offers the schema of its answer as a tool.
        if not self.is_prebuilt:
            names = (field(field(each, "function") or each, "name") for each in offers)
            new = (each for each, name in zip(offers, names, strict=True) if not loop.knows(name))
            loop.describe(tools=filter(None, map(values.spec_of, new)))
        if self._models or self._tools:
            self._models[id] = loop.join_model(model)
            return
        self._settle(messages)
        self.results, self._round_of_tools = {}, None
        carrier = _message_for_note(messages)
        note = loop.take_note() if carrier else None
        self._models[id] = loop.begin_model(model)
        if carrier and note:
            self._show(id, note, carrier)

    def begin_aside(self, id: UUID, model: str | None) -> None:
        self._asides[id] = self.loop.join_model(model, is_aside=True)

    def end_model(self, id: UUID, outcome: LLMResult | BaseException) -> None:
        if borrowed := self._borrowed.pop(id, None):
            borrowed[0].content = borrowed[1]
        if (call := self._models.get(id) or self._asides.pop(id, None)) is None:
            return
        with suppress(Halt):
            call.raised(outcome) if isinstance(outcome, BaseException) else call.returned(outcome)
        if self._models.pop(id, None) is None:
            return
        if self.is_prebuilt:
            self.given_up = outcome if isinstance(outcome, Exception) else None
        if isinstance(outcome, LLMResult):
            self._note_requests(values.reply_in(outcome))

    def begin_tool(
        self, id: UUID, node: UUID | None, spec: ToolSpec, arguments: dict[str, Any], request_id: str | None
    ) -> None:
        loop, stand_in = self.loop, stand_in_for(request_id)
        loop.describe(tools=() if loop.knows(spec.name) else [spec])
        live = loop.live
        if failing := self._failing.get(request_id):
            live.run.gate(live.agent)
            call = self._failing.pop(request_id)[0].call
            live.note("retry", {"tool": spec.name}, error=failing[1])
        else:
            asked, earlier = request_id or self._request_for(spec.name), live.nudge
            is_new_round = self._round_of_tools not in (None, self.round)
            if self._requests.pop(asked, None) is None and is_new_round and not (self._models or self._tools):
                self.record_failures()
                loop.begin_step()
            self._round_of_tools = self.round
            call = loop.begin_tool(spec.name, arguments, asked or "")
            if (stand_in or live.nudge is not earlier) and (text := call.withhold_if_nudged()):
                if stand_in is None:
                    # The node's own code called the tool, and would take our text for its result.
                    live.stop_if_nudged()
                else:
                    stand_in.text = text
                    raise Halt(text)
        self._tools[id] = _ToolRun(call, request_id, node, InsideTool(live).__enter__(), stand_in)

    def end_tool(self, id: UUID, output: Any = None, error: BaseException | None = None) -> None:
        if (run := self._tools.pop(id, None)) is None:
            return
        if run.inside.__exit__(None, error, None) and run.stand_in:
            output = run.stand_in.text = run.inside.stop_report or ""
            error = None
        if isinstance(output, ToolMessage):
            self.results[output.tool_call_id] = output
        with suppress(Halt):
            if isinstance(error, Exception) and run.request_id and not isinstance(error, GraphBubbleUp):
                self._failing[run.request_id] = run, error
            elif isinstance(error, GraphBubbleUp) and not self.loop.framework.is_pause(error):
                # A hand-off: its argument is the command.
                run.call.returned(error.args[0] if error.args else None)
            elif error is not None:
                run.call.raised(error)
            elif isinstance(output, ToolMessage) and output.status == "error":
                run.call.raised(ToolException(output.text))
            else:
                run.call.returned(output)

    def record_failures(self, node: UUID | None = None) -> None:
        """Those of a node that has ended, or all."""
        for request_id, (run, error) in list(self._failing.items()):
            if node in (None, run.node) and self._failing.pop(request_id, None) is not None:
                with suppress(Halt):
                    run.call.raised(error)

    def read_results(self, messages: Sequence[BaseMessage]) -> None:
        """The messages tell what became of requests that no callback saw."""
        for result in values.latest_results(messages) if self._requests else ():
            if (request := self._requests.pop(result.tool_call_id, None)) is None:
                continue
            if result.status == "error" and result.tool_call_id in self._awaited:
                self.loop.record_rejection(request["name"], request["args"], str(result.text))
            elif result.status == "error":
                self.loop.reject(result.tool_call_id, str(result.text))
            elif not self.is_prebuilt or self.loop.knows(request["name"]):
                # A node called a plain function, or middleware answered for the tool.
                self.loop.record_hosted_call(request["name"], request["args"], values.own_result(result))
            elif result.text.endswith(_INVALID_ANSWER):
                self.loop.reject_answer(ValueError(result.text))

    def answer(self, output: Any, given: Any) -> None:
        self._settle(values.messages_in(output) if self._requests else ())
        answer = values.answer_in(output, given)
        if isinstance(answer, str) and answer == _OUT_OF_STEPS:
            self.given_up = GraphRecursionError(answer)
        if self.given_up is None:
            self.loop.answer(answer)

    def end(self, error: BaseException | None) -> None:
        self.record_failures()
        if isinstance(error, GraphBubbleUp):
            # A pause, or a hand-off to another graph.
            error = None
        self.loop.end(error or self.given_up)

    def _settle(self, messages: Sequence[BaseMessage]) -> None:
        """Before a step ends."""
        self.record_failures()
        self.read_results(messages)
        self._requests, self._awaited = {}, set()

    def _note_requests(self, reply: BaseMessage) -> None:
        if not isinstance(reply, AIMessage):
            return
        self._requests |= {call["id"]: call for call in reply.tool_calls}
        # A graph may act on any request without a tool, so only its own error message makes one a failure.
        self.loop.describe(answer_tools=[call["name"] for call in reply.tool_calls])
        for invalid in reply.invalid_tool_calls:
            self.loop.reject(invalid["id"] or "", invalid["error"] or "The arguments are not valid JSON.")
        for name, arguments, result in values.hosted_calls(reply):
            self.loop.record_hosted_call(name, arguments, result)

    def _request_for(self, tool: str) -> str | None:
        """For a node that passes a tool only the arguments of a request."""
        return next((id for id, request in self._requests.items() if request["name"] == tool), None)

    def _show(self, id: UUID, note: str, message: BaseMessage) -> None:
        """A callback cannot add a message. In a tool's result the note stays, and elsewhere for one call."""
        content = message.content
        if not isinstance(message, ToolMessage):
            self._borrowed[id] = message, content
        is_text = isinstance(content, str)
        message.content = f"{content}\n\n{note}" if is_text else [*content, {"type": "text", "text": note}]


def _message_for_note(messages: Sequence[BaseMessage]) -> BaseMessage | None:
    """The last message that can take a note. Of one with media, callbacks get only a copy."""
    for message in reversed(messages):
        blocks = () if isinstance(message.content, str) else message.content
        if not isinstance(message, AIMessage) and all(field(each, "type") == "text" for each in blocks):
            return message
    return None
