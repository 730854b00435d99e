"""`resume`: go on with a stopped or crashed run."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from loudly.adapters.base import BaseWatcher
from loudly.adapters.smolagents.code_steps import runs_tools_remotely
from loudly.adapters.smolagents.describe import agent_type, executor_name
from loudly.adapters.smolagents.resume.resumption import Resumption
from loudly.adapters.smolagents.team import members
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.frameworks import why_unavailable
from loudly.render.text import safe
from loudly.rerun.chain import CannotResume, chain_of, is_foreign
from loudly.rerun.checkpoint import Checkpoint
from loudly.trace import events as ev
from loudly.trace.run import Run


def resume(agent: Any, run_id: str | os.PathLike[str]) -> Any:
    """Go on with a stopped or crashed run, as a new run with fresh budgets, and return its answer.

    The model sees the history that it had. Variables, functions and imports are rebuilt from the record, and
    no finished tool call or model call is made again. A call in doubt, and whatever cannot be rebuilt, is
    named to the model, in the new run, and as a warning of the `loudly` logger.

    Args:
        agent: A watched agent, built like the one that made the run. Its memory is replaced.
        run_id: The run's id, a prefix of it, "last", or its file.
    """
    if why := why_unavailable("resume", getattr(BaseWatcher.find(agent), "agent_type", None)):
        raise TypeError(why)
    watcher = Watcher.find(agent)
    if watcher is None or watcher.setup is None:
        raise LookupError("This agent is not watched. Call loudly.watch(agent) before you resume a run.")
    return prepare(agent, chain_of(run_id), _warn)()


def prepare(agent: Any, runs: list[Run], tell: Callable[[str], None]) -> Callable[[], Any]:
    """Returns the function that makes the new run. Raises `CannotResume` first if that would be unsafe."""
    if confine_managed := Watcher.of(agent).before_run:
        confine_managed(agent)
    team = _members_by_name(agent)
    _check_members(team, runs)
    resumption = Resumption(runs[-1], Checkpoint(runs), tell)

    def run() -> Any:
        with Watcher.of(agent).in_turn(), ExitStack() as stack:
            for member in team.values():
                stack.enter_context(Watcher.of(member).using_hooks(resumption))
            return agent.run(runs[-1].start.task)

    return run


def _members_by_name(agent: Any) -> dict[str, Any]:
    """By name, with the agent itself under ""."""
    team = {"": agent}
    for manager in members(agent):
        team = manager.managed_agents | team
    return team


def _check_members(team: Mapping[str, Any], runs: list[Run]) -> None:
    for run in runs:
        foreign = is_foreign(run)
        for start in run.events:
            name = start.name if isinstance(start, ev.AgentStart) else ""
            if not isinstance(start, ev.AgentEvent) or name not in team:
                continue
            if why := _objection(team[name], start, foreign):
                raise CannotResume(runs[-1], f"for the managed agent `{name}`, {why}" if name else why)


def _objection(agent: Any, start: ev.AgentEvent, foreign: bool) -> str | None:
    if start.agent_type not in (None, agent_type(agent)):
        return f"it was made by a {start.agent_type}, and this is a {agent_type(agent)}"
    if runs_tools_remotely(agent) or (not foreign and "tool-calls" in getattr(start, "lacks", ())):
        return "a remote executor calls the tools unseen, so finished calls would be repeated"
    if executor_name(getattr(agent, "python_executor", None)) in (None, "sandbox"):
        return None
    if foreign or start.executor not in ("stock", "unconfined"):
        source = "comes from outside this store" if foreign else "ran in a sandbox"
        return f"its code {source}, and is never run unconfined: use `sandbox=True`, without `unconfined`"
    return None


def _warn(text: str) -> None:
    logging.getLogger("loudly").warning("loudly: %s", safe(text))
