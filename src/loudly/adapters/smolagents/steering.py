"""Puts a nudge, a cut step and a stopped run's answer in smolagents' terms."""

import ast
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from smolagents import ActionStep, CodeAgent, FinalAnswerStep
from smolagents.agent_types import AgentText, handle_agent_output_types
from smolagents.agents import ActionOutput, ToolOutput, populate_template
from smolagents.local_python_executor import DEFAULT_MAX_LEN_OUTPUT
from smolagents.memory import MemoryStep, ToolCall
from smolagents.models import ChatMessage, MessageRole, parse_json_if_needed
from smolagents.monitoring import Timing, TokenUsage
from smolagents.utils import parse_code_blobs, parse_json_blob, truncate_content

from loudly.adapters.smolagents.describe import model_name
from loudly.adapters.smolagents.hooks import Stream
from loudly.adapters.smolagents.model_calls import read_reply
from loudly.adapters.smolagents.retries import with_gated_retries
from loudly.adapters.smolagents.steps import close_stream, end_step, halt_if_closed, latest_task
from loudly.recorder.calls import Reply
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import StepCut
from loudly.rerun.playback import CUT_NOTICE, CUT_TYPE
from loudly.trace.events import StepError
from loudly.trace.printing import safe_str
from loudly.wording.observations import Observation


@dataclass
class NoticeStep(MemoryStep):  # type: ignore[misc]
    """What loudly tells the model, kept in the agent's memory."""

    text: str

    def to_messages(self, summary_mode: bool = False) -> list[ChatMessage]:
        return [_message(MessageRole.USER, self.text)]


class StepSteering:
    """Ends a step that a nudge cuts short, or whose answer is refused, so that the loop goes on."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent
        # Set if a nudge cut the latest step short.
        self.cut: StepError | None = None
        # The latest step's answer has passed the user's checks and is on record.
        self.has_accepted = False
        # Ctrl-C ended the latest step. smolagents yields that step before it passes the exception on.
        self.was_interrupted = False

    def begin_step(self) -> None:
        self.cut, self.has_accepted, self.was_interrupted = None, False, False

    def follow(self, live: LiveAgent, memory_step: Any, step: Stream, *, is_single: bool) -> Iterator[Any]:
        """Passes a step's items through. `is_single`: its caller is `agent.step()`, which judges answers."""
        options, calls = live.run.setup.options, []
        # Once the loop has an answer, it cannot go on, and has told the user's callbacks.
        judges_answer = (options.nudges or options.on_stop == "answer") and not is_single
        try:
            for item in step:
                if isinstance(item, ToolCall | ToolOutput):
                    calls.append(item)
                elif judges_answer and isinstance(item, ActionOutput) and item.is_final_answer:
                    self.agent._validate_final_answer(item.output)
                    end_step(live, memory_step)
                    self.has_accepted = answer_stands(live, handle_agent_output_types(item.output))
                    if not self.has_accepted:
                        break
                yield item
            else:
                return
        except StepCut as cut:
            self.cut = _show_cut(self.agent, memory_step, calls, str(cut))
        except KeyboardInterrupt:
            self.was_interrupted = True
            raise
        finally:
            close_stream(step)
        yield ActionOutput(None, is_final_answer=False)


def answer_stands(live: LiveAgent, answer: Any) -> bool:
    """Records the answer of a step that has ended, unless that step itself earned a nudge."""
    live.run.gate(live.agent)
    if live.nudge is None:
        live.finish(answer)
    return live.nudge is None


def deliver_nudge(agent: Any, live: LiveAgent) -> None:
    if note := live.take_nudge():
        agent.memory.steps.append(NoticeStep(note))


def _show_cut(agent: Any, step: Any, yielded: Sequence[Any], rule: str) -> StepError:
    """Gives the model what a cut step had produced, which smolagents drops. Returns the error to record."""
    if isinstance(agent, CodeAgent):
        printed = getattr(agent.python_executor, "state", {}).get("_print_outputs", "")
        limit = agent.max_print_outputs_length or DEFAULT_MAX_LEN_OUTPUT
        shown = [Observation(truncate_content(str(printed), limit)).framed()]
    else:
        in_order = sorted(yielded, key=lambda item: str(item.id))
        step.tool_calls = [item for item in in_order if isinstance(item, ToolCall)] or None
        shown = [f"{item.observation}\n" for item in in_order if isinstance(item, ToolOutput)]
    step.observations = "".join([*shown, CUT_NOTICE])
    return StepError(message=f"Cut short by {rule}.", hash="", kind="stopped", type=CUT_TYPE)


def answer_after_stop(agent: Any, live: LiveAgent) -> FinalAnswerStep:
    """Closes the run. The answer goes into memory, for a chat that goes on and for the count of tokens."""
    timing, messages, replies = Timing(time.time()), list[ChatMessage](), list[Any]()

    def ask(prompt: str) -> Any:
        task = getattr(latest_task(agent), "task", "")
        templates = agent.prompt_templates["final_answer"]
        request = populate_template(templates["post_messages"], variables={"task": task})
        messages.append(_message(MessageRole.SYSTEM, templates["pre_messages"]))
        messages.extend(agent.write_memory_to_messages()[1:])
        messages.append(_message(MessageRole.USER, f"{request}\n\n{prompt}"))
        model = agent.model
        replies.append(
            with_gated_retries(lambda: halt_if_closed(live), model, lambda: model.generate(messages))
        )
        return replies[0]

    text = live.closing_answer(
        lambda reply: _in_words(agent, read_reply(reply, messages)), ask, model_name(agent.model)
    )
    live.run.close()
    timing.end_time = time.time()
    usage = getattr(replies[0], "token_usage", None) if replies else TokenUsage(0, 0)
    step = ActionStep(agent.step_number + 1, timing, model_output=text, token_usage=usage)
    step.action_output, step.is_final_answer = text, True
    agent.memory.steps.append(step)
    agent.monitor.update_metrics(step)
    return FinalAnswerStep(AgentText(text))


def _in_words(agent: Any, reply: Reply) -> Reply:
    """From habit, a model may wrap its closing answer in a call to `final_answer`. No code is run for it."""
    answer, text = None, reply.text or ""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError):
        if isinstance(agent, CodeAgent):
            match ast.parse(parse_code_blobs(text, agent.code_block_tags)).body:
                case [ast.Expr(ast.Call(ast.Name("final_answer"), [value], []))]:
                    answer = ast.literal_eval(value)
                case [ast.Expr(ast.Call(ast.Name("final_answer"), [], [ast.keyword("answer", value)]))]:
                    answer = ast.literal_eval(value)
        else:
            match reply.requests or [parse_json_blob(text)[0]]:
                case [{"name": "final_answer", "arguments": arguments}]:
                    given = parse_json_if_needed(arguments)
                    answer = given.get("answer") if isinstance(given, dict) else given
    return reply if answer is None else replace(reply, text=safe_str(answer))


def _message(role: MessageRole, text: str) -> ChatMessage:
    return ChatMessage(role=role, content=[{"type": "text", "text": text}])
