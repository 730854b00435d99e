"""smolagents' runs as OpenInference traces them: steps, plans, code and the closing answer.

This module is a `spans.walk.Framework`.
"""

import re
from itertools import takewhile
from typing import Any

from loudly.importers.formats.smolagents.prompts import code_in, plain_text, tools_in
from loudly.importers.messages import Message
from loudly.importers.spans import attributes as read
from loudly.importers.spans.briefing import SpanBriefing, words_in
from loudly.importers.spans.span import Span
from loudly.importers.spans.tree import MAX_DEPTH, Branch, Node, stand_in
from loudly.importers.spans.walk import Ending, Walker, answer_of, is_answer
from loudly.trace.printing import literal

_CLASSES = ("CodeAgent", "ToolCallingAgent")
_MODEL_METHODS = (".generate", ".generate_stream", ".__call__")
_NAMED = re.compile(r"You're a helpful agent named '([^'\n]+)'")
_HANDED_TASK = re.compile(r"\n---\nTask:\n(.*)\n---\nYou're helping your manager", re.S)
_CALLED = re.compile(r"\b(\w+)\(")
_PRINTED = re.compile(r"ChatMessage\(role=[^']*'([\w-]+)'>?, content=")
# The last messages of a history: a reply, its call and its result, and maybe a plan with the word to go on.
_TAIL = 5


def claims(agent: Node) -> bool:
    return "smolagents.max_steps" in agent.span.attributes or bool(agent.of_kind("step"))


def rejoined(branches: list[Branch]) -> list[Node]:
    """A killed run lacks the spans that were open: its own, its last step's, and so on down."""
    tops: list[Node] = []
    open_node: Node | None = None
    for depth, (parent, nodes) in enumerate(branches):
        has_steps = any(node.kind == "step" for node in nodes)
        if not (has_steps or open_node) and any(map(_was_started_by_code, nodes)):
            # The missing parent is an application's span, and no open step of a manager.
            tops += nodes
            continue
        if parent and not (has_steps or open_node) and nodes[0].span.name.endswith(_MODEL_METHODS):
            # No step has ended. Model calls before those of the open step are the agent's planning.
            has_steps = depth + 1 < len(branches) and all(node.kind == "model" for node in nodes)
            if not has_steps:
                tops.append(open_node := stand_in("", "agent", [stand_in(parent, "step", nodes)]))
                continue
        if not has_steps and not (parent and open_node):
            tops += nodes
            continue
        node = stand_in(parent, "agent" if has_steps else "step", nodes)
        (open_node.children if open_node else tops).append(node)
        if (has_steps or not open_node or open_node.kind == "agent") and depth < MAX_DEPTH // 4:
            open_node = node
    return tops


def _was_started_by_code(node: Node) -> bool:
    if node.kind != "agent" or not node.of_kind("step"):
        return False
    task = words_in(read.input_of(node.span))
    return bool(task) and not _NAMED.match(task)


def briefing_of(agent: Node) -> SpanBriefing:
    span, steps = agent.span, agent.of_kind("step")
    called = next((model.span for holder in steps or [agent] for model in holder.of_kind("model")), None)
    opening = list(takewhile(lambda message: message.role != "assistant", read.prompt_of(called or span)))
    prompt = next((message.text for message in opening if message.role == "system"), "")
    asked = next((m.text for m in reversed(opening) if m.role == "user" and m.text), "")
    task = words_in(read.input_of(span)) or asked.rpartition("New task:\n")[2]
    tools = read.offered_tools(called) if called else []
    name = span.name.removesuffix(".run")
    if name in _CLASSES:
        agent_type, name = name, ""
    else:
        agent_type = "ToolCallingAgent" if tools or "using tool calls" in prompt[:200] else "CodeAgent"
    if named := _NAMED.match(task):
        handed = _HANDED_TASK.search(task[:200_000])
        name, task = named[1], handed[1] if handed else task
    model = read.model_name(called or span)
    return SpanBriefing(name, task, model, agent_type if called else None, tools_in(prompt) or tools, prompt)


def walk(walker: Walker, agent: Node, briefing: SpanBriefing) -> Ending | None:
    ending, children, steps = None, agent.children, agent.of_kind("step")
    ended = not agent.missing and agent.span.status != "error"
    later = iter(steps[1:])
    for child, following in zip(children, [*children[1:], None], strict=False):
        if child.kind == "step":
            after = next(later, None)
            ending = _step(walker, child, briefing, after, None if after else _uncounted(agent))
        elif child.kind != "model":
            _inner(walker, child)
        elif following is None and steps and ended:
            reply = _without_reasoning(child)
            # However it ends, this reply is what shows that the agent ran out of steps.
            child.cut_short = None
            walker.model(child, "closing")
            ending = Ending(reply.text if reply else read.text(agent.span, "output.value"), made_up=True)
        else:
            reply = _without_reasoning(child)
            walker.model(child, "plan")
            # Early versions ask for the facts first, and then for the plan.
            if reply and not (following and following.kind == "model"):
                walker.run.plan(reply.text)
    output = read.output_of(agent.span)
    if ending or not ended or output is None:
        return ending
    limit = read.mapping(read.input_of(agent.span)).get("max_steps")
    at_limit = len(steps) == (limit or read.first(agent.span, "smolagents.max_steps"))
    return Ending(output, made_up=at_limit and bool(steps) and _failure(steps[-1].span) is not None)


