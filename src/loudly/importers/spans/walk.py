"""Walks a tree of spans in order, and tells the builder what happened.

A step is a model call with the tool calls after it. Where no model has spans, each tool call is a step.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol

from loudly.importers.builder import RunBuilder
from loudly.importers.messages import Request, Result
from loudly.importers.spans import attributes as read
from loudly.importers.spans.briefing import SpanBriefing, briefing_of, task_in, words_in
from loudly.importers.spans.span import Span
from loudly.importers.spans.tree import Node
from loudly.trace.builder import UNKNOWN
from loudly.trace.roles import role_of


class Ending(NamedTuple):
    answer: Any
    made_up: bool = False


class Framework(Protocol):
    """Reads the agents of a framework whose spans say more than calls, such as its own steps and plans."""

    def claims(self, agent: Node) -> bool: ...
    def briefing_of(self, agent: Node) -> SpanBriefing: ...
    def walk(self, walker: "Walker", agent: Node, briefing: SpanBriefing) -> Ending | None: ...


class Walker:
    def __init__(
        self, run: RunBuilder, top: Node, framework: Framework | None = None, *, from_service: bool = False
    ) -> None:
        """`from_service`: the spans were a tracing service's rows, which are stored as soon as they begin."""
        self.run = run
        # Whether anything shows that a tool was used, be there a span for it or not.
        self.tools_used = False
        self._top = top
        self._outermost = {id(node) for node in top.children} if top.missing else set()
        self._framework = framework
        self._from_service = from_service
        self._tools = [node.span for node in top.walk() if node.kind == "tool"]
        self._traced_names = set(map(read.tool_name, self._tools))
        # Whether any call's result was seen, and whether any call ended without showing its result.
        self._saw_result = self._missed_result = False
        # Whether a model's reply is not shown, and may have asked for tools.
        self._missed_reply = False
        # Whether the SDK dropped a model call's tokens, and no agent's total makes up for them.
        self._lost_tokens = False
        self._last_shown: tuple[Node | None, dict[str, Result]] = None, {}

    def walk(self, briefing: SpanBriefing) -> Ending | None:
        """Write the events of the whole tree, but for the run's ending, which is returned."""
        ending = self._agent(self._top, briefing)
        # A tool that returns nothing shows no result either, so one that is seen speaks for the others.
        if self._missed_result and not self._saw_result:
            self.run.lack("tool-results")
        elif self.tools_used and not self._tools:
            self.run.lack("tool-calls", "tool-results")
        elif self._missed_reply and not self._tools:
            self.run.unread("the model's replies, which the trace leaves out", "tool-calls", "tool-results")
        if self._lost_tokens:
            self.run.lack("tokens")
        return ending

    def report_unknown_kinds(self, kinds: Iterable[str]) -> None:
        """Any such span may have been a call."""
        for kind in sorted(set(kinds) - {""})[:8]:
            self.run.unread(f"spans of the kind {kind[:40]!r}", "tool-calls", "tool-results")

    def aside(self, node: Node) -> None:
        """The application's own call. It costs tokens, but is no step, and its words are not the agent's."""
        (call,) = node.children
        self.run.end_step()
        if call.kind == "tool":
            self.call(call)
            return
        self.move_to(call.span.end or call.span.start)
        self.run.model(None, usage=call.usage, model=read.model_name(call.span), id=call.span.span_id)
        self.run.remark("the application's own model calls count among the tokens, but are no steps")

    def move_to(self, nanoseconds: int | None) -> None:
        if nanoseconds:
            self.run.at(nanoseconds / 10**9)

    def model(self, node: Node, purpose: Literal["step", "plan", "closing"] = "step") -> None:
        span, reply, failure = node.span, node.reply, read.failure(node.span)
        if reply:
            for what in reply.unread:
                self.run.unread(what, "tool-calls", "tool-results")
            if reply.faults:
                self.run.unread("a malformed reply of the model", "tool-calls", "tool-results")
        elif not (failure or self._is_open(span) or read.finish_reason(span) in ("stop", "end_turn")):
            self._missed_reply = True
        if not (reply and node.usage) and read.lost_attributes(span):
            self._lost_tokens |= not (node.usage or failure)
            self.run.remark(
                "the OpenTelemetry SDK dropped attributes of model spans, so some replies or token counts "
                "are missing: record with OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000"
            )
        self.move_to(span.end or span.start)
        self.run.model(
            reply.text if reply else None,
            purpose=purpose,
            requests=reply.asked if reply else (),
            usage=node.usage,
            model=read.model_name(span),
            cut_short=node.cut_short,
            error=failure.message if failure else None,
            ms=(span.end - span.start) / 1e6 if span.start and span.end and span.end >= span.start else None,
            id=span.span_id,
        )

    def unseen_tokens(self, tokens: int | None) -> None:
        if tokens:
            self._lost_tokens = False
            self.run.remaining_tokens(tokens)
            self.run.remark("tokens that only an agent's total shows are put on that agent's last step")

    def call(self, node: Node, request: Request | None = None, reader: Node | None = None) -> None:
        """A tool call, with the calls made within it.

        What its span leaves out is taken from the model's `request`, and from `reader`, the next model call.
        """
        span = node.span
        arguments = read.arguments_of(span)
        if arguments is None and request:
            arguments = request.arguments
        self.move_to(span.start)
        call = self.run.tool_call(read.tool_name(span), _or_unknown(arguments), id=span.span_id)
        for child in node.children:
            self.inner(child)
        self.move_to(span.end)
        result = read.result_of(span)
        # A service's tool row often holds the bare text, and only the model is told that it is an error.
        is_in_doubt = result.ok is None and (result.content is None or self._from_service)
        if is_in_doubt and request and reader and (shown := self._shown_to(reader).get(request.id)):
            content = shown.content if result.content is None else result.content
            result = Result(content, ok=shown.ok, exit_code=shown.exit_code)
        self._saw_result |= result.content is not None or span.status == "error"
        if failure := read.failure(span):
            is_unexplained = failure.message == "failed" and result.content is not None
            message = str(result.content) if is_unexplained else failure.message
            self.run.tool_error(call, message, raised=failure.type)
        elif result.content is not None or result.ok is False:
            self.run.tool_result(call, result.content, ok=result.ok, exit_code=result.exit_code)
        elif not self._is_open(span):
            self._missed_result = True
            self.run.tool_result_unknown(call)

    def inner(self, node: Node) -> None:
        """Something that happens within a call or a step, and starts no step of its own."""
        if node.kind == "tool":
            self._tool(node)
        elif node.kind == "model":
            self.model(node)
        else:
            self._managed(node if node.kind == "agent" else Node(node.span, "agent", [node]))

    def _agent(self, agent: Node, briefing: SpanBriefing) -> Ending | None:
        if self._framework and self._framework.claims(agent):
            return self._framework.walk(self, agent, briefing)
        return self._steps(agent)

    def _steps(self, agent: Node) -> Ending | None:
        has_models, has_tools = bool(agent.of_kind("model")), bool(agent.of_kind("tool"))
        # `ending` is that of the last thing done, and `said` that of the last model call.
        ending = said = None
        requests: list[Request] = []
        # Of `requests`, those that no tool's span has met yet.
        waiting: list[Request] = []
        later_models, reader = iter(agent.of_kind("model")[1:]), None
        in_step = False
        for child, following in zip(agent.children, [*agent.children[1:], None], strict=False):
            if child.kind == "other":
                self.aside(child)
                continue
            if child.kind == "model" or (child.kind == "tool" and not (has_models and in_step)):
                self._start_step(child.span)
                in_step = True
            if child.kind == "model":
                self.model(child)
                requests = child.reply.requests if child.reply else []
                waiting, reader = list(requests), next(later_models, None)
                ending = said = _ending_in(child)
                if failure := read.failure(child.span):
                    self.run.end_step(error=failure.message, kind="model")
                    in_step = False
                elif not has_tools:
                    self._calls_from_history(child, requests, following)
                elif following is reader and reader:
                    # No tool's span lies between the two. Some tools may be traced, and others not.
                    untraced = [request for request in requests if request.name not in self._traced_names]
                    self._calls_from_history(child, untraced, following)
            elif child.kind != "tool":
                ending = self._managed(child if child.kind == "agent" else Node(child.span, "agent", [child]))
            elif not is_answer(child):
                self._tool(child, _take_request(waiting, child.span), reader)
                ending = None
            elif read.failure(child.span):
                self.call(child)
                ending = said = None
            else:
                is_requested = any(role_of(request.name) == "answer" for request in requests)
                ending = said = said if is_requested and said else answer_of(child)
        if not any(node.usage for node in agent.walk()):
            self.unseen_tokens(read.usage(agent.span).tokens)
        if not self._from_service:
            self.run.end_step()
        if has_models and ending:
            return ending
        if output := words_in(read.output_of(agent.span)):
            return Ending(output)
        if read.OUTPUT_MESSAGES in agent.span.attributes:
            reply = read.reply_of(agent.span)
            if reply and reply.text and not (reply.requests or reply.cut_short):
                return Ending(reply.text)
        return ending or (None if agent.missing else said)

    def _start_step(self, span: Span) -> None:
        # A service's step ends with its last call. The ids of stored runs hash that time, so it must stay.
        if self._from_service:
            self.run.end_step()
        self.move_to(span.start)
        self.run.start_step()

    def _calls_from_history(self, model: Node, requests: list[Request], following: Node | None) -> None:
        """Where only the model was traced, its next input shows what the tools returned."""
        requests = [request for request in requests if role_of(request.name) != "answer"]
        if not requests:
            return
        results = self._shown_to(following) if following and following.kind == "model" else {}
        # The vendor's server ran these.
        results = results | {result.id: result for result in (model.reply.results if model.reply else ())}
        if not self._from_service and not any(request.id in results for request in requests):
            # A span is sent when it ends, so those of the tools may still come.
            self.tools_used = True
            if self._tools and following and following.kind == "model":
                self.run.unread(f"what came of the request for {requests[0].name[:40]!r}", "tool-results")
            return
        for request in requests:
            call = self.run.tool_call(request.name, _or_unknown(request.arguments))
            if (result := results.get(request.id)) and result.content is not None:
                self.run.tool_result(call, result.content, ok=result.ok, exit_code=result.exit_code)
            elif result:
                self.run.tool_result_unknown(call)
            else:
                self.run.lack("tool-results")

    def _shown_to(self, model: Node) -> dict[str, Result]:
        """Read once for all the calls of a step."""
        if self._last_shown[0] is not model:
            self._last_shown = model, read.results_shown(model.span)
        return self._last_shown[1]

    def _tool(self, node: Node, request: Request | None = None, reader: Node | None = None) -> None:
        """A call, or a hand-over where the tool only runs an agent."""
        if [child.kind for child in node.children] == ["agent"]:
            self._managed(node.children[0], node)
        elif _acts_as_agent(node):
            self._tool_as_agent(node)
        else:
            self.call(node, request, reader)

    def _tool_as_agent(self, tool: Node) -> None:
        span, told, failure = tool.span, briefing_of(tool), read.failure(tool.span)
        self.move_to(span.start)
        name = read.tool_name(span)
        self.run.start_agent(name, task=told.task, model=told.model, tools=told.tools, id=span.span_id)
        self._steps(tool)
        self.move_to(span.end)
        self.run.end_agent(read.result_of(span).content, error=failure.message if failure else None)

    def _managed(self, agent: Node, call: Node | None = None) -> Ending | None:
        briefing = briefing_for(agent, self._framework)
        if call:
            briefing.task = briefing.task or task_in(read.arguments_of(call.span))
        self.move_to(agent.span.start)
        name = briefing.name or briefing.agent_type or "agent"
        self.run.start_agent(name, id=agent.span.span_id, **briefing.keywords())
        ending = self._agent(agent, briefing)
        if agent.missing:
            return None
        self.move_to(agent.span.end)
        failure = read.failure(agent.span) or (read.failure(call.span) if call else None)
        report = ending.answer if ending else read.output_of(call.span) if call else None
        self._saw_result |= call is not None and report is not None
        if ending and not failure and id(agent) in self._outermost:
            # No manager asked for a report: the application ran this agent, and took its answer.
            self.run.answer(ending.answer, made_up=ending.made_up)
        self.run.end_agent(report, error=failure.message if failure else None)
        return None if failure or _was_cut_short(agent) else ending

    def _is_open(self, span: Span) -> bool:
        return self._from_service and not span.end


