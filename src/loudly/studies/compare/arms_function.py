"""Records a plain function of the task as a run, and a trial that never got as far as a run."""

import inspect
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from loudly.adapters.loading import LoadError
from loudly.adapters.smolagents.launching import Ending
from loudly.recorder.function_run import record_crash, record_function
from loudly.recorder.setup import Setup


def takes_task(function: Callable[..., Any], spec: str) -> bool:
    """False for a function that needs no argument, which should build an agent."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise LoadError(f"{spec} yields, so a call would run none of it: it should return its result")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True
    if "task" not in signature.parameters and _binds(signature):
        return False
    if not _binds(signature, "", **({"trace": None} if "trace" in signature.parameters else {})):
        raise LoadError(f"{spec} should take the task, and may take `trace`, but it takes {signature}")
    return True


def run_function(function: Callable[..., Any], task: str, setup: Setup) -> Ending:
    with redirect_stdout(sys.stderr):
        recording, answer = record_function(function, task, setup)
    return Ending(recording.read(), recording.report(), answer)


def crashed(task: str, setup: Setup, error: BaseException) -> Ending:
    recording = record_crash(task, setup, error)
    return Ending(recording.read(), recording.report(), None)


def _binds(signature: inspect.Signature, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True
