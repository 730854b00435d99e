"""Events that were captured elsewhere, held to the privacy settings that apply here. Hashes are kept."""

import math
from typing import Any

import msgspec

from loudly.importers.event_sink import LATEST
from loudly.rules.hints import answer_hints, call_hints, cause_of, code_hints, result_hints, task_hints
from loudly.settings import Privacy
from loudly.trace import events as ev
from loudly.trace.capture import Capture
from loudly.trace.hashing import text_hash

# Fields by name, in whichever event or part of one they stand. Any other text is a name, and is scrubbed.
_TEXTS = frozenset({"task", "text", "reply", "code", "output", "error", "cause", "undefined"})
_TEXT_LISTS = frozenset({"steps", "added", "dropped"})
_VALUES = frozenset({"report", "result", "value"})
_NAMED_VALUES = frozenset({"arguments", "variables", "data"})
# These may quote content, but a run that was recorded without content has them too.
_VERDICTS = frozenset({"message", "help", "reason"})
_IDS = frozenset({"id", "agent", "run_id", "continues", "resumes", "events", "hash"})
_VOCABULARY = frozenset({"marks", "lacks", "hints", "origin", "options", "rule"})
_CHOICES = frozenset({"kind", "purpose", "change", "what", "outcome", "severity"})
_KEPT = _IDS | _VOCABULARY | _CHOICES


class PrivacyFilter:
    def __init__(self, privacy: Privacy) -> None:
        self._capture = Capture(privacy)
        self.scrub = self._capture.scrub
        self._marks: list[ev.Mark] = []
        self._has_content = True

    def run(self, events: list[ev.Event]) -> list[ev.Event]:
        """The same events where there is nothing to hide."""
        start = events[0]
        assert isinstance(start, ev.RunStart)
        self._has_content = "content" not in start.lacks
        if self._capture.hashes_only and self._has_content:
            events = [msgspec.structs.replace(start, lacks=(*start.lacks, "content")), *events[1:]]
        return [self._event(event) for event in events]

    def _event(self, event: ev.Event) -> ev.Event:
        self._marks = []
        shown: ev.Event = self._struct(event)
        if self._marks:
            shown.marks = tuple(dict.fromkeys((*event.marks, *self._marks)))
            if isinstance(event, ev.Code) and not event.hints:
                shown = msgspec.structs.replace(shown, hints=code_hints(event.code))
            elif isinstance(event, ev.Answer) and not event.hints:
                shown = msgspec.structs.replace(shown, hints=answer_hints(event.text))
            elif isinstance(event, ev.StepEnd) and event.error and not event.error.cause_hash:
                assert isinstance(shown, ev.StepEnd) and shown.error
                cause = cause_of(event.error) if self._has_content else ""
                shown.error.cause_hash = text_hash(cause) if cause else ""
            if "omitted" in self._marks:
                shown = _with_hints_of(event, shown)
        return shown

    def _struct(self, struct: msgspec.Struct) -> Any:
        fields = msgspec.structs.asdict(struct)
        is_error = isinstance(struct, ev.StepError)
        shown = {
            name: self._field("text" if is_error and name == "message" else name, value)
            for name, value in fields.items()
        }
        return type(struct)(**shown)

    def _field(self, name: str, value: Any) -> Any:
        if value is None or name in _KEPT or name.endswith("_hash"):
            return value
        if name in _VALUES:
            return self._tagged(value, "" if isinstance(value, str) else None)
        if name in _NAMED_VALUES:
            return self._tagged(value, {})
        if isinstance(value, msgspec.Struct):
            return self._struct(value)
        if isinstance(value, list):
            return [self._field("text" if name in _TEXT_LISTS else name, item) for item in value]
        if name == "requests":
            arguments = value.get("arguments")
            shown = {key: self._name_of(value[key]) for key in ("id", "name") if key in value}
            return shown | (
                {"arguments": self._field("arguments", arguments)} if "arguments" in value else {}
            )
        if isinstance(value, dict):
            return self._capture.scrub_data(value)
        if isinstance(value, str):
            is_content = name in _TEXTS or (name in _VERDICTS and self._has_content)
            return self._tagged(value, "") if is_content else self.scrub(value)
        if name == "time":
            return value if 0 <= value < LATEST else None
        return 0.0 if isinstance(value, float) and not math.isfinite(value) else value

    def _name_of(self, value: Any) -> Any:
        return value if value is None or isinstance(value, int) else self.scrub(str(value))

    def _tagged(self, data: Any, empty: Any) -> Any:
        if data == empty:
            return data
        stored = self._capture.tagged(data, empty)
        if stored.data != data:
            self._marks += stored.marks
        return stored.data


def _with_hints_of(event: ev.Event, shown: ev.Event) -> ev.Event:
    match event:
        case ev.RunStart(hints=()):
            return msgspec.structs.replace(shown, hints=task_hints(event.task))
        case ev.ToolCall(hints=()):
            return msgspec.structs.replace(shown, hints=call_hints(event.tool, event.arguments))
        case ev.ToolResult(hints=()):
            return msgspec.structs.replace(shown, hints=result_hints(event.result))
    return shown
