"""The frameworks whose agents are a loop of model calls and tool calls, and what cannot work for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from loudly.recorder.calls import Reply
from loudly.recorder.setup import Setup
from loudly.settings import Options, SettingsError

# As a run's `agent_type`.
FrameworkName = Literal["LangGraph", "OpenAI Agents", "pydantic-ai"]

_SMOLAGENTS_ONLY = {
    "sandbox": "it confines the code that a smolagents CodeAgent writes, and these agents only call tools",
    "resume": "it rebuilds a smolagents agent's memory. Go on from the framework's own history or checkpoint",
    "replay": "it plays the record through smolagents' loop, which would say nothing about this one",
}


@dataclass(frozen=True, kw_only=True)
class Framework:
    """How to read one framework's values. None of these may raise."""

    name: FrameworkName
    read_reply: Callable[[Any], Reply]
    # What the tool itself returned or raised, without what the framework put around it.
    own_result: Callable[[Any], Any] = lambda result: result
    own_error: Callable[[BaseException], BaseException] = lambda error: error
    # The exception with which a tool waits for a person.
    is_pause: Callable[[BaseException], bool] = lambda error: False
    # The exception with which the framework ends a run at its own limit on steps.
    is_step_limit: Callable[[BaseException], bool] = lambda error: False


def why_unavailable(feature: Literal["sandbox", "resume", "replay"], agent_type: str | None) -> str | None:
    if agent_type not in get_args(FrameworkName):
        return None
    return f"`{feature}` cannot work for {agent_type}: {_SMOLAGENTS_ONLY[feature]}"


def refuse_options(setup: Setup, framework: Framework, reasons: Mapping[str, str]) -> None:
    """Raises if one of these options is set, by a keyword or in a settings file."""
    for name, reason in reasons.items():
        value, default = getattr(setup.options, name), getattr(Options(), name)
        if value != default:
            raise SettingsError(
                f"`{name}={value!r}` cannot work for {framework.name}: {reason}. Leave it out, "
                f"or if a settings file has it, give `{name}={default!r}` to `watch`"
            )
