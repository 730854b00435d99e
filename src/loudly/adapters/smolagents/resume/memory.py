"""A recorded conversation as smolagents' memory, word for word as the model was shown it."""

import textwrap
from typing import Any

from smolagents import ActionStep, AgentError, CodeAgent, PlanningStep, TaskStep
from smolagents.memory import ToolCall
from smolagents.models import (
    ChatMessage,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    MessageRole,
    parse_json_if_needed,
)
from smolagents.monitoring import Timing, TokenUsage

from loudly.adapters.smolagents.steering import NoticeStep
from loudly.rerun.checkpoint import Conversation, Turn
from loudly.rerun.playback import STOPPED_NOTICE, was_cut
from loudly.trace import events as ev
from loudly.values import decode

# smolagents' own words around a plan, which the record does not hold.
_FIRST_PLAN = "Here are the facts I know and the plan of action that I will follow to solve the task:\n"
_LATER_PLAN = (
    "I still need to solve the task I was given:\n```\n{task}\n```\n\n"
    "Here are the facts I know and my new/updated plan of action to solve the task:\n"
)


class _RecordedError(AgentError):  # type: ignore[misc]
    def __init__(self, message: str) -> None:
        # `AgentError` would print itself.
        Exception.__init__(self, message)
        self.message = message


def memory_of(agent: Any, conversation: Conversation) -> list[Any]:
    steps: list[Any] = []
    task, number = "", 0
    for item in conversation.items:
        if isinstance(item, ev.AgentEvent):
            # A managed agent has just been given its task again, inside its own prompt.
            task, number = agent.task if isinstance(item, ev.AgentStart) else item.task, 0
            steps.append(TaskStep(task=task))
        elif isinstance(item, Turn):
            number += 1
            steps.append(_action(agent, item, number, f"call_{len(steps)}"))
        elif isinstance(item, ev.ModelCall):
            opening = _FIRST_PLAN if len(steps) == 1 else _LATER_PLAN.format(task=task)
            plan = textwrap.dedent(f"{opening}```\n{item.reply}\n```")
            steps.append(PlanningStep([], message_of(item), plan, _timing(item), TokenUsage(0, 0)))
        else:
            steps.append(NoticeStep(item))
    return steps


def message_of(reply: ev.ModelCall) -> ChatMessage:
    """Its tokens were spent by the old run."""
    calls = [
        ChatMessageToolCall(
            ChatMessageToolCallFunction(name=request.get("name"), arguments=decode(request.get("arguments"))),
            id=request.get("id"),
            type="function",
        )
        for request in reply.requests
    ]
    content = None if reply.textless else reply.reply
    return ChatMessage(MessageRole.ASSISTANT, content, calls or None, token_usage=TokenUsage(0, 0))


def requests_of(agent: Any, reply: ev.ModelCall) -> list[ToolCall]:
    """What a ToolCallingAgent makes of the reply. Empty when it finds no call."""
    message = message_of(reply)
    if not message.tool_calls:
        try:
            message = agent.model.parse_tool_calls(message)
        except Exception:
            return []
    calls = [
        ToolCall(c.function.name, parse_json_if_needed(c.function.arguments), c.id)
        for c in message.tool_calls
    ]
    return sorted(calls, key=lambda call: str(call.id))


def _action(agent: Any, turn: Turn, number: int, call_id: str) -> ActionStep:
    assert turn.reply is not None
    message, end = message_of(turn.reply), turn.end
    step = ActionStep(
        number, _timing(turn.reply), model_output_message=message, token_usage=message.token_usage
    )
    if isinstance(agent, CodeAgent):
        closing = agent.code_block_tags[1]
        structured = agent._use_structured_outputs_internally
        if message.content and not structured and not message.content.strip().endswith(closing):
            message.content += closing
        if turn.code is not None:
            step.code_action = turn.code.code
            step.tool_calls = [ToolCall("python_interpreter", turn.code.code, call_id)]
    elif end is None or end.output_hash:
        # smolagents keeps the calls only of a step in which all of them returned.
        step.tool_calls = requests_of(agent, turn.reply) or None
    step.model_output = message.content
    if end is None:
        step.observations = f"{STOPPED_NOTICE} {turn.why_cut}"
    else:
        step.observations = end.output if end.output_hash else None
        step.error = _RecordedError(end.error.message) if end.error and not was_cut(end) else None
    return step


def _timing(event: ev.Event) -> Timing:
    return Timing(event.time or 0.0, event.time or 0.0)
