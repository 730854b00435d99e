"""The page and the name of a rule that judges a job, not a run. `studies/review/schedule.py` judges."""

from loudly.rules.base import Rule


class ReviewLapsed(Rule):
    """A job's known-answer review is missing or overdue, or its agent has changed since.

    ### What it finds

    A job with a `[[review]]` task of which one of these holds:

    - No review in `reviews/` has checked its answer (the setting `reviews_dir` moves that folder).
    - Its last review is older than `every`, by default `"30d"`.
    - A run that was recorded after that review has other tools, another system prompt or another model.
      A tool counts as what the model is told of it: name, description, inputs and output.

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
