"""Reads the steps that come out of smolagents' loop."""

from collections.abc import Generator
from contextlib import suppress
from typing import Any

from loudly.recorder.scope import Scope
from loudly.sandbox.errors import CodeError
from loudly.trace.builder import describe
from loudly.trace.events import StepError
from loudly.trace.step_errors import classify


def error_of(step: Any, message: str) -> StepError:
    """Of a step that failed. `message` is its error's text, as it is to be kept."""
    kind, error_type, line = classify(message, type(step.error).__name__, step.code_action or "")
    if isinstance(cause := step.error.__context__, CodeError):
        # In a function from an earlier step, `cause.line` is a line of that step and not of this one.
        kind, error_type, line = cause.kind, cause.error_type, line or cause.line
    return StepError(message=message, hash="", kind=kind, type=error_type, line=line)


def end_step(scope: Scope, step: Any) -> None:
    trip, error = scope.recording.trip, None
    if step.error is not None:
        error = error_of(step, describe(step.error))
    elif trip is not None and step.observations is None:
        # A run that goes on with `reset=False` should not show the model a call without an outcome.
        step.observations = f"This step was stopped before it finished: {trip.message}"
        error = StepError(message=f"Stopped by {trip.rule}.", hash="", kind="stopped")
    scope.end_step(None if step.observations is None else describe(step.observations), error)


def close_stream(stream: Generator[Any, None, None]) -> None:
    # The loop yields from a `finally`, so it may ignore the first request to close.
    for _ in range(2):
        with suppress(RuntimeError):
            stream.close()
