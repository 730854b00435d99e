"""The page and the name of a rule that judges a job, not a run. `studies/review/schedule.py` judges."""

from loudly.rules.base import Rule


class ReviewLapsed(Rule):
    """A job's known-answer review is missing or overdue, or its agent has changed since.

    ### What it finds

    A job with a `[[review]]` task that was never reviewed, whose last review is older than `every` (by
    default `"30d"`), or that has run with other tools, another system prompt or another model since.

    Reviews are looked for in `reviews/`, or in the folder that the setting `reviews_dir` names, and count
    only if they checked the task's answer. A tool has changed when its name, description, inputs or output
    has.

    `loudly check` reports it once for each such job, whichever runs it reads, and never imports the agent.

    ### Why it matters

    Rules find the faults that someone foresaw. A person who reads a run whose right answer is known finds
    the others, but only while somebody keeps doing it. A review says little of an agent that has changed.

    ### Example

    ```text
    review-lapsed: `price-lookup` needs a review: since the review of 2026-03-02, its prompt changed
    ```

    ### Not this

    A job with no known-answer task is never reported. An imported run is no evidence of a change, and a
    change inside a tool's code is not seen. The rule never stops a live run.

    ### Remedy

    Run `loudly review JOB`, and commit the file that it writes. `loudly review --run` checks the answers
    unattended, and does not count as a review.
    """

    name = "review-lapsed"
