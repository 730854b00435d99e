"""Walks a tree of spans in order, and tells the builder what happened.

A step is a model call with the tool calls after it. Where no model has spans, each tool call is a step.
"""

from typing import Any, Literal, NamedTuple, Protocol

from loudly.importers.builder import RunBuilder
from loudly.importers.messages import Request
from loudly.importers.spans import attributes as read
from loudly.importers.spans.briefing import Briefing, briefing_of, task_in, words_in
from loudly.importers.spans.span import Span
from loudly.importers.spans.tree import Node
from loudly.trace.roles import role_of


class Ending(NamedTuple):
    answer: Any
    made_up: bool = False


class Framework(Protocol):
    """Reads the agents of a framework whose spans say more than calls, such as its own steps and plans."""

    def claims(self, agent: Node) -> bool: ...
    def briefing_of(self, agent: Node) -> Briefing: ...
    def walk(self, walker: "Walker", agent: Node, briefing: Briefing) -> Ending | None: ...


class Walker:
    def __init__(
        self, run: RunBuilder, top: Node, framework: Framework | None = None, *, from_service: bool = False
    ) -> None:
        """`from_service`: the spans were a tracing service's rows, which are stored as soon as they begin."""
        self.run = run
        # Whether anything shows that a tool was used, be there a span for it or not.
        self.tools_used = False
        self._top = top
        self._framework = framework
        self._from_service = from_service
        self._tools = [node.span for node in top.walk() if node.kind == "tool"]

    def walk(self, briefing: Briefing) -> Ending | None:
        """Write the events of the whole tree, but for the run's ending, which is returned."""
        ending = self._agent(self._top, briefing)
        ended = [span for span in self._tools if not self._is_open(span)]
        if ended and not any(span.status == "error" or read.output_of(span) is not None for span in ended):
            self.run.lack("tool-results")
        elif self.tools_used and not self._tools:
            self.run.lack("tool-calls", "tool-results")
        return ending

    def move_to(self, nanoseconds: int | None) -> None:
        if nanoseconds:
            self.run.at(nanoseconds / 10**9)

    def model(self, node: Node, purpose: Literal["step", "plan", "closing"] = "step") -> None:
        span, reply, failure = node.span, node.reply, read.failure(node.span)
        if span.dropped_attributes and not (reply and node.usage):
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
            error=failure.message if failure else None,
            ms=(span.end - span.start) / 1e6 if span.start and span.end and span.end >= span.start else None,
            id=span.span_id,
        )

    def unseen_tokens(self, tokens: int | None) -> None:
        if tokens:
            self.run.model(None, tokens=tokens)
            self.run.remark("tokens that only an agent's total shows are put on that agent's last step")

    def call(self, node: Node, requested: Any = None) -> None:
        """A tool call, with the calls made within it. `requested` are the arguments that the model gave."""
        span = node.span
        arguments = read.arguments_of(span)
        arguments = requested if arguments is None else arguments
        self.move_to(span.start)
        call = self.run.tool_call(read.tool_name(span), arguments, id=span.span_id)
        if arguments is None and span.attributes.get("input.value"):
            # They were hidden, so this call must not pass for a repeat of another.
            call.arguments_hash, call.retry = span.span_id, False
        for child in node.children:
            self.inner(child)
        self.move_to(span.end)
        result = read.result_of(span)
        if failure := read.failure(span):
            is_unexplained = failure.message == "failed" and result.content is not None
            message = str(result.content) if is_unexplained else failure.message
            self.run.tool_error(call, message, raised=failure.type)
        elif result.content is not None:
            self.run.tool_result(call, result.content, ok=result.ok)
        elif not self._is_open(span):
            self.run.tool_result_unknown(call)

    def inner(self, node: Node) -> None:
        """Something that happens within a call or a step, and starts no step of its own."""
        if node.kind == "tool":
            self._tool(node)
        elif node.kind == "model":
            self.model(node)
        else:
            self._managed(node if node.kind == "agent" else Node(node.span, "agent", [node]))

    def _agent(self, agent: Node, briefing: Briefing) -> Ending | None:
        if self._framework and self._framework.claims(agent):
            return self._framework.walk(self, agent, briefing)
        return self._steps(agent)

    def _steps(self, agent: Node) -> Ending | None:
        has_models, has_tools = bool(agent.of_kind("model")), bool(agent.of_kind("tool"))
        # `ending` is that of the last thing done, and `said` that of the last model call.
        ending = said = None
        requests: list[Request] = []
        in_step = False
        for child, following in zip(agent.children, [*agent.children[1:], None], strict=False):
            if child.kind == "model" or (child.kind == "tool" and not (has_models and in_step)):
                self._start_step(child.span)
                in_step = True
            if child.kind == "model":
                self.model(child)
                requests = child.reply.requests if child.reply else []
                ending = said = _ending_in(child)
                if failure := read.failure(child.span):
                    self.run.end_step(error=failure.message, kind="model")
                    in_step = False
                elif not has_tools:
                    self._calls_from_history(requests, following)
            elif child.kind != "tool":
                ending = self._managed(child if child.kind == "agent" else Node(child.span, "agent", [child]))
            elif not is_answer(child):
                call_id = read.text(child.span, "gen_ai.tool.call.id", "tool.id")
                self._tool(child, next((r.arguments for r in requests if call_id and r.id == call_id), None))
                ending = None
            elif read.failure(child.span):
                self.call(child)
                ending = said = None
            else:
                is_requested = any(role_of(request.name) == "answer" for request in requests)
                ending = said = said if is_requested and said else answer_of(child)
        if not any(node.kind == "model" for node in agent.walk()):
            self.unseen_tokens(read.usage(agent.span).tokens)
        if not self._from_service:
            self.run.end_step()
        if has_models and ending:
            return ending
        if output := words_in(read.output_of(agent.span)):
            return Ending(output)
        return ending or (None if agent.missing else said)

    def _start_step(self, span: Span) -> None:
        # A service's step ends with its last call. The ids of stored runs hash that time, so it must stay.
        if self._from_service:
            self.run.end_step()
        self.move_to(span.start)
        self.run.start_step()

    def _calls_from_history(self, requests: list[Request], following: Node | None) -> None:
        """Where only the model was traced, its next input shows what the tools returned."""
        requests = [request for request in requests if role_of(request.name) != "answer"]
        if not requests:
            return
        results = read.results_shown(following.span) if following and following.kind == "model" else {}
        if not self._from_service and not any(request.id in results for request in requests):
            # A span is sent when it ends, so those of the tools may still come.
            self.tools_used = True
            return
        for request in requests:
            call = self.run.tool_call(request.name, request.arguments)
            if result := results.get(request.id):
                self.run.tool_result(call, result.content, ok=result.ok)
            else:
                self.run.lack("tool-results")

    def _tool(self, node: Node, requested: Any = None) -> None:
        """A call, or a hand-over where the tool only runs an agent."""
        if [child.kind for child in node.children] == ["agent"]:
            self._managed(node.children[0], node)
        elif _acts_as_agent(node):
            self._tool_as_agent(node)
        else:
            self.call(node, requested)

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
        self.run.start_agent(briefing.name or "agent", id=agent.span.span_id, **briefing.keywords())
        ending = self._agent(agent, briefing)
        if agent.missing:
            return None
        self.move_to(agent.span.end)
        failure = read.failure(agent.span) or (read.failure(call.span) if call else None)
        report = ending.answer if ending else read.output_of(call.span) if call else None
        self.run.end_agent(report, error=failure.message if failure else None)
        return ending

    def _is_open(self, span: Span) -> bool:
        return self._from_service and not span.end


def briefing_for(agent: Node, framework: Framework | None) -> Briefing:
    return framework.briefing_of(agent) if framework and framework.claims(agent) else briefing_of(agent)


def is_answer(node: Node) -> bool:
    return node.kind == "tool" and role_of(read.tool_name(node.span)) == "answer"


def answer_of(tool: Node) -> Ending | None:
    """What the span of an answering tool was given, or else what it returned."""
    given = read.arguments_of(tool.span)
    answer = given.get("answer") if isinstance(given, dict) and len(given) == 1 else None
    answer = read.result_of(tool.span).content if answer is None else answer
    return None if answer is None or read.failure(tool.span) else Ending(answer)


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