def _step(
    walker: Walker, step: Node, briefing: SpanBriefing, after: Node | None, uncounted: int | None
) -> Ending | None:
    run, ending, failure = walker.run, None, _failure(step.span)
    walker.move_to(step.span.start)
    run.start_step(id=step.span.span_id)
    for child in step.children:
        if child is not step.children[0] or child.kind != "model":
            ending = _inner(walker, child) or ending
            continue
        reply = _without_reasoning(child)
        if not reply and after and child.span.status != "error" and (asked := after.of_kind("model")):
            reply = child.reply = _reply_before(asked[0].span)
        if not failure:
            # Its code ran, so an answer that the code gave is whole.
            child.cut_short = None
        walker.model(child)
        unparsed = failure is not None and failure.type == "AgentParsingError"
        # A step that never ended does not tell whether a reply without a fence was taken as code.
        unparsed |= step.missing and not (reply and code_in(reply.text))
        if reply and briefing.agent_type == "CodeAgent" and not unparsed:
            run.code(code := _code_of(reply.text))
            if not (walker.tools_used or failure):
                names = {tool.name for tool in briefing.tools if not tool.is_agent}
                walker.tools_used = not names.isdisjoint(_CALLED.findall(code))
    walker.unseen_tokens(uncounted)
    if step.missing:
        return None
    walker.move_to(step.span.end)
    output = read.text(step.span, "output.value")
    error, error_class = failure or (None, None)
    # Early instrumentors print the absence of an observation.
    run.end_step("" if output == "None" else output, error=error, error_class=error_class)
    return None if failure else ending


def _inner(walker: Walker, node: Node) -> Ending | None:
    if is_answer(node):
        return answer_of(node)
    if node.kind == "tool":
        # Managed agents are called directly, so a tool that runs an agent is still a tool.
        walker.call(node)
    else:
        walker.inner(node)
    return None


def _failure(step: Span) -> read.Failure | None:
    """The instrumentor gives a step whose tool call failed the status OK, and an event."""
    for event in reversed(step.events):
        if event.name == "agent.step_recovery":
            return read.failure_in(step, event.attributes)
    return read.failure(step)


def _without_reasoning(model: Node) -> Message | None:
    """Keeps only the first part: the instrumentor adds the reasoning as a second, which never runs."""
    if model.reply:
        del model.reply.parts[1:]
    return model.reply


def _code_of(reply: str) -> str:
    if "{" in reply and isinstance(structured := read.mapping(reply.strip()).get("code"), str):
        reply = structured
    return code_in(reply) or reply.removesuffix("</code>").strip()


def _uncounted(agent: Node) -> int | None:
    """What the agent's total has beyond its model spans. The total leaves out planning and managed agents."""
    models = [step.of_kind("model")[:1] for step in agent.of_kind("step")]
    counts = [found[0].usage.tokens if found else None for found in models]
    whole = all(counts) and not any(read.lost_attributes(found[0].span) for found in models)
    # A conversation that goes on has the earlier runs' tokens in its total.
    if whole or read.mapping(read.input_of(agent.span)).get("reset") is False:
        return None
    if agent.children[-1].kind == "model":
        counts.append(agent.children[-1].usage.tokens)
    return max((read.usage(agent.span).tokens or 0) - sum(filter(None, counts)), 0)


def _reply_before(span: Span) -> Message | None:
    """A reply that its own span lost, from the history that the next model call was given.

    At the SDK's default limit of 128 attributes, model spans lose their output from step 14 on.
    `input.value` is set early, so it survives.
    """
    history = read.mapping(read.input_of(span)).get("messages")
    acted = False
    for message in reversed(history[-_TAIL:]) if isinstance(history, list) else ():
        role, content = _role_and_content(message)
        if role == "assistant" and acted:
            reply = plain_text(literal(content) if isinstance(message, str) else content)
            return Message("assistant", [reply]) if reply else None
        acted = role in ("tool-call", "tool-response")
    return None


def _role_and_content(message: Any) -> tuple[Any, Any]:
    if isinstance(message, dict):
        return message.get("role"), message.get("content")
    if isinstance(message, str) and (printed := _PRINTED.match(message)):
        return printed[1], message[printed.end() :].rpartition(", tool_calls=")[0]
    return None, None
