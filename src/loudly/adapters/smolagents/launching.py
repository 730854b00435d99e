"""Builds, watches and confines an agent for a command, and runs it without a word on the terminal."""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from smolagents import CodeAgent, LogLevel
from smolagents.remote_executors import RemotePythonExecutor

from loudly.adapters.loading import LoadError
from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.prompts import shorten_prompt
from loudly.adapters.smolagents.team import members, release
from loudly.adapters.smolagents.watcher import Watcher
from loudly.adapters.watching import watch
from loudly.recorder.setup import make_setup
from loudly.recorder.stop import Tripped
from loudly.settings import laid_over
from loudly.trace.events import Event
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.trace.runfile.tail import Tail

_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Ending:
    run: Run
    report: Report
    # None when the run was stopped or crashed.
    answer: Any


def code_agent(model: Any, tools: Sequence[Any]) -> Any:
    try:
        return CodeAgent(list(tools), model, verbosity_level=LogLevel.OFF)
    except ValueError as error:
        raise LoadError(f"cannot make an agent of these tools: {error}") from error


def set_steps_and_prompt(agent: Any, *, max_steps: int | None = None, short_prompt: bool = False) -> None:
    if max_steps:
        agent.max_steps = max_steps
    if short_prompt:
        if not isinstance(agent, CodeAgent):
            raise LoadError(f"--short-prompt is for a CodeAgent, not a {type(agent).__name__}")
        shorten_prompt(agent)


def watch_and_confine(
    agent: Any, options: Mapping[str, Any], sandbox: Mapping[str, Any], default_job: str
) -> None:
    """These keywords of `watch` and `Sandbox` override what the agent's file chose."""
    chosen: dict[str, Any] = {"job": agent.name or default_job}
    if (watcher := Watcher.find(agent)) and (setup := watcher.setup):
        chosen = setup.keywords()
        # A job that the file left unnamed took the name of the running script, which is ours.
        job = default_job if setup.job == make_setup(None, None).job else setup.job
        chosen |= {"job": job, "workspace": setup.workspace}
    watch(agent, sandbox=_sandbox_for(agent, sandbox), **laid_over(chosen, dict(options)))


def run_to_end(agent: Any, work: Callable[[], Any], show: Callable[[Event], None]) -> Ending:
    """Do `work`, which makes one run of the watched agent. A stop or a crash is told by the report."""
    watcher = Watcher.of(agent)
    earlier, answer = watcher.latest_run, None
    for member in members(agent):
        # smolagents' own display shows the model's text unescaped and unredacted.
        member.logger.level, member.logger.console = LogLevel.OFF, Console(quiet=True)
    try:
        with redirect_stdout(sys.stderr), _showing_progress(watcher, show):
            answer = work()
    except Tripped:
        pass
    except (Exception, SystemExit) as error:
        if watcher.latest_run is earlier:
            raise LoadError(f"the run could not start: {type(error).__name__}: {error}") from error
    finally:
        release(agent)
    live_run = watcher.latest_run
    assert live_run is not None
    return Ending(live_run.read(), live_run.report(), answer)


@contextmanager
def _showing_progress(watcher: Watcher, show: Callable[[Event], None]) -> Iterator[None]:
    """Calls `show`, on another thread, with each event of the run that the agent makes inside the block.

    The events are read from the run file, so that they show only what is stored: no secrets.
    """
    earlier = watcher.latest_run
    done = threading.Event()

    def follow() -> None:
        tail, last_look = None, False
        while not last_look:
            last_look = done.wait(_PAUSE_SECONDS)
            live_run = watcher.latest_run
            if live_run is None or live_run is earlier or not live_run.path.exists():
                continue
            tail = tail or Tail(live_run.path)
            try:
                for event in tail.new_events():
                    show(event)
            except (OSError, ValueError):
                # A closed stderr or a torn line ends the display, and never the run.
                return

    thread = threading.Thread(target=follow, name="loudly-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _sandbox_for(agent: Any, given: Mapping[str, Any]) -> Sandbox | bool:
    executors = [member.python_executor for member in members(agent) if isinstance(member, CodeAgent)]
    if all(isinstance(executor, RemotePythonExecutor) for executor in executors):
        return False
    own = getattr(agent, "python_executor", None)
    if not isinstance(own, Sandbox):
        return Sandbox(**given)
    asked = Sandbox(**{"unconfined": not own._policy.confined, **given})._policy
    own._change(
        imports=tuple(sorted({*own._policy.imports, *asked.imports})),
        readable=own._policy.readable + asked.readable,
        confined=asked.confined,
        **{cap: getattr(asked, cap) for cap in ("max_seconds", "max_memory_mb") if cap in given},
    )
    return own