def briefing_for(agent: Node, framework: Framework | None) -> SpanBriefing:
    return framework.briefing_of(agent) if framework and framework.claims(agent) else briefing_of(agent)


def is_answer(node: Node) -> bool:
    return node.kind == "tool" and role_of(read.tool_name(node.span)) == "answer"


def answer_of(tool: Node) -> Ending | None:
    """What the span of an answering tool was given, or else what it returned."""
    given = read.arguments_of(tool.span)
    answer = given.get("answer") if isinstance(given, dict) and len(given) == 1 else None
    answer = read.result_of(tool.span).content if answer is None else answer
    return None if answer is None or read.failure(tool.span) else Ending(answer)


def _or_unknown(arguments: Any) -> Any:
    return UNKNOWN if arguments is None else arguments


def _take_request(waiting: list[Request], tool: Span) -> Request | None:
    """Removes the request that a tool's span carried out: by its id, or else by its name and arguments."""
    call_id, name = read.text(tool, "gen_ai.tool.call.id", "tool.id"), read.tool_name(tool)
    found = [request for request in waiting if call_id and request.id == call_id]
    found = found or [request for request in waiting if request.name == name]
    # Calls that run side by side may start in any order.
    if len(found) > 1 and (arguments := read.arguments_of(tool)) is not None:
        found = [request for request in found if request.arguments == arguments]
    if not found:
        return None
    waiting.remove(found[0])
    return found[0]


def _was_cut_short(agent: Node) -> bool:
    return any(model.cut_short for model in agent.of_kind("model")[-1:])


def _ending_in(model: Node) -> Ending | None:
    """A model answers by calling an answering tool, or by speaking and calling none."""
    if not model.reply or read.failure(model.span):
        return None
    for request in model.reply.requests:
        if request.is_answer and request.arguments is not None:
            return Ending(request.answer)
    return Ending(model.reply.text) if model.reply.text and not model.reply.requests else None


def _acts_as_agent(tool: Node) -> bool:
    """A tool that merely asks a model is no agent. One whose model has tools is."""
    models = tool.of_kind("model")
    if not models:
        return False
    has_tools = bool(tool.of_kind("tool") or read.offered_tools(models[0].span))
    return has_tools or read.RUNS_AGENT in tool.span.attributes
