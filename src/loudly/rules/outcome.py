"""How a run ended, as far as its answer or its last call tells."""

from loudly.rules.analysis.claims import read_answer
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.non_answers import why_no_answer
from loudly.rules.analysis.write_fold import WriteFold
from loudly.rules.facts import Facts
from loudly.trace.events import UNANSWERED, Outcome, ToolCall, ToolResult

_HANDING_OVER = word_set("escalate escalation handoff handover")
_PEOPLE = word_set(
    "human humans person live operator supervisor manager staff representative specialist support"
)
_THE_JOB = word_set("call case chat conversation issue request task ticket customer user")
_FILLERS = word_set("to a the off over agent agents team tool")


def _hands_over(tool: str) -> bool:
    """The name passes the job, and nothing else, to a person: not `transfer_money` or `handoff_to_agent`."""
    words = set(name_words(tool))
    if not words <= _HANDING_OVER | _PEOPLE | _THE_JOB | _FILLERS | {"transfer", "hand"}:
        return False
    handing = bool(words & _HANDING_OVER) or "hand" in words
    if words & _PEOPLE:
        return handing or "transfer" in words
    return handing and words.isdisjoint({"agent", "agents"})


class OutcomeFold(WriteFold):
    """Follows a run like a rule, and reports no finding. Without `expect_write` it needs only the facts."""

    name = "outcome"

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._last_call: str | None = None
        self._handed_over = False

    def on_tool_call(self, call: ToolCall) -> None:
        super().on_tool_call(call)
        self._last_call, self._handed_over = call.id, False

    def on_tool_result(self, result: ToolResult) -> None:
        hand_over = result.ok and _hands_over(result.tool)
        if result.id == self._last_call:
            self._handed_over = hand_over
        # Its verb would be guessed to write. It counts as a write only where it is declared one.
        if self.declared or not hand_over:
            super().on_tool_result(result)

    def outcome(self) -> tuple[Outcome, str]:
        """The outcome of the events so far, and its reason."""
        answer = self.run.answer
        if answer is None:
            if self.options.expect_write and self._handed_over and not self.wrote and not self.blind_spot():
                return "gave-up", "the job needs a write, and the agent handed it over to a person"
            return "unknown", "no answer was recorded"
        if UNANSWERED in answer.hints:
            return "gave-up", "the steps ran out"
        if answer.made_up:
            return "gave-up", "the steps ran out, and the answer was made up afterwards"
        if self.options.expect_write and not self.wrote and read_answer(answer).admits_failure:
            return "gave-up", "the job needs a write, and the answer admits that it failed"
        if why := why_no_answer(answer, self.run):
            return "gave-up", why
        return "success", "the agent gave an answer"
