"""What `loudly.watch` does to a smolagents agent."""

from dataclasses import replace
from functools import partial
from typing import Any

from loudly.adapters.smolagents.confining import (
    confine,
    confine_team,
    name_the_lead,
    one_workspace,
    sandbox_for,
)
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.team import require_prices
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.setup import Setup


def attach(agent: Any, setup: Setup, sandbox: bool | Sandbox) -> Any:
    require_prices(agent, setup)
    confine_managed = None
    if box := sandbox_for(agent, sandbox):
        setup = replace(setup, workspace=one_workspace(box, setup.workspace))
        confine(agent, box, setup.workspace)
        if sandbox:
            confine_managed = partial(confine_team, pattern=box, workspace=setup.workspace)
            confine_managed(agent)
    name_the_lead(agent)
    watcher = Watcher.of(agent)
    watcher.setup, watcher.before_run = setup, confine_managed or watcher.before_run
    return agent
