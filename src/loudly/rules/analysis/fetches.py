"""A run as a row of tool calls with their results, whether they were recorded or only show in the code."""

from functools import lru_cache
from typing import Any

from msgspec import Struct

from loudly.rules.analysis.code_hints import SLEEPS, WRITES_FILES, CallSite, code_hints, place_of_call
from loudly.rules.analysis.contents import is_partial, shown_output
from loudly.rules.analysis.english import first_verb, word_set
from loudly.rules.analysis.failures import cause_of
from loudly.rules.analysis.literal_calls import CallReader
from loudly.rules.analysis.missing_data import RECORD, to_get_results
from loudly.rules.analysis.progress import is_wait_tool, steady_result, waits
from loudly.rules.analysis.steady_text import may_differ_by_noise_alone, without_times
from loudly.rules.analysis.writes import READING, is_open_ended, looks_like_write, may_write
from loudly.rules.base import Rule
from loudly.rules.facts import Facts
from loudly.settings import Options, matches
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
    recorded: ev.ToolResult | None = None

    def has_result_of(self, other: "Fetch") -> bool:
        """Whether only noise tells the results apart. Noise hardly changes a size, so most are never read."""
        if abs(self.size - other.size) > _MOST_NOISE:
            return False
        # The quick look is for texts alone: a record's keys may come in any order.
        are_texts = self.whole and other.whole and type(self.result) is type(other.result) is str
        if are_texts and not may_differ_by_noise_alone(self.result, other.result):
            return False
        if self.recorded and other.recorded:
            return steady_result(self.recorded) == steady_result(other.recorded)
        return without_times(str(self.result)) == without_times(str(other.result))

    def place(self) -> CallSite:
        return place_of_call(self.code, self.tool, self.arguments)


class _FetchReader:
    """Turns a run's events into fetches, once for all the rules. None stands for a change of the world."""

    def __init__(self) -> None:
        self._calls = CallReader()
        self._view = ""
        self._event: ev.Event | None = None
        self._fetches: list[Fetch | None] = []
        # Some code's calls could not be read; some call's result is unknown; some call's result is known.
        self.unread = self.unanswered = self.answered = False

    def read(self, event: ev.Event, run: Facts) -> list[Fetch | None]:
        if event is not self._event:
            self._event, self._fetches = event, []
            if type(event) is ev.ToolResult:
                self._read_result(event, run)
            elif type(event) is ev.StepEnd:
                self._read_step_end(event, run)
            elif type(event) is ev.AgentStart:
                self._read_hand_over(event, run)
            elif type(event) is ev.Code and _may_change_things(event):
                self._fetches.append(None)
        return self._fetches

    def _read_result(self, event: ev.ToolResult, run: Facts) -> None:
        if (call := run.call) is None:
            return
        self.answered |= bool(event.result_hash)
        self.unanswered |= not event.result_hash
        fetch = Fetch(
            id=call.id,
            agent=call.agent,
            step=call.step,
            tool=call.tool,
            arguments=call.arguments,
            arguments_hash=call.arguments_hash,
            code=run.code_of(call),
            ok=event.ok,
            result=event.result,
            result_hash=run.progress.result_key,
            recorded=event,
            size=event.size or 0,
            ms=event.ms,
            whole=not (is_partial(call) or is_partial(event)),
        )
        if waits(call):
            self._fetches.append(None)
        else:
            self._add(fetch, run.options, is_write=call.writes)

    def _read_hand_over(self, start: ev.AgentStart, run: Facts) -> None:
        task = {"task": start.task}
        self._add(
            Fetch(start.id, start.agent, start.step, start.name, task, "", run.code_of(start)), run.options
        )

    def _read_step_end(self, end: ev.StepEnd, run: Facts) -> None:
        if end.view_hash != self._view:
            self._view = end.view_hash
            self._fetches.append(None)
        if (code := run.code_of(end)) is None:
            return
        if run.lacks("tool-calls"):
            self._infer(code, end, run)
        if _may_change_things(code):
            self._fetches.append(None)

    def _infer(self, code: ev.Code, end: ev.StepEnd, run: Facts) -> None:
        if is_partial(code):
            self.unread = True
            self._fetches.append(None)
            return
        output = shown_output(end.output)
        failed = end.error is not None or reports_failure(output)
        for tool, arguments, shown in self._calls.read(code.code, run.tools):
            self.unread |= arguments is None or not shown
            if _may_act(tool, run.options) or (arguments is None and is_open_ended(tool)):
                self._fetches.append(None)
            elif arguments is not None:
                key = repr(list(arguments.values()) if len(arguments) == 1 else sorted(arguments.items()))
                fetch = Fetch(
                    end.id, end.agent, end.step, tool, arguments, key, code, not failed, inferred=True
                )
                if shown and end.output and not failed:
                    fetch.result, fetch.result_hash, fetch.size = output, str(hash(output)), len(output)
                elif shown and end.error:
                    fetch.result, fetch.result_hash = cause_of(end.error), end.error.hash
                self._add(fetch, run.options)

    def _add(self, fetch: Fetch, options: Options, *, is_write: bool = False) -> None:
        if is_write or _may_act(fetch.tool, options):
            if fetch.ok or is_open_ended(fetch.tool):
                self._fetches.append(None)
        elif not matches(fetch.tool, options.polls):
            self._fetches.append(fetch)


class FetchFold(Rule):
    """The base of the rules that compare a tool's calls. Writes and `polls` are never shown to them."""

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._reader = run.shared(_FetchReader)

    def see(self, fetch: Fetch) -> None:
        raise NotImplementedError

    def world_changed(self) -> None:
        """From here on, an old question may have a new answer."""

    def on_file(self, event: ev.FileChange) -> None:
        self.world_changed()

    def on_message(self, event: ev.Message) -> None:
        if self.run.progress.message_is_new:
            self.world_changed()

    def see_fetches_of(self, event: ev.Event) -> None:
        for fetch in self._reader.read(event, self.run):
            if fetch is None:
                self.world_changed()
            else:
                self.see(fetch)

    on_code = on_tool_result = see_fetches_of

    def on_step_end(self, event: ev.StepEnd) -> None:
        self.see_fetches_of(event)

    def not_checked(self) -> NotChecked | None:
        if self.run.lacks("tool-calls") and (self._reader.unread or not self.run.has_code):
            reason = "the source has no tool calls, and only those that the code spells out were compared"
            return NotChecked(self.name, reason, RECORD)
        if self._reader.unanswered and not self._reader.answered:
            reason = "the run does not show what its calls returned"
            return NotChecked(self.name, reason, to_get_results(self.run))
        return None


def _may_act(tool: str, options: Options) -> bool:
    """Also by its name where writes are declared: a wrong guess here costs only a miss."""
    return matches(tool, options.writes) or _is_named_for_acting(tool)


@lru_cache(maxsize=256)
def _is_named_for_acting(tool: str) -> bool:
    interacts = first_verb(tool, _INTERACTING | READING) in _INTERACTING
    return interacts or looks_like_write(tool) or is_wait_tool(tool) or role_of(tool) == "answer"


def _may_change_things(code: ev.Code) -> bool:
    return SLEEPS in code.hints or WRITES_FILES in code.hints or _sleeps_or_writes(code.code)


# Cached, since it is asked at a step's start and again at its end.
@lru_cache(maxsize=2)
def _sleeps_or_writes(code: str) -> bool:
    return SLEEPS in code_hints(code) or may_write(code)
