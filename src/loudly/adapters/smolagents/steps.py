"""Reads the steps that come out of smolagents' loop."""

from collections.abc import Generator
from contextlib import suppress
from typing import Any

from smolagents import AgentError, TaskStep

from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import Halt
from loudly.rerun.playback import STOPPED_NOTICE
from loudly.rules.hints import view_hash
from loudly.sandbox.errors import CodeError
from loudly.trace.events import StepError
from loudly.trace.hashing import StateHasher, digest
from loudly.trace.printing import safe_str
from loudly.wording.errors import diagnose


def error_of(step: Any, message: str) -> StepError:
    """Of a step that failed. `message` is its error's text, as it is to be kept."""
    found = diagnose(message, type(step.error).__name__, step.code_action or "")
    error = StepError(message=message, **found)
    if isinstance(cause := step.error.__context__, CodeError):
        # In a function from an earlier step, `cause.line` is a line of that step and not of this one.
        error.kind, error.type, error.line = cause.kind, cause.error_type, error.line or cause.line
    return error


def note_view(live: LiveAgent, step: Any, own_observation: object) -> None:
    """What the step shows the model besides `own_observation`, which it had before its callbacks ran."""
    shown, own = ("" if text is None else safe_str(text) for text in (step.observations, own_observation))
    images = step.observations_images
    hashes = [_image_hash(image) for image in images] if isinstance(images, list | tuple) else []
    if shown != own or hashes:
        live.view_hash = view_hash(shown.replace(own, "", 1), hashes)


def _image_hash(image: Any) -> str:
    try:
        # An AgentImage keeps its pixels behind `to_raw`.
        return digest((image.to_raw() if hasattr(image, "to_raw") else image).tobytes())
    except Exception:
        return StateHasher().hash(image)


def end_step(live: LiveAgent, step: Any, cut: StepError | None = None) -> None:
    """`cut` is the error of a step that a nudge cut short."""
    trip, error = live.run.trip or live.run.steering.stopped.get(live.agent), cut
    if step.error is not None:
        error = error_of(step, safe_str(step.error))
    elif trip is not None and step.observations is None:
        # A run that goes on with `reset=False` should not show the model a call without an outcome.
        step.observations = f"{STOPPED_NOTICE} {trip.message}"
        error = StepError(message=f"Stopped by {trip.rule}.", hash="", kind="stopped")
    live.end_step(None if step.observations is None else safe_str(step.observations), error)


def latest_task(agent: Any) -> Any:
    return next((step for step in reversed(agent.memory.steps) if isinstance(step, TaskStep)), None)


def is_interrupt(agent: Any, error: BaseException) -> bool:
    """Whether the loop raised this because `agent.interrupt()` was called."""
    return type(error) is AgentError and bool(agent.interrupt_switch)


def halt_if_closed(live: LiveAgent) -> None:
    """Ends the work of a thread that its run has left behind, at a deadline or at Ctrl-C."""
    if live.run.closed:
        raise Halt("closed")


def close_stream(stream: Generator[Any, None, None]) -> None:
    # The loop yields from a `finally`, so it may ignore the first request to close.
    for _ in range(2):
        with suppress(RuntimeError):
            stream.close()
