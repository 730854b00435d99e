"""`watch` and `last_run`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from smolagents import MultiStepAgent

from loudly.adapters.smolagents.confining import confine, confine_team, one_workspace, sandbox_for
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.setup import make_setup
from loudly.rules.base import Rule
from loudly.trace.report import Report

Agent = TypeVar("Agent")


def watch(
    agent: Agent,
    *,
    job: str | None = None,
    repeats: int | None = None,
    max_tokens: int | None = None,
    max_seconds: float | None = None,
    writes: Sequence[str] | None = None,
    expect_write: bool | None = None,
    polls: Sequence[str] | None = None,
    workspace: str | os.PathLike[str] | None = None,
    sandbox: bool | Sandbox = False,
    stop: bool | None = None,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    stop_on: Sequence[str] | None = None,
    rules: Sequence[type[Rule] | str | os.PathLike[str]] | None = None,
    redact: Sequence[str] | None = None,
    hashes_only: bool | None = None,
    send: str | bool | None = None,
    alerts: Sequence[str | Callable[[Any], object]] | None = None,
    alert_on: Sequence[str] | None = None,
) -> Agent:
    """Record every run of a smolagents agent, and stop those that go wrong with `Tripped`.

    Returns the same agent. An option left out comes from `loudly.toml`, then from `pyproject.toml`.

    Args:
        job: Groups runs. By default the agent's name, else the script's.
        repeats: How often the same thing may happen before it is a loop. By default 3.
        max_tokens: The cap on tokens, planning and managed agents included.
        max_seconds: The cap on time. It holds even while a call hangs.
        writes: Names or globs of the tools that change the world.
        expect_write: The job is not done until a write has succeeded.
        polls: Names or globs of the tools that may rightly repeat.
        workspace: A folder whose changes are recorded. Sandboxed code works in it.
        sandbox: True, or a `Sandbox`: run generated code confined, in managed agents too.
        stop: False records and warns, but never stops.
        select: The only rules to ask.
        ignore: Rules to leave out, as `RULE` or `RULE:TOOL`. Both may be globs.
        stop_on: Rules whose warnings become errors and stop the run, written as in `ignore`.
        rules: Your own rules: subclasses of `loudly.Rule`, or Python files that hold some.
        redact: Regular expressions for further secrets.
        hashes_only: Store hashes and figures, but no content.
        send: Also send each run to this OTLP address. True takes it from OpenTelemetry's variables.
        alerts: Where to tell of a trip: "logging", "sentry", a webhook's URL, or a function.
        alert_on: Further rules whose findings alert, written as in `ignore`.
    """
    if not isinstance(agent, MultiStepAgent):
        raise TypeError(
            f"loudly.watch takes a smolagents agent, not {type(agent).__name__}. "
            "For any other loop, use loudly.AgentTrace."
        )
    setup = make_setup(
        job or agent.name,
        workspace,
        repeats=repeats,
        max_tokens=max_tokens,
        max_seconds=max_seconds,
        writes=writes,
        expect_write=expect_write,
        polls=polls,
        stop=stop,
        select=select,
        ignore=ignore,
        stop_on=stop_on,
        rules=rules,
        redact=redact,
        hashes_only=hashes_only,
        send=send,
        alerts=alerts,
        alert_on=alert_on,
    )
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
