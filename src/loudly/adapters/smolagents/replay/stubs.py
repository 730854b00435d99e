"""The model and the tools of a replay, which make a real agent play its recorded script again."""

from collections.abc import Callable
from typing import Any

from smolagents import Tool
from smolagents.models import (
    ChatMessage,
    ChatMessageToolCall,
    ChatMessageToolCallFunction,
    MessageRole,
    Model,
)

from loudly.adapters.smolagents.tool_calls import arguments_of
from loudly.rerun.replay_script import Obstacle, Script, recorded_value, require_whole
from loudly.trace.events import ModelCall, ToolSpec
from loudly.trace.run import Step

# The agent's own tags are not recorded, and its code may hold the default ones as text.
CODE_TAGS = ("<recorded-code>", "</recorded-code>")

# Given the tool's name, the arguments by name, and a function that makes the same call on a real tool.
OnCall = Callable[[str, dict[str, Any], Callable[[Any], Any]], Any]


def agent_type_of(script: Script) -> str | None:
    return script.briefing.agent_type or ("CodeAgent" if any(step.code for step in script.steps) else None)


def recorded_reply(script: Script, step: Step, *, runs_code: bool) -> ChatMessage:
    model = next((call for call in step.models if call.purpose == "step"), ModelCall())
    if step.end and step.end.error and step.end.error.kind == "parsing":
        # Under other tags or another parser the same reply might hold an action, which never ran.
        return ChatMessage(MessageRole.ASSISTANT, "There is no action in this reply.")
    if agent_type_of(script) == "CodeAgent":
        if step.code is None:
            raise Obstacle(f"the record does not hold the code of step {step.number}")
        require_whole(step.code, f"the code of step {step.number}")
        code = step.code.code if runs_code else "pass"
        return ChatMessage(MessageRole.ASSISTANT, f"\n{code}\n".join(CODE_TAGS))
    require_whole(model, f"the reply of step {step.number}")
    requests = model.requests or [
        {"name": call.start.tool, "arguments": call.start.arguments} for call in step.calls
    ]
    calls = [_tool_call(step, number, request) for number, request in enumerate(requests)]
    if not calls and not model.reply:
        raise Obstacle(f"the record does not hold the reply of step {step.number}")
    return ChatMessage(MessageRole.ASSISTANT, model.reply, tool_calls=calls or None)


class ReplayModel(Model):  # type: ignore[misc]
    """Gives the plan or the reply that it was last cued with."""

    def __init__(self) -> None:
        super().__init__(model_id="replay")
        self.plan = ""
        self.reply = ChatMessage(MessageRole.ASSISTANT, "")

    def generate(self, messages: Any, stop_sequences: list[str] | None = None, **kwargs: Any) -> ChatMessage:
        is_plan = "<end_plan>" in (stop_sequences or ())
        return ChatMessage(MessageRole.ASSISTANT, self.plan) if is_plan else self.reply


def _tool_call(step: Step, number: int, request: dict[str, Any]) -> ChatMessageToolCall:
    arguments = recorded_value(request.get("arguments"), f"the reply of step {step.number}")
    function = ChatMessageToolCallFunction(name=str(request.get("name")), arguments=arguments)
    return ChatMessageToolCall(
        function=function, id=str(request.get("id") or f"{number:06}"), type="function"
    )


class ReplayTool(Tool):  # type: ignore[misc]
    def __init__(self, spec: ToolSpec, on_call: OnCall) -> None:
        self.name, self.description, self.output_type = spec.name, spec.description, spec.output_type or "any"
        self.inputs = {
            name: {"type": "any", "description": ""} | about for name, about in spec.inputs.items()
        }
        self._on_call = on_call

    def validate_arguments(self) -> None:
        """The recorded tool passed this check, and an import may know too little of it to pass again."""

    def __call__(self, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        extra = {"sanitize_inputs_outputs": True} if sanitize_inputs_outputs else {}
        named = arguments_of(self, args, kwargs)
        return self._on_call(self.name, named, lambda tool: tool(*args, **kwargs, **extra))
