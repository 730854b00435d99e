"""`watch` and `last_run`."""

from dataclasses import replace
from functools import partial
from typing import TypeVar, Unpack

from smolagents import MultiStepAgent

from loudly.adapters.smolagents.confining import confine, confine_team, one_workspace, sandbox_for
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.setup import make_setup
from loudly.settings.keywords import RunOptions, takes_run_options
from loudly.trace.report import Report

Agent = TypeVar("Agent")


@takes_run_options
def watch(
    agent: Agent, *, job: str | None = None, sandbox: bool | Sandbox = False, **options: Unpack[RunOptions]
) -> Agent:
    """Record every run of a smolagents agent, and stop those that go wrong with `Tripped`.

    Returns the same agent. An option left out comes from `loudly.toml`, then from `pyproject.toml`.

    Args:
        job: Groups runs. By default the agent's name, else the script's.
        sandbox: True, or a `Sandbox`: run generated code confined, in managed agents too.
    """
    if not isinstance(agent, MultiStepAgent):
        raise TypeError(
            f"loudly.watch takes a smolagents agent, not {type(agent).__name__}. "
            "For any other loop, use loudly.AgentTrace."
        )
    setup = make_setup(job or agent.name, **options)
    confine_managed = None
    if box := sandbox_for(agent, sandbox):
        setup = replace(setup, workspace=one_workspace(box, setup.workspace))
        confine(agent, box, setup.workspace)
        if sandbox:
            confine_managed = partial(confine_team, agent, box, setup.workspace)
            confine_managed()
    watcher = Watcher.of(agent)
    watcher.setup, watcher.before_run = setup, confine_managed or watcher.before_run
    return agent


def last_run(agent: object) -> Report:
    """The report on a watched agent's latest run: its `id`, `path`, `outcome`, `findings` and figures."""
    watcher = Watcher.find(agent)
    if watcher is None:
        raise LookupError("This agent is not watched. Call loudly.watch(agent) before you run it.")
    if watcher.last_recording is None:
        raise LookupError("This agent has not run since it was watched.")
    return watcher.last_recording.report()
