"""Gives an agent, and each agent that it manages, a sandbox of its own."""

import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from smolagents import ChatMessage, LocalPythonExecutor, MessageRole
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.utils import BASE_BUILTIN_MODULES

from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.prompts import has_short_prompt
from loudly.adapters.smolagents.team import members
from loudly.settings import SettingsError


def sandbox_for(agent: Any, asked: bool | Sandbox | None) -> Sandbox | None:
    """The one that was passed, else the agent's own, else a new one if one was asked for."""
    if isinstance(asked, Sandbox):
        return asked
    if not isinstance(asked, bool | None):
        raise SettingsError(f"`sandbox` must be True, False or a loudly.Sandbox, not {asked!r}")
    own = getattr(agent, "python_executor", None)
    return own if isinstance(own, Sandbox) else Sandbox() if asked else None


def one_workspace(sandbox: Sandbox, workspace: Path | None) -> Path | None:
    named = sandbox._policy.workspace
    if workspace and named and workspace != named and sandbox._owner is None:
        raise SettingsError(f"the sandbox works in {named}, but `workspace` is {workspace}: name one folder")
    return workspace or named


def confine(agent: Any, sandbox: Sandbox, workspace: Path | None) -> None:
    """An agent that runs no code, or runs it remotely, is left as it is."""
    former = getattr(agent, "python_executor", None)
    if former is None or isinstance(former, RemotePythonExecutor):
        return
    if sandbox._owner is not None and sandbox._owner() is not agent:
        sandbox = sandbox._clone()
    if isinstance(former, LocalPythonExecutor):
        sandbox._functions = dict(former.additional_functions)
    imports = sorted({*agent.authorized_imports, *sandbox._policy.imports})
    sandbox._change(
        imports=tuple(imports),
        max_output=agent.max_print_outputs_length or sandbox._policy.max_output,
        workspace=workspace or sandbox._policy.workspace,
    )
    sandbox._owner = weakref.ref(agent)
    # The system prompt is made from these, so the model is told.
    agent.authorized_imports = imports
    added = set(imports).difference(BASE_BUILTIN_MODULES, agent.additional_authorized_imports)
    agent.additional_authorized_imports = [*agent.additional_authorized_imports, *sorted(added)]
    agent.python_executor = sandbox


def confine_team(manager: Any, pattern: Sandbox, workspace: Path | None) -> None:
    """Each managed agent keeps a sandbox that it has, and otherwise gets one like `pattern`."""
    for agent in members(manager):
        own = getattr(agent, "python_executor", None)
        if own is not None and agent is not manager:
            confine(agent, own if isinstance(own, Sandbox) else pattern._clone(), workspace)
    name_the_lead(manager)


def name_the_lead(lead: Any) -> None:
    """A managed agent's sandbox is dropped with its manager, which it would not otherwise know."""
    for agent in members(lead):
        if isinstance(own := getattr(agent, "python_executor", None), Sandbox):
            own._lead = weakref.ref(lead)


def with_working_folder(agent: Any, messages: list[Any]) -> list[Any]:
    """Adds it after the first task. Providers cache what comes before, and each sandbox has its own path."""
    sandbox = getattr(agent, "python_executor", None)
    # A model that needs the short prompt is easily led astray by sentences after its task.
    if not (isinstance(sandbox, Sandbox) and (files := sandbox._box.files)) or has_short_prompt(agent):
        return messages
    match messages:
        # A summary of the memory has no system message, and may go to another agent.
        case [
            ChatMessage(role=MessageRole.SYSTEM) as system,
            ChatMessage(role=MessageRole.USER, content=[{"text": str(text)} as first, *images]) as task,
            *rest,
        ]:
            content = [first | {"text": f"{text}\n\n{files.briefing()}"}, *images]
            return [system, replace(task, content=content), *rest]
    return messages
