"""A recorded run as a script for each agent to play again, and what the record lacks for that."""

from dataclasses import dataclass, field
from typing import Any

from loudly.recorder.frameworks import why_unavailable
from loudly.rerun.playback import was_cut
from loudly.trace.events import AgentEvent, AgentStart, Answer, Event, Nudge, Plan, StepStart
from loudly.trace.run import Run, Step
from loudly.values import decode


class Obstacle(Exception):
    """The record lacks something that the replay needs."""


@dataclass
class Script:
    briefing: AgentEvent
    # The id that its events carry, and the names that lead to it.
    agent: str = ""
    path: tuple[str, ...] = ()
    steps: list[Step] = field(default_factory=list)
    # By the number of its steps that came before.
    plans: dict[int, str] = field(default_factory=dict)
    answer: Answer | None = None
    # By the number of each step that a nudge followed: the answer that it refused, if any.
    nudged: dict[int, Answer | None] = field(default_factory=dict)

    @property
    def finished(self) -> list[Step]:
        """The steps before the first that a stop, a crash or a failing model cut short."""
        for count, step in enumerate(self.steps):
            if not was_cut(step.end) and (
                step.end is None
                or (step.end.error and step.end.error.kind in ("stopped", "model"))
                or (step.models and step.models[-1].error)
                or not (step.models or step.code or step.calls or step.end.error)
                or (step.code and self.briefing.executor and not (step.end.error or step.end.output_hash))
            ):
                return self.steps[:count]
        return self.steps

    @property
    def planning_interval(self) -> int | None:
        return min((at for at in self.plans if at), default=len(self.steps) + 1) if self.plans else None


def scripts_of(run: Run) -> dict[str, Script]:
    """By the id of the hand-over, or "" for the run's own agent."""
    scripts = {"": Script(run.start)}
    for event in run.events:
        script = scripts.get(event.agent)
        if script is None:
            continue
        if isinstance(event, AgentStart) and event.id not in scripts:
            scripts[event.id] = Script(event, event.id, (*script.path, event.name))
        elif isinstance(event, StepStart) and event.step is not None:
            script.steps.append(run.steps[event.step])
        elif isinstance(event, Plan):
            script.plans[len(script.steps)] = event.text
        elif isinstance(event, Answer) and not event.after_stop:
            script.answer = event
        elif isinstance(event, Nudge) and script.steps:
            script.nudged[script.steps[-1].number], script.answer = script.answer, None
    return scripts


def recorded_value(data: Any, what: str) -> Any:
    try:
        return decode(data)
    except ValueError as error:
        raise Obstacle(f"{what}: {error}") from None


def require_whole(event: Event, what: str) -> None:
    if event.marks:
        raise Obstacle(f"{what} is not stored whole ({', '.join(event.marks)})")


def obstacle_to_replay(run: Run, *, has_tools: bool) -> str | None:
    if why := why_unavailable("replay", run.start.agent_type):
        return why
    if "omitted" in run.start.marks or "content" in run.start.lacks:
        return "the record holds no content, and replay needs the model's replies"
    if not has_tools and not {"tool-calls", "tool-results"}.isdisjoint(run.start.lacks):
        return (
            "the record does not show what the tools returned. Name today's tools with --agent FILE.py:NAME, "
            "or record the run with loudly.watch"
        )
    return None
