"""Records one call of a plain function of the task as a whole run."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from loudly.recorder.agent_trace import CANNOT_APPLY, AgentTrace
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.live_run import LiveRun
from loudly.recorder.setup import Setup
from loudly.recorder.stop import Halt, Tripped
from loudly.trace.builder import Briefing
from loudly.trace.events import Abandoned


def record_function(function: Callable[..., Any], task: str, setup: Setup) -> tuple[LiveRun, Any]:
    """The closed run, and the answer unless the run was stopped.

    A function with a parameter `trace` gets an `AgentTrace`. Without, its calls and tokens are unknown.
    """
    trace = _new_trace(task, setup) if _wants_trace(function) else None
    run = trace._run if trace else _run_without_trace(task, setup)
    close = trace._loop.close if trace else run.close

    def call() -> Any:
        result = function(task, trace=trace) if trace else function(task)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    answer = None
    try:
        with run.time_limit.under_way(Abandoned(what="code")):
            answer = run.time_limit.wait(call)
        if trace and trace._loop.answered:
            answer = run.answer if answer is None else answer
        elif trace and answer is not None:
            trace.log("answer", text=answer)
        elif answer is not None:
            LiveAgent(run).answer(answer)
        close(None)
    except (Halt, Tripped):
        close(None)
    except (Exception, SystemExit) as error:
        close(error)
    except BaseException as error:
        close(error)
        raise
    return run, None if run.trip else answer


def record_crash(task: str, setup: Setup, error: BaseException) -> LiveRun:
    """For work that failed before it had a run of its own."""
    run = _run_without_trace(task, setup)
    run.close(error)
    return run


def _new_trace(task: str, setup: Setup) -> AgentTrace:
    options = setup.keywords() | dict.fromkeys(CANNOT_APPLY)
    return AgentTrace(setup.job, task=task, workspace=setup.workspace, **options)


def _run_without_trace(task: str, setup: Setup) -> LiveRun:
    run = LiveRun(setup)
    run.start(Briefing(task=task), lacks=("tool-calls", "tool-results", "tokens"))
    return run


def _wants_trace(function: Callable[..., Any]) -> bool:
    try:
        return "trace" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
