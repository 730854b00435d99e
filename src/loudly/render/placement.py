"""Under which step a reader finds each event, and which events only repeat others."""

from collections.abc import Iterator

from loudly.trace import events as ev
from loudly.trace.run import Run, Step
from loudly.values import to_text


def placed_events(run: Run) -> Iterator[tuple[int | None, ev.Event]]:
    """Every event in order, with its step. None is outside the steps."""
    messages = message_steps(run)
    for event in run.events:
        yield event.step if event.step in run.steps else messages.get(id(event)), event


def message_steps(run: Run) -> dict[int, int]:
    """By the `id()` of each user's message between steps: the step that replies to it, else the last."""
    steps: dict[int, int] = {}
    following = next(reversed(run.steps), None)
    for event in reversed(run.events):
        if type(event) is ev.StepStart and event.step is not None:
            following = event.step
        elif type(event) is ev.Message and event.step not in run.steps and following is not None:
            steps[id(event)] = following
    return steps


def output_repeats_results(step: Step) -> bool:
    """A tool-calling agent's observation is its results over again."""
    if not (step.end and step.end.output and step.calls):
        return False
    results = " ".join(to_text(call.result.result) for call in step.calls if call.result)
    return step.end.output.split() == results.split()
