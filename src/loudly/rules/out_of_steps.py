"""The `out-of-steps` rule."""

from collections import Counter

from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.trace.events import AgentStart, Answer, StepStart


class OutOfSteps(Rule):
    """The answer was made up after the last step.

    ### What it finds

    An agent that reached `max_steps` without an answer. smolagents then asks the model for one anyway. The
    run's outcome is `gave-up`. When it happens to a managed agent, the finding names that agent.

    ### Why it matters

    That answer skips `final_answer_checks` and rests on no finished work, yet it is returned like any other.
    A manager takes it for a result.

    ### Example

    With `max_steps=3`, three steps fail, and the run returns "The note was saved."

    ### Not this

    An agent that calls `final_answer` in its last step.

    ### Remedy

    Do not trust the answer. Mend what used up the steps. Raise `max_steps` only if each made progress.
    """

    name = "out-of-steps"

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._names: dict[str, str] = {}
        self._steps: Counter[str] = Counter()
        self._last: dict[str, StepStart] = {}

    def on_agent(self, event: AgentStart) -> None:
        self._names[event.id] = event.name

    def on_step(self, event: StepStart) -> None:
        self._steps[event.agent] += 1
        self._last[event.agent] = event

    def on_answer(self, event: Answer) -> None:
        if not event.made_up:
            return
        name, last = self._names.get(event.agent), self._last.get(event.agent)
        who = f"the managed agent `{name}`" if name else "the agent"
        when = f" after {self._steps[event.agent]}" if last else ""
        self.report(
            name,
            f"{who} ran out of steps{when}, and its answer was made up afterwards",
            help="Do not trust the answer. Mend what used up the steps before you raise `max_steps`.",
            events=[last.id, event.id] if last else [event.id],
            step=last.step if last else None,
        )
