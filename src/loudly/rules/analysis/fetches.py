"""A run as a row of tool calls with their results, whether they were recorded or only show in the code."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from loudly.rules.analysis.code_hints import SLEEPS, WRITES_FILES, Place, code_hints, place_of_call
from loudly.rules.analysis.contents import is_partial, shown_output
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.failures import cause_of
from loudly.rules.analysis.literal_calls import CallReader
from loudly.rules.analysis.missing_data import RECORD, to_get_results
from loudly.rules.analysis.progress import is_wait_tool, steady_result, waits
from loudly.rules.analysis.steady_text import may_differ_by_noise_alone, without_times
from loudly.rules.analysis.writes import READING, is_open_ended, looks_like_write, may_write
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.settings import matches
from loudly.trace import events as ev
from loudly.trace.failure import reports_failure
from loudly.trace.findings import NotChecked
from loudly.trace.roles import role_of

# In characters: by how much noise may change the size of a result.
_MOST_NOISE = 8
# What is done to a page, a screen or a game.
_INTERACTING = word_set(
    "click press tap type fill scroll swipe hover drag navigate goto go back forward refresh reload move"
)


class Fetch(Struct):
    id: str
    agent: str
    step: int | None
    tool: str
    arguments: dict[str, Any]
    arguments_hash: str
    code: ev.Code | None
    ok: bool = True
    result: Any = None
    # Empty when the result is unknown. With the same arguments, noise does not change it.
    result_hash: str = ""
    size: int = 0
    ms: float | None = None
    # Read from the code and the step's output, not recorded.
    inferred: bool = False
    # Neither the arguments nor the result were cut or left out when stored.
    whole: bool = True
    answer: ev.ToolResult | None = None

    def has_result_of(self, other: "Fetch") -> bool:
        """Whether only noise tells the results apart. Noise hardly changes a size, so most are never read."""
        if abs(self.size - other.size) > _MOST_NOISE:
            return False
        are_texts = self.whole and other.whole and type(self.result) is type(other.result) is str
        if are_texts and not may_differ_by_noise_alone(self.result, other.result):
            return False
        if self.answer and other.answer:
            return steady_result(self.answer) == steady_result(other.answer)
        return without_times(str(self.result)) == without_times(str(other.result))

    def place(self) -> Place:
        return place_of_call(self.code, self.tool, self.arguments)


class FetchFold(Rule):
    """The base of the rules that compare a tool's calls. Writes and `polls` are never shown to them."""

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._reader = CallReader()
        self._view = ""
        self._unread = self._unanswered = self._answered = False

    def see(self, fetch: Fetch) -> None:
        raise NotImplementedError

    def world_changed(self) -> None:
        """From here on, an old question may have a new answer."""

    def on_file(self, event: ev.FileChange) -> None:
        self.world_changed()

    def on_message(self, event: ev.Message) -> None:
        if self.run.progress.message_is_new:
            self.world_changed()

    def on_code(self, event: ev.Code) -> None:
        if _may_change_things(event):
            self.world_changed()

    def on_tool_result(self, event: ev.ToolResult) -> None:
        if (call := self.run.call) is None:
            return
        self._answered |= bool(event.result_hash)
        self._unanswered |= not event.result_hash
        fetch = Fetch(
            id=call.id,
            agent=call.agent,
            step=call.step,
            tool=call.tool,
            arguments=call.arguments,
            arguments_hash=call.arguments_hash,
            code=self.run.code_of(call),
            ok=event.ok,
            result=event.result,
            result_hash=self.run.progress.result_key,
            answer=event,
            size=event.size or 0,
            ms=event.ms,
            whole=not (is_partial(call) or is_partial(event)),
        )
        if waits(call):
            self.world_changed()
        else:
            self._pass_on(fetch, call.writes)

    def on_step_end(self, event: ev.StepEnd) -> None:
        if event.view_hash != self._view:
            self._view = event.view_hash
            self.world_changed()
        if (code := self.run.code_of(event)) is None:
            return
        if self.run.lacks("tool-calls"):
            self._infer(code, event)
        if _may_change_things(code):
            self.world_changed()

    def not_checked(self) -> NotChecked | None:
        if self.run.lacks("tool-calls") and (self._unread or not self.run.has_code):
            reason = "the source has no tool calls, and only those that the code spells out were compared"
            return NotChecked(self.name, reason, RECORD)
        if self._unanswered and not self._answered:
            reason = "the run does not show what its calls returned"
            return NotChecked(self.name, reason, to_get_results(self.run))
        return None

    def _infer(self, code: ev.Code, end: ev.StepEnd) -> None:
        if is_partial(code):
            self._unread = True
            self.world_changed()
            return
        output = shown_output(end.output)
        failed = end.error is not None or reports_failure(output)
        for tool, arguments, shown in self._reader.read(code.code, self.run.tools):
            self._unread |= arguments is None or not shown
            if self._writes(tool) or (arguments is None and is_open_ended(tool)):
                self.world_changed()
            elif arguments is not None:
                key = repr(list(arguments.values()) if len(arguments) == 1 else sorted(arguments.items()))
                fetch = Fetch(
                    end.id, end.agent, end.step, tool, arguments, key, code, not failed, inferred=True
                )
                if shown and end.output and not failed:
                    fetch.result, fetch.result_hash, fetch.size = output, str(hash(output)), len(output)
                elif shown and end.error:
                    fetch.result, fetch.result_hash = cause_of(end.error), end.error.hash
                self._pass_on(fetch, False)

    def _writes(self, tool: str) -> bool:
        """Also by its name where writes are declared: a wrong guess here costs only a miss."""
        return matches(tool, self.options.writes) or _acts(tool)

    def _pass_on(self, fetch: Fetch, declared_write: bool) -> None:
        if declared_write or self._writes(fetch.tool):
            if fetch.ok or is_open_ended(fetch.tool):
                self.world_changed()
        elif not matches(fetch.tool, self.options.polls):
            self.see(fetch)


@lru_cache(maxsize=256)
def _acts(tool: str) -> bool:
    verb = next((word for word in name_words(tool) if word in _INTERACTING or word in READING), None)
    return verb in _INTERACTING or looks_like_write(tool) or is_wait_tool(tool) or role_of(tool) == "answer"


def _may_change_things(code: ev.Code) -> bool:
    return SLEEPS in code.hints or WRITES_FILES in code.hints or _sleeps_or_writes(code.code)


# Cached, since each rule asks at a step's start and again at its end.
@lru_cache(maxsize=2)
def _sleeps_or_writes(code: str) -> bool:
    return SLEEPS in code_hints(code) or may_write(code)
