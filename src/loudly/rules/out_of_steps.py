"""The `out-of-steps` rule."""

from collections import Counter

from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.trace.events import UNANSWERED, AgentStart, Answer, StepEnd, StepStart


class OutOfSteps(Rule):
    """The agent ran out of steps, so any answer that it gave is a guess.

    ### What it finds

    An agent that reached `max_steps` without an answer. smolagents then asks the model for one anyway. The
    run's outcome is `gave-up`. When it happens to a managed agent, the finding names that agent. Other
    frameworks raise an error at their limit, and give no answer.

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

    @staticmethod
    def may_apply(run: Preview) -> bool:
        return any(answer.made_up for answer in run.of(Answer))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._names: dict[str, str] = {}
        self._steps: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._unparsed: Counter[str] = Counter()
        self._last: dict[str, StepStart] = {}

    def on_agent(self, event: AgentStart) -> None:
        self._names[event.id] = event.name

    def on_step(self, event: StepStart) -> None:
        self._steps[event.agent] += 1
        self._last[event.agent] = event

    def on_step_end(self, event: StepEnd) -> None:
        if event.error:
            self._failed[event.agent] += 1
            self._unparsed[event.agent] += event.error.kind == "parsing"

    def on_answer(self, event: Answer) -> None:
        if not event.made_up:
            return
        name, last = self._names.get(event.agent), self._last.get(event.agent)
        who = f"the managed agent `{name}`" if name else "the agent"
        when = f" after {self._steps[event.agent]}" if last else ""
        ending, help = "its answer was made up afterwards", self._advice(event.agent)
        if UNANSWERED in event.hints:
            ending, help = "gave no answer", help.replace("`max_steps`", "the limit")
        else:
            help = f"Do not trust the answer. {help}"
        self.report(
            name,
            f"{who} ran out of steps{when}, and {ending}",
            help=help,
            events=[last.id, event.id] if last else [event.id],
            step=last.step if last else None,
        )

    def _advice(self, agent: str) -> str:
        steps, failed, unparsed = self._steps[agent], self._failed[agent], self._unparsed[agent]
        if 2 * unparsed > steps:
            return (
                f"{unparsed} of {steps} replies held no action that could be read, so more steps will not "
                "help. Use a model that keeps to the format, or structured outputs."
            )
        if 2 * failed > steps:
            return f"{failed} of {steps} steps failed. Mend their errors before you raise `max_steps`."
        return "Raise `max_steps` only if the last steps still brought something new."
