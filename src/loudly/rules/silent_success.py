"""The `silent-success` rule."""

from collections import deque

from loudly.rules.analysis.claims import Reading, Request, is_readable, read_answer, read_task
from loudly.rules.analysis.english import PAST_FORMS, name_words
from loudly.rules.analysis.missing_data import RECORD
from loudly.rules.analysis.write_fold import WriteFold
from loudly.rules.analysis.writes import READING, looks_like_write
from loudly.rules.facts import Facts
from loudly.trace.events import Answer, Message, StepEnd, ToolResult
from loudly.trace.findings import NotChecked, Severity
from loudly.trace.patterns import lazy_pattern

_REMEMBERED_RESULTS = 32
_REMEMBERED_MESSAGES = 32
_ACCOUNT = r"(?i)\b(?:summar(?:y|i[sz]e)|recap|changelog|release notes|commit message)\b"
_NO_TOOLS = r"(?i)\b(?:do not|don't) (?:use|call) any tools\b"


class SilentSuccess(WriteFold):
    """The answer claims that work is done, and no write succeeded.

    ### What it finds

    An answer such as "I saved the note" or "Done", in a run where nothing was written. A write is a
    successful call of a tool in `writes`, or a file created or modified in the `workspace`. Without
    `writes`, loudly guesses the write tools from their names, and only warns if the finding rests on
    that guess.

    Calls by managed agents count. A tool that returns "Error: ..." has not succeeded.

    With `expect_write`, a run without a write is an error whatever its answer says, unless the answer
    admits failure. Then the outcome is `gave-up`.

    It is also only a warning when a write has no recorded result, or when the answer's wording leaves
    doubt. Only English claims are recognised; `expect_write` works in any language.

    ### Why it matters

    The run ends green, and whoever reads the answer believes it. The missing work is found much later.

    ### Example

    With `writes=["save_note"]`:

    ```python
    save_note("buy milk")  # returns "Error: disk full"
    final_answer("I saved the note.")
    ```

    ### Not this

    An admission, a question, a plan, a summary of earlier work, or a fact that was looked up:

    ```python
    order = get_order("A-17")
    final_answer("The order was shipped on Monday.")
    ```

    ### Remedy

    Make the write tool raise when it fails, so that the code cannot go on to the answer. If it was never
    called, say in its description that nothing is kept without it. Name every tool that writes in `writes`.
    """

    name = "silent-success"
    severity = "error"
    advice = (
        "No write has succeeded, so the work is not done. Do it now with the right tool and check the "
        "result, or give a final answer that says plainly that it is not done, and why."
    )

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        # Each is what was looked up, and the code that could have printed the same words itself.
        self._looked_up: deque[tuple[object, str]] = deque(maxlen=_REMEMBERED_RESULTS)
        self._messages: deque[str] = deque(maxlen=_REMEMBERED_MESSAGES)
        self._skipped: NotChecked | None = None
        self._last_step: int | None = None

    def on_tool_result(self, result: ToolResult) -> None:
        WriteFold.on_tool_result(self, result)  # Quicker than `super()`.
        if result.ok:
            self._looked_up.append((result.result, ""))

    def on_step_end(self, end: StepEnd) -> None:
        super().on_step_end(end)
        if not end.agent:
            self._last_step = end.step
        code = self.run.code.get(end.agent)
        if self.run.lacks("tool-results") and code and not (self.failed and self.failed[-1].event == end.id):
            self._looked_up.append((end.output, code.code))

    def on_message(self, message: Message) -> None:
        self._messages.append(message.text)

    def on_answer(self, answer: Answer) -> None:
        if answer.agent:
            return
        self.withdraw(self.name)
        self._skipped = None
        if self.wrote:
            return
        if not is_readable(answer):
            self._skip("the answer's text was not kept", "Check the run without `hashes_only`.")
            return
        if self.failed and not answer.text.strip() and not self.options.expect_write and not answer.marks:
            self._skip("a write failed, and the answer has no text", RECORD)
            return
        reading = read_answer(answer)
        needed = self.options.expect_write and not reading.admits_failure
        severity = "error" if needed else self._weigh(reading)
        if severity is None:
            return
        if blind_spot := self.blind_spot():
            self._skip(
                blind_spot, "Record the run with `loudly.watch`, and give it `writes` or a `workspace`."
            )
            return
        undeclared = None if needed else self._undeclared_tool(reading)
        if undeclared or self.in_doubt or self.failure_inferred or self._rests_on_a_guess():
            severity = "warning"
        self._report(answer, severity, needed, undeclared)

    def not_checked(self) -> NotChecked | None:
        if self.run.lacks("answer") and not self.wrote:
            return NotChecked(self.name, "the source does not show the answer", RECORD)
        if self.run.lacks("actions") and not self.wrote:
            return NotChecked(self.name, "the source does not show every tool call", RECORD)
        return self._skipped

    def _skip(self, reason: str, help: str) -> None:
        self._skipped = NotChecked(self.name, reason, help)

    def _rests_on_a_guess(self) -> bool:
        if self.declared:
            return False
        only_read = all(not READING.isdisjoint(name_words(tool)) for tool in self.others)
        if self.failed and self.failed[-1].tool in self.known_writers and only_read:
            return False
        # No name had to be guessed if the workspace is what counts, or if no call succeeded at all.
        return not (self.options.expect_write and (self.run.has_workspace or not self.others))

    def _weigh(self, reading: Reading) -> Severity | None:
        """How sure it is that the answer claims a write by this run."""
        if reading.claim is None or (reading.claims_only_deletion and self.files.lost()):
            return None
        start = self.run.start
        asked = "\n".join([self.run.task, *self._messages])
        request = read_task(asked)
        tried = bool(self.failed or self.in_doubt)
        if not tried and _asks_for_an_account(asked, request, self._is_own_work(reading, request)):
            return None
        if start and start.continues and not tried and not request.verbs:
            self._skip("the answer may speak of an earlier run", "Set `expect_write` if each run must write.")
            return None
        if reading.claim == "did":
            sure = tried or not request.is_question or self._is_own_work(reading, request)
            return "error" if sure and not reading.admits_failure else "warning"
        if reading.admits_failure:
            return None
        if reading.claim == "happened":
            return self._weigh_passive(reading, request, tried)
        if reading.claim == "works":
            return "warning" if tried or "fix" in request.verbs else None
        if reading.claim == "only-done" and self.files.lost() and not request.verbs - {"delete", "remove"}:
            return None
        could_write = bool(self.options.writes or self.write_tools())
        bare = reading.claim == "only-done" and could_write and not request.is_question
        return "error" if tried or request.verbs or bare else None

    def _weigh_passive(self, reading: Reading, request: Request, tried: bool) -> Severity | None:
        if reading.verbs and all(map(self._was_looked_up, reading.verbs)):
            return None
        if request.is_question and not tried:
            return None
        if tried or self._is_own_work(reading, request):
            return "error"
        return "warning" if request.verbs or (not reading.verbs and self.write_tools()) else None

    def _is_own_work(self, reading: Reading, request: Request) -> bool:
        """Whether the claim's verb is one that the task or a write tool's name has too."""
        tools = [*self.write_tools(), *(self.options.writes or ())]
        expected = request.verbs.union(*map(name_words, tools))
        return any(PAST_FORMS[verb] in expected for verb in reading.verbs)

    def _was_looked_up(self, verb: str) -> bool:
        # "cancelled" and "canceled" are one word.
        word = verb.replace("ll", "l")
        return any(
            word in str(result).lower().replace("ll", "l") and verb not in code.lower()
            for result, code in self._looked_up
        )

    def _undeclared_tool(self, reading: Reading) -> str | None:
        """A tool that succeeded and by its name does what is claimed, though `writes` leaves it out."""
        verbs = {PAST_FORMS[verb] for verb in reading.verbs}
        fitting = (t for t in self.others if looks_like_write(t) and not verbs.isdisjoint(name_words(t)))
        return min(fitting, default=None)

    def _report(self, answer: Answer, severity: Severity, needed: bool, undeclared: str | None) -> None:
        attempts = list(self.in_doubt.values()) or self.failed
        tool = undeclared or (attempts[-1].tool if attempts else self._likeliest_tool(answer))
        if undeclared:
            cause, help = f"`{tool}` is not among the write tools", f"If `{tool}` writes, add it to `writes`."
        elif self.in_doubt:
            cause = f"it is not known whether `{tool}` succeeded"
            help = f"See whether `{tool}` had its effect before you run the job again."
        elif self.failed:
            cause = f"`{tool}` failed and no write succeeded"
            help = (
                f"Mend what made `{tool}` fail. Have it raise on failure, so that the agent cannot miss it."
            )
        elif tool:
            cause = f"`{tool}` was never called"
            help = f"Say in the description of `{tool}` that nothing changes until it is called."
        else:
            cause = "nothing was written"
            help = "Give the agent a tool that does the work, and name it in `writes`."
        if not self.declared and severity == "warning":
            help += " Write tools were guessed from their names: declare `writes` to make this a stop."
        claim = "the job needs a write" if needed else "the answer claims that the work is done"
        self.report(
            self.name,
            f"{claim}, but {cause}",
            help=help,
            events=[answer.id, *(attempt.event for attempt in attempts)],
            severity=severity,
            step=answer.step or self._last_step,
            tool=tool,
        )

    def _likeliest_tool(self, answer: Answer) -> str | None:
        """The write tool whose name has most in common with the task and the answer."""
        said = {PAST_FORMS.get(word, word) for word in name_words(f"{self.run.task} {answer.text}")}
        named = [name for name in self.options.writes or () if name.isidentifier() and not self.run.tools]
        return max(self.write_tools() or named, key=lambda t: len(said & {*name_words(t)}), default=None)


def _asks_for_an_account(task: str, request: Request, is_own_work: bool) -> bool:
    """The answer then tells of other work, as a summary does with "Added caching"."""
    only_words = not (request.verbs or is_own_work) or lazy_pattern(_NO_TOOLS).search(task)
    return bool(only_words and lazy_pattern(_ACCOUNT).search(task))
