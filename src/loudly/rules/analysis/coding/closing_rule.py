"""The base of the rules that hold a run's closing words against its calls."""

from collections import deque

from loudly.rules.analysis.coding.reports import is_patch
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.trace.events import Answer, ModelCall, ToolCall, ToolResult

_REMEMBERED_CALLS = 2000


class ClosingRule(Rule):
    """Calls are only kept, and are read when there is an answer to judge."""

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self.calls: deque[tuple[ToolCall, ToolResult]] = deque(maxlen=_REMEMBERED_CALLS)
        self._last_reply = ""

    def on_tool_result(self, result: ToolResult) -> None:
        if (call := self.run.call) and call.role != "answer":
            self.calls.append((call, result))

    def on_model(self, call: ModelCall) -> None:
        if call.reply and not call.agent:
            self._last_reply = call.reply

    def closing_words(self, answer: Answer) -> str:
        """An agent that submits a patch reports on it in its last reply."""
        return self._last_reply if is_patch(answer.text) else answer.text
