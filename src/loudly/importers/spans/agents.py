"""Walks an agent's spans in order, and tells the builder what happened."""

import re
from typing import Any, NamedTuple

from loudly.importers.builder import RunBuilder
from loudly.importers.formats.smolagents.prompts import code_in
from loudly.importers.spans import attributes as read
from loudly.importers.spans.briefing import Briefing, briefing_of, is_smolagent, words_in
from loudly.importers.spans.calls import add_model, arguments_of, end_call, move_to, start_call
from loudly.importers.spans.history import reply_before
from loudly.importers.spans.tree import Node

_CALLED = re.compile(r"\b(\w+)\(")


class Ending(NamedTuple):
    answer: Any
    made_up: bool = False


class Walker:
    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        # Whether anything shows that a tool was used, be there a span for it or not.
        self.tools_used = False

    def agent(self, agent: Node, briefing: Briefing) -> Ending | None:
        return self._smolagent(agent, briefing) if is_smolagent(agent) else self._any_agent(agent)

    def _any_agent(self, agent: Node) -> Ending | None:
        """A step is a model call with the tool calls after it, or a tool call where no model has spans."""
        run, ending = self._run, None
        has_models = bool(agent.of_kind("model"))
        requested: dict[str, Any] = {}
        for child in agent.children:
            move_to(run, child.span.start)
            if child.kind == "model":
                run.start_step()
                reply = read.reply_of(child.span)
                add_model(run, child.span, reply)
                requested = (
                    {request["id"]: request["arguments"] for request in reply.requests} if reply else {}
                )
                self.tools_used |= bool(requested)
                ending = Ending(reply.text) if reply and reply.text and not requested else None
            elif child.kind == "agent":
                ending = self._managed(child)
            else:
                if not has_models:
                    run.start_step()
                call_id = read.text(child.span, "gen_ai.tool.call.id", "tool.id")
                ending = self._tool(child, requested.get(call_id), may_hand_over=True)
        if not any(node.kind == "model" for node in agent.walk()):
            self._unseen_tokens(read.usage(agent.span)[0])
        run.end_step()
        output = words_in(read.output_of(agent.span))
        return ending if has_models and ending else Ending(output) if output else ending

    def _smolagent(self, agent: Node, briefing: Briefing) -> Ending | None:
        run, ending, children = self._run, None, agent.children
        steps = agent.of_kind("step")
        ended = not agent.missing and agent.span.status != "error"
        later = iter(steps[1:])
        for child, following in zip(children, [*children[1:], None], strict=False):
            if child.kind == "step":
                after = next(later, None)
                ending = self._step(child, briefing, after, None if after else _uncounted(agent))
            elif child.kind != "model":
                self._inner(child)
            elif following is None and steps and ended:
                add_model(run, child.span, reply := _smolagents_reply(child), "closing")
                ending = Ending(reply.text if reply else read.text(agent.span, "output.value"), made_up=True)
            else:
                add_model(run, child.span, reply := _smolagents_reply(child), "plan")
                # Early versions ask for the facts first, and then for the plan.
                if reply and not (following and following.kind == "model"):
                    run.plan(reply.text)
        output = read.output_of(agent.span)
        if ending or not ended or output is None:
            return ending
        limit = read.mapping(read.input_of(agent.span)).get("max_steps")
        at_limit = len(steps) == (limit or read.first(agent.span, "smolagents.max_steps"))
        return Ending(output, made_up=at_limit and bool(steps) and read.failure(steps[-1].span) is not None)

    def _step(
        self, step: Node, briefing: Briefing, after: Node | None, uncounted: int | None
    ) -> Ending | None:
        run, ending, failure = self._run, None, read.failure(step.span)
        move_to(run, step.span.start)
        run.start_step(id=step.span.span_id)
        for child in step.children:
            if child is not step.children[0] or child.kind != "model":
                ending = self._inner(child) or ending
                continue
            reply = _smolagents_reply(child)
            if not reply and after and child.span.status != "error" and (asked := after.of_kind("model")):
                reply = reply_before(asked[0].span)
            add_model(run, child.span, reply)
            unparsed = failure is not None and failure.type == "AgentParsingError"
            # A step that never ended does not tell whether a reply without a fence was taken as code.
            unparsed |= step.missing and not (reply and code_in(reply.text))
            if reply and briefing.agent_type == "CodeAgent" and not unparsed:
                run.code(code := _code_of(reply.text))
                if not (self.tools_used or failure):
                    names = {tool.name for tool in briefing.tools if not tool.is_agent}
                    self.tools_used = not names.isdisjoint(_CALLED.findall(code))
        self._unseen_tokens(uncounted)
        if step.missing:
            return None
        move_to(run, step.span.end)
        output = read.text(step.span, "output.value")
        error, error_class = failure or (None, None)
        # Early instrumentors print the absence of an observation.
        run.end_step("" if output == "None" else output, error=error, error_class=error_class)
        return None if failure else ending

    def _unseen_tokens(self, tokens: int | None) -> None:
        if tokens:
            self._run.model(None, tokens=tokens)
            self._run.remark("tokens that only an agent's total shows are put on that agent's last step")

    def _inner(self, node: Node) -> Ending | None:
        if node.kind == "tool":
            return self._tool(node)
        if node.kind == "model":
            add_model(self._run, node.span, read.reply_of(node.span))
        else:
            self._managed(node if node.kind == "agent" else Node(node.span, "agent", [node]))
        return None

    def _tool(self, node: Node, requested: Any = None, *, may_hand_over: bool = False) -> Ending | None:
        span = node.span
        if read.tool_name(span) == "final_answer":
            given = arguments_of(span)
            answer = (
                given["answer"] if isinstance(given, dict) and len(given) == 1 and "answer" in given else None
            )
            answer = read.output_of(span) if answer is None else answer
            return None if answer is None or read.failure(span) else Ending(answer)
        if may_hand_over and [child.kind for child in node.children] == ["agent"]:
            self._managed(node.children[0], node)
            return None
        call = start_call(self._run, span, requested)
        for child in node.children:
            self._inner(child)
        end_call(self._run, span, call)
        return None

    def _managed(self, agent: Node, call: Node | None = None) -> Ending | None:
        run, briefing = self._run, briefing_of(agent)
        if call:
            briefing.task = briefing.task or words_in(arguments_of(call.span))
        move_to(run, agent.span.start)
        run.start_agent(briefing.name or "agent", id=agent.span.span_id, **briefing.keywords())
        ending = self.agent(agent, briefing)
        if not agent.missing:
            move_to(run, agent.span.end)
            failure = read.failure(agent.span) or (read.failure(call.span) if call else None)
            report = ending.answer if ending else read.output_of(call.span) if call else None
            run.end_agent(report, error=failure.message if failure else None)
        return None if agent.missing else ending


def _smolagents_reply(model: Node) -> read.Message | None:
    """Its first part alone: the instrumentor adds the model's reasoning as a second, which never runs."""
    reply = read.reply_of(model.span)
    if reply:
        del reply.parts[1:]
    return reply


def _code_of(reply: str) -> str:
    if "{" in reply and isinstance(structured := read.mapping(reply.strip()).get("code"), str):
        reply = structured
    return code_in(reply) or reply.removesuffix("</code>").strip()


def _uncounted(agent: Node) -> int | None:
    """What the agent's total has beyond its model spans. The total leaves out planning and managed agents."""
    models = [step.of_kind("model")[:1] for step in agent.of_kind("step")]
    counts = [read.usage(found[0].span)[0] if found else None for found in models]
    whole = all(counts) and not any(found[0].span.dropped_attributes for found in models)
    # A conversation that goes on has the earlier runs' tokens in its total.
    if whole or read.mapping(read.input_of(agent.span)).get("reset") is False:
        return None
    if agent.children[-1].kind == "model":
        counts.append(read.usage(agent.children[-1].span)[0])
    return max((read.usage(agent.span)[0] or 0) - sum(filter(None, counts)), 0)
