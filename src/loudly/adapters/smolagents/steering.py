"""Puts a nudge, a cut step and a stopped run's answer in smolagents' terms."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from smolagents import ActionStep, CodeAgent, FinalAnswerStep
from smolagents.agent_types import AgentText
from smolagents.agents import ToolOutput, populate_template
from smolagents.local_python_executor import DEFAULT_MAX_LEN_OUTPUT
from smolagents.memory import MemoryStep, ToolCall
from smolagents.models import ChatMessage, MessageRole
from smolagents.monitoring import Timing, TokenUsage
from smolagents.utils import truncate_content

from loudly.adapters.smolagents.model_calls import read_reply
from loudly.adapters.smolagents.retries import with_gated_retries
from loudly.adapters.smolagents.stepping import latest_task
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import Halt
from loudly.rerun.playback import CUT_NOTICE, CUT_TYPE
from loudly.trace.events import StepError


@dataclass
class NoticeStep(MemoryStep):  # type: ignore[misc]
    """What loudly tells the model, kept in the agent's memory."""

    text: str

    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [_message(MessageRole.USER, self.text)]


def deliver_nudge(agent: Any, live: LiveAgent) -> None:
    if note := live.take_nudge():
        agent.memory.steps.append(NoticeStep(note))


def show_cut(agent: Any, step: Any, yielded: Sequence[Any], rule: str) -> StepError:
    """Gives the model what a cut step had produced, which smolagents drops. Returns the error to record."""
    if isinstance(agent, CodeAgent):
        printed = getattr(agent.python_executor, "state", {}).get("_print_outputs", "")
        limit = agent.max_print_outputs_length or DEFAULT_MAX_LEN_OUTPUT
        shown = [f"Execution logs:\n{truncate_content(str(printed), limit)}"]
    else:
        in_order = sorted(yielded, key=lambda item: str(item.id))
        step.tool_calls = [item for item in in_order if isinstance(item, ToolCall)] or None
        shown = [f"{item.observation}\n" for item in in_order if isinstance(item, ToolOutput)]
    step.observations = "".join([*shown, CUT_NOTICE])
    return StepError(message=f"Cut short by {rule}.", hash="", kind="stopped", type=CUT_TYPE)


def answer_after_stop(agent: Any, live: LiveAgent) -> FinalAnswerStep:
    """Closes the run. The answer goes into memory, for a chat that goes on and for the count of tokens."""
    timing, messages, replies = Timing(time.time()), list[ChatMessage](), list[Any]()

    def refuse_once_closed() -> None:
        if live.run.closed:
            raise Halt("closed")

    def ask(prompt: str) -> Any:
        task = getattr(latest_task(agent), "task", "")
        templates = agent.prompt_templates["final_answer"]
        request = populate_template(templates["post_messages"], variables={"task": task})
        messages.append(_message(MessageRole.SYSTEM, templates["pre_messages"]))
        messages.extend(agent.write_memory_to_messages()[1:])
        messages.append(_message(MessageRole.USER, f"{request}\n\n{prompt}"))
        model = agent.model
        replies.append(with_gated_retries(refuse_once_closed, model, lambda: model.generate(messages)))
        return replies[0]

    text = live.closing_answer(lambda reply: read_reply(reply, messages), ask)
    live.run.close()
    timing.end_time = time.time()
    usage = getattr(replies[0], "token_usage", None) if replies else TokenUsage(0, 0)
    step = ActionStep(agent.step_number + 1, timing, model_output=text, token_usage=usage)
    step.action_output, step.is_final_answer = text, True
    agent.memory.steps.append(step)
    agent.monitor.update_metrics(step)
    return FinalAnswerStep(AgentText(text))


def _message(role: MessageRole, text: str) -> ChatMessage:
    return ChatMessage(role=role, content=[{"type": "text", "text": text}])
