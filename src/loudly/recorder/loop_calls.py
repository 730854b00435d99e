"""The open calls of a `ToolLoop`, which a framework may pause or cancel."""

import dataclasses
from asyncio import CancelledError
from contextlib import suppress
from typing import Any

from loudly.recorder.calls import OpenModelCall, OpenToolCall, ms_since
from loudly.recorder.frameworks import Framework
from loudly.recorder.live_agent import LiveAgent
from loudly.trace.events import ToolCall
from loudly.trace.printing import safe_str


class CallRejected(Exception):
    """Names, in the record, a call that a person or a guardrail kept from its tool."""


class LoopModelCall(OpenModelCall):
    def raised(self, error: BaseException) -> None:
        # A stream's task is cancelled when its reader meets an error. The loop's end brings that error.
        if not isinstance(error, CancelledError):
            super().raised(error)

    def give_up(self, error: BaseException | None) -> None:
        """Ends a call whose end no hook has told."""
        if self._end():
            self._record_error(error or CancelledError("no reply came"))


class LoopToolCall(OpenToolCall):
    """Reads results and errors in the framework's terms. A pause leaves it open, to be taken up again."""

    def __init__(self, framework: Framework, live: LiveAgent, start: ToolCall) -> None:
        super().__init__(live.run, live, start)
        self.is_paused = False
        self._framework, self._live = framework, live
        self._result: Any = ""

    def raised(self, error: BaseException) -> None:
        if self._framework.is_pause(error):
            self.is_paused = True
        elif isinstance(error, CancelledError):
            # It stays in doubt, since its thread may go on.
            self._end()
        else:
            super().raised(error)

    def ended(self, result: Any, ok: bool | None, exit_code: int | None = None) -> None:
        """For a result that comes with the framework's own verdict. Unlike `returned`, it never raises."""
        if self._end():
            self._result = result
            self._live.end_call(self._start, result, ms_since(self._started), ok, exit_code)

    def withhold_if_nudged(self) -> str | None:
        """What the model gets in place of a result, if this call or one before it has earned a nudge."""
        if (nudge := self._live.nudge) is None or not self._end():
            return None
        text = f"Not called: {nudge.finding.rule} stopped the step."
        self._live.end_call(self._start, text, None, ok=False)
        return text

    def leave_unanswered(self) -> None:
        if self._end():
            self._live.end_call_unseen(self._start, None)

    def result_length(self) -> int:
        return len(safe_str(self._result))

    def _record_result(self, result: Any) -> None:
        self._result = as_fields(self._framework.own_result(result))
        super()._record_result(self._result)

    def _record_error(self, error: BaseException) -> None:
        super()._record_error(self._framework.own_error(error))


def as_arguments(given: Any) -> dict[str, Any]:
    """What a model wrote for a tool need not be an object."""
    return given if isinstance(given, dict) else {"0": given} if given else {}


def as_fields(value: Any) -> Any:
    """A pydantic model or a dataclass, or a list of them, as the data that a model reads or wrote."""
    if type(value) is str:
        return value
    with suppress(Exception):
        if type(value) is list:
            return list(map(as_fields, value))
        if hasattr(type(value), "model_dump"):
            return value.model_dump(mode="json", warnings=False)
        if dataclasses.is_dataclass(type(value)):
            return {field.name: as_fields(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value
