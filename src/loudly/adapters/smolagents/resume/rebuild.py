"""Rebuilds variables, functions and imports by running recorded code against recorded results."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from smolagents.utils import truncate_content

from loudly.adapters.smolagents.executor import Sandbox
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.stop import Halt, StepCut
from loudly.render.text import one_line
from loudly.rerun.checkpoint import Checkpoint, Conversation, NotRepeated, Turn, variables_of
from loudly.rerun.playback import Unplayable, call_text, was_cut, without_addresses
from loudly.rerun.side_effects import WriteFilter, undoing_changes
from loudly.settings import Privacy
from loudly.trace import events as ev
from loudly.trace.capture import Capture
from loudly.trace.hashing import text_hash
from loudly.trace.printing import safe_str
from loudly.wording.observations import Observation

# After this many refused calls, code that catches each refusal and tries again is halted.
_MOST_REFUSALS = 100


class Rebuild:
    def __init__(self, agent: Any, checkpoint: Checkpoint) -> None:
        # What may now be missing or different. The model and the person are told.
        self.losses: list[str] = []
        # For the person alone.
        self.remarks: list[str] = []
        # By step, the final answer that its code gave.
        self.answers: dict[Turn, Any] = {}
        self.write_filter = WriteFilter()
        self._agent, self._checkpoint = agent, checkpoint
        self._executor: Any = getattr(agent, "python_executor", None)
        self._confined = isinstance(self._executor, Sandbox) and self._executor._policy.confined
        self._supplied = dict(agent.state)
        self._may_write = False
        self._refusals: list[str] = []
        self._was_cut_again = False

    def run(self, conversations: Sequence[Conversation]) -> None:
        watcher = Watcher.of(self._agent)
        watcher.send_watched_tools()
        folder = self._executor._policy.workspace if self._confined else None
        restored: list[str] = []
        with undoing_changes(folder, restored) if folder else nullcontext(self._confined) as self._may_write:
            for conversation in conversations:
                for item in conversation.items:
                    if isinstance(item, ev.AgentEvent):
                        self._restore_variables(item, conversation.given)
                    elif isinstance(item, Turn):
                        self.step(item)
        if restored:
            names = one_line(", ".join(restored), 300)
            self.remarks.append(f"The rebuilt code changed these files, which were put back: {names}.")

    def step(self, turn: Turn) -> None:
        if turn.code is None or self._executor is None or turn.never_ran:
            return
        error = turn.end.error if turn.end else None
        if turn.code.marks:
            self._lose(turn, f"was not run again, since its code is stored {turn.code.marks[0]}")
        elif error and error.kind == "limit" and isinstance(self._executor, Sandbox):
            self.remarks.append(f"The code of {turn.label} passed a limit, and was not run again.")
        elif turn.hung or (error and (error.kind == "limit" or "maximum execution time" in error.message)):
            self._lose(turn, "ran into a limit, and was not run again")
        else:
            code, lines = self.write_filter.without_writes(turn.code.code)
            if self._may_write:
                code, lines = turn.code.code, []
            if lines:
                self._lose(turn, f"was run again without line {', '.join(map(str, lines))}, which may write")
            difference = self._execute(turn, code)
            if difference and not lines:
                self._lose(turn, difference)

    def _restore_variables(self, start: ev.AgentEvent, given: dict[str, Any]) -> None:
        whole, lost = variables_of(start)
        whole |= {name: self._supplied[name] for name in lost if name in self._supplied} | given
        self.losses += [
            f"The variable `{n}` was not stored whole, and is missing." for n in lost if n not in whole
        ]
        self._agent.state.update(whole | (self._supplied if isinstance(start, ev.AgentStart) else {}))
        if self._executor is not None:
            self._executor.send_variables(whole)

    def _execute(self, turn: Turn, code: str) -> str | None:
        """How the step differs from its record, if it does."""
        output, failure = None, None
        self._refusals, self._was_cut_again = [], False
        try:
            with Watcher.of(self._agent).intercepting_calls(partial(self._serve, turn)):
                output = self._executor(code)
        except (Exception, Halt) as error:
            failure = error
        if self._refusals:
            return f"was rebuilt only up to a call: {self._refusals[0]}"
        if unused := [call for call in turn.finished if not call.taken]:
            return f"no longer makes the call `{unused[0]}`" + (
                f": {_error_line(failure)}" if failure else ""
            )
        end = turn.end
        if self._was_cut_again:
            return None
        if was_cut(end):
            return "is no longer cut short, so it ran further than it did before"
        if end is None:
            return None if failure is None else f"now fails: {_error_line(failure)}"
        if output is None:
            same = end.error and text_hash(safe_str(failure)) == end.error.hash
            # Messages name steps by number, and the numbers of a rebuild are its own.
            alike = end.error and end.error.type and end.error.type in safe_str(failure)
            return None if same or alike else f"now fails: {_error_line(failure)}"
        if end.error and end.error.kind != "check":
            return "no longer fails, so it ran further than it did before"
        if output.is_final_answer and not end.error:
            self.answers[turn] = output.output
        value = truncate_content(safe_str(output.output))
        shown = Observation(output.logs, value).framed()
        if text_hash(shown) == end.output_hash or without_addresses(shown) == without_addresses(end.output):
            return None
        self.answers.pop(turn, None)
        return "now gives another output than the one shown"

    def _serve(self, turn: Turn, tool: str, arguments: dict[str, Any], _make: object) -> Any:
        if not self._refusals:
            call = turn.take(tool, arguments)
            is_past_record = call is None and was_cut(turn.end) and all(c.taken for c in turn.finished)
            if is_past_record or (call and call.met_nudge):
                self._was_cut_again = True
                raise StepCut("rebuilt")
            if tool == "final_answer":
                return _answer_in(arguments)
            try:
                if call is None:
                    made = call_text(tool, Capture(Privacy()).arguments(arguments).data)
                    raise NotRepeated(f"`{made}` has no result in the record")
                value, error = call.outcome()
            except (Unplayable, NotRepeated) as refusal:
                self._refusals.append(str(refusal))
            else:
                if handed := self._checkpoint.by_start.get(id(call.start)):
                    handed.given = dict(arguments.get("additional_args") or {})
                if error is not None:
                    raise error
                return value
        self._refusals.append(self._refusals[0])
        # A `Halt` would make the sandbox forget what this step has defined so far.
        gently = isinstance(self._executor, Sandbox) and len(self._refusals) < _MOST_REFUSALS
        raise NotRepeated(self._refusals[0]) if gently else Halt("rebuilt")

    def _lose(self, turn: Turn, what: str) -> None:
        self.losses.append(f"The code of {turn.label} {what}. What it set may be missing or different.")


def _answer_in(arguments: dict[str, Any]) -> Any:
    """A user's own `final_answer` may have an effect, so it is not called."""
    return next(iter(arguments.values())) if len(arguments) == 1 else arguments


def _error_line(error: BaseException | None) -> str:
    return one_line(safe_str(error), 300)
