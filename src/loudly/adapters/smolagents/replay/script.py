"""One agent's part in a recorded run, as the replies that make a real agent play it again."""

from dataclasses import dataclass, field
from typing import Any

from smolagents.models import (
    ChatMessage,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    MessageRole,
    Model,
)

from loudly.trace.events import AgentEvent, AgentStart, Answer, Event, ModelCall, Plan, StepStart
from loudly.trace.run import Run, Step
from loudly.values import decode

# The agent's own tags are not recorded, and its code may hold the default ones as text.
CODE_TAGS = ("<recorded-code>", "</recorded-code>")


class Obstacle(Exception):
    """The record lacks something that the replay needs."""


@dataclass
class Script:
    briefing: AgentEvent
    # The id that its events carry, and the names that lead to it.
    agent: str = ""
    path: tuple[str, ...] = ()
    steps: list[Step] = field(default_factory=list)
    # By the number of its steps that came before.
    plans: dict[int, str] = field(default_factory=dict)
    answer: Answer | None = None

    @property
    def kind(self) -> str | None:
        return self.briefing.agent_type or ("CodeAgent" if any(step.code for step in self.steps) else None)

    @property
    def finished(self) -> list[Step]:
        """The steps before the first that a stop, a crash or a failing model cut short."""
        for count, step in enumerate(self.steps):
            if (
                step.end is None
                or (step.end.error and step.end.error.kind in ("stopped", "model"))
                or (step.models and step.models[-1].error)
                or not (step.models or step.code or step.calls or step.end.error)
                or (step.code and self.briefing.executor and not (step.end.error or step.end.output_hash))
            ):
                return self.steps[:count]
        return self.steps

    @property
    def planning_interval(self) -> int | None:
        return min((at for at in self.plans if at), default=len(self.steps) + 1) if self.plans else None

    def reply(self, step: Step) -> ChatMessage:
        model = next((call for call in step.models if call.purpose == "step"), ModelCall())
        if step.end and step.end.error and step.end.error.kind == "parsing":
            # Under other tags or another parser the same reply might hold an action, which never ran.
            return ChatMessage(MessageRole.ASSISTANT, "There is no action in this reply.")
        if self.kind == "CodeAgent":
            if step.code is None:
                raise Obstacle(f"the record does not hold the code of step {step.number}")
            _need_whole(step.code, f"the code of step {step.number}")
            return ChatMessage(MessageRole.ASSISTANT, f"\n{step.code.code}\n".join(CODE_TAGS))
        _need_whole(model, f"the reply of step {step.number}")
        requests = model.requests or [
            {"name": call.start.tool, "arguments": call.start.arguments} for call in step.calls
        ]
        calls = [_tool_call(step, number, request) for number, request in enumerate(requests)]
        if not calls and not model.reply:
            raise Obstacle(f"the record does not hold the reply of step {step.number}")
        return ChatMessage(MessageRole.ASSISTANT, model.reply, tool_calls=calls or None)


class ScriptModel(Model):  # type: ignore[misc]
    """Gives the plan or the reply that it was last cued with."""

    def __init__(self) -> None:
        super().__init__(model_id="replay")
        self.plan = ""
        self.reply = ChatMessage(MessageRole.ASSISTANT, "")

    def generate(self, messages: Any, stop_sequences: list[str] | None = None, **kwargs: Any) -> ChatMessage:
        is_plan = "<end_plan>" in (stop_sequences or ())
        return ChatMessage(MessageRole.ASSISTANT, self.plan) if is_plan else self.reply


def scripts_of(run: Run) -> dict[str, Script]:
    """By the id of the hand-over, or "" for the run's own agent."""
    scripts = {"": Script(run.start)}
    for event in run.events:
        script = scripts.get(event.agent)
        if script is None:
            continue
        if isinstance(event, AgentStart) and event.id not in scripts:
            scripts[event.id] = Script(event, event.id, (*script.path, event.name))
        elif isinstance(event, StepStart) and event.step is not None:
            script.steps.append(run.steps[event.step])
        elif isinstance(event, Plan):
            script.plans[len(script.steps)] = event.text
        elif isinstance(event, Answer):
            script.answer = event
    return scripts


def decoded(data: Any, what: str) -> Any:
    try:
        return decode(data)
    except ValueError as error:
        raise Obstacle(f"{what}: {error}") from None


def _need_whole(event: Event, what: str) -> None:
    if event.marks:
        raise Obstacle(f"{what} is not stored whole ({', '.join(event.marks)})")


def _tool_call(step: Step, number: int, request: dict[str, Any]) -> ChatMessageToolCall:
    arguments = decoded(request.get("arguments"), f"the reply of step {step.number}")
    function = ChatMessageToolCallFunction(name=str(request.get("name")), arguments=arguments)
    return ChatMessageToolCall(
        function=function, id=str(request.get("id") or f"{number:06}"), type="function"
    )
