"""`resume`: go on with a stopped or crashed run."""

import logging
import os
from collections.abc import Callable
from typing import Any

from loudly.adapters.smolagents.resume.checks import chain_of, check_team, team_of
from loudly.adapters.smolagents.resume.going_on import Team
from loudly.adapters.smolagents.resume.record import Record
from loudly.adapters.smolagents.watcher import Watcher
from loudly.render.text import safe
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
    watcher = Watcher.find(agent)
    if watcher is None or watcher.setup is None:
        raise LookupError("This agent is not watched. Call loudly.watch(agent) before you resume a run.")
    return prepare(agent, chain_of(run_id), _warn)()


def prepare(agent: Any, runs: list[Run], tell: Callable[[str], None]) -> Callable[[], Any]:
    """Refuses now, or gives the function that makes the new run."""
    if confine_managed := Watcher.of(agent).before_run:
        confine_managed()
    members = team_of(agent)
    check_team(members, runs)
    team = Team(runs[-1], Record(runs), tell)

    def go_on() -> Any:
        watchers = [Watcher.of(member) for member in members.values()]
        for watcher in watchers:
            watcher.team = team
        try:
            return agent.run(runs[-1].start.task)
        finally:
            for watcher in watchers:
                watcher.team = watcher.going_on = None

    return go_on


def _warn(text: str) -> None:
    logging.getLogger("loudly").warning("loudly: %s", safe(text))
