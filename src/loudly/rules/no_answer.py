"""The `no-answer` rule."""

from loudly.rules.analysis.claims import is_readable
from loudly.rules.analysis.failures import quoted
from loudly.rules.analysis.missing_data import RECORD
from loudly.rules.analysis.non_answers import EMPTY, why_no_answer
from loudly.rules.base import Rule
from loudly.trace.events import UNSEEN, Answer
from loudly.trace.findings import NotChecked


class NoAnswer(Rule):
    """The answer is empty, or says only that there is none.

    ### What it finds

    An answer that is blank or `None`, or that only gives up: "Unable to determine", "I could not find that
    information", "I can't help with that". The run's outcome is `gave-up`. Wording is read in English.

    ### Why it matters

    The run ends without an error, so it counts as a success, and the next program takes the words for data.

    ### Example

    ```python
    print(search("When was the mill built?"))  # returns "No results."
    final_answer("Unable to determine")
    ```

    ### Not this

    An empty answer after the job's writes. `0`, `[]`, a best guess, or "none" and "unknown" where the task
    allows for them ("Are any orders late?"). A run that ran out of steps is left to `out-of-steps`. Nor a
    negative answer:

    ```python
    final_answer("No, the mill cannot be visited in winter.")
    ```

    ### Remedy

    Look at the last tool results: mend the tool that failed, or add one that reaches the missing data.
    """

    name = "no-answer"
    needs = ("answer",)

    def on_answer(self, answer: Answer) -> None:
        if answer.agent:
            return
        self.withdraw(self.name)
        if answer.made_up or not (why := why_no_answer(answer, self.run)):
            return
        failure = self.run.last_failure
        if failure:
            help = f"The last call, of `{failure.tool}`, failed. Mend it, or have its error say what to try."
        elif why == EMPTY:
            help = "Say in the task what the answer must hold, and check that the agent returns its result."
        else:
            help = "See what the last results lacked, and give the agent a tool that reaches it."
        self.report(
            self.name,
            why + quoted(answer.text),
            help=help,
            events=[answer.id, *([failure.id] if failure else [])],
            step=answer.step,
            tool=failure.tool if failure else None,
        )

    def not_checked(self) -> NotChecked | None:
        answer = self.run.answer
        if answer and (UNSEEN in answer.hints or not is_readable(answer)):
            return NotChecked(self.name, "the answer's text was not kept", RECORD)
        return None
