"""Takes secrets out of spans before they reach the inbox."""

import json
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from loudly.importers.spans import Span, own_spans
from loudly.importers.spans import attributes as read
from loudly.importers.spans.traces import tool_signatures
from loudly.receiver import fingerprints
from loudly.receiver.wire import json_in
from loudly.trace import events as ev
from loudly.trace.redaction import REDACTED, Redactor
from loudly.trace.redaction.secret_names import is_secret_name

# Without these an event could not be read back, or tied to the others.
_STRUCTURE = {ev.RunStart.__struct_config__.tag_field, "id", "parent", "run_id", "outcome", "marks", "lacks"}


class SpanRedactor:
    """For the spans of one trace in one request. `redactor` may know secrets from earlier requests."""

    def __init__(self, patterns: tuple[str, ...], redactor: Redactor | None = None) -> None:
        self._patterns = patterns
        self._redactor = redactor or Redactor(patterns)
        # Each call of a model repeats the messages of the one before.
        self._texts: dict[str, str] = {}
        self._headers: dict[str, str] = {}
        self._resources: dict[int, dict[str, Any]] = {}

    def learn_tools(self, span: Span) -> None:
        """Only their signatures tell that the second value in `login("ann", "…")` is a password."""
        for name, parameters in tool_signatures(span):
            self._redactor.know_tool(name, parameters)

    def learn_secrets(self, value: Any) -> None:
        """From a value that is not kept."""
        self._attribute("", value)

    def redacted(self, span: Span) -> Span:
        """An equal span if it holds no secret."""
        if id(span.resource) not in self._resources:
            self._resources[id(span.resource)] = self._attributes(span.resource)
        shown = replace(
            span,
            name=self._text(span.name),
            attributes=self._attributes(self._without_secret_arguments(span)),
            resource=self._resources[id(span.resource)],
            status_message=self._text(span.status_message),
            events=[
                replace(event, name=self._text(event.name), attributes=self._attributes(event.attributes))
                for event in span.events
            ],
        )
        if shown == span:
            return span
        if own_spans.RUN in span.attributes:
            # Its events carry their hashes.
            _update_borrowed_lengths(span.attributes, shown.attributes)
            return shown
        return fingerprints.added(span, shown)

    def _without_secret_arguments(self, span: Span) -> dict[str, Any]:
        """smolagents' instrumentor lists a tool's arguments apart from their names."""
        names = read.parameter_names(span)
        given = json_in(read.text(span, "input.value")) if any(map(is_secret_name, names)) else None
        if not isinstance(given, dict) or not isinstance(listed := given.get("args"), list):
            return span.attributes
        named = [self._named(name, value) for name, value in zip(names, listed, strict=False)]
        if (shown := named + listed[len(named) :]) == listed:
            return span.attributes
        return span.attributes | {"input.value": json.dumps(given | {"args": shown}, ensure_ascii=False)}

    def _named(self, name: str, value: Any) -> Any:
        return next(iter(self._redactor.data({name: self._with_json_redacted(value)}).values()))

    def _attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: self._attribute(key, value) for key, value in attributes.items()}

    def _attribute(self, key: str, value: Any) -> Any:
        if key == own_spans.RUN and isinstance(value, str):
            if value not in self._headers:
                # It must come out the same on every span, whatever secrets were learnt beside it.
                self._headers[value] = SpanRedactor(self._patterns)._own_events(value)
            return self._headers[value]
        if key == own_spans.EVENTS and isinstance(value, str):
            return self._own_events(value)
        name = key.rpartition(".")[2]
        if is_secret_name(name):
            return self._named(name, value)
        return self._text(value) if isinstance(value, str) else self._data(value)

    def _text(self, text: str) -> str:
        if text not in self._texts:
            data = json_in(text)
            if data is None:
                self._texts[text] = self._redactor.text(text)
            else:
                redacted = self._data(data)
                self._texts[text] = text if redacted is data else json.dumps(redacted, ensure_ascii=False)
        return self._texts[text]

    def _data(self, data: Any) -> Any:
        return self._redactor.data(self._with_json_redacted(data))

    def _with_json_redacted(self, data: Any) -> Any:
        """With the JSON in its strings redacted as data, since a tool's arguments are often sent so."""
        if isinstance(data, bytes):
            return data.decode(errors="replace")
        if isinstance(data, str):
            return self._text(data) if data[:1] in ("{", "[") and data != REDACTED else data
        if isinstance(data, list):
            items = [self._with_json_redacted(item) for item in data]
            return data if all(new is old for new, old in zip(items, data, strict=True)) else items
        if isinstance(data, dict):
            values = {key: self._with_json_redacted(value) for key, value in data.items()}
            return data if all(values[key] is value for key, value in data.items()) else values
        return data

    def _own_events(self, text: str) -> str:
        """A `run` event, or a list of carried events."""
        data = json_in(text)
        shown: Any
        if isinstance(data, dict):
            shown = self._event(data)
        elif isinstance(data, list) and all(isinstance(each, dict) and "event" in each for each in data):
            shown = [each | {"event": self._event(each["event"])} for each in data]
        else:
            return self._text(text)
        return text if shown == data else json.dumps(shown)

    def _event(self, event: Any) -> Any:
        if not isinstance(event, dict):
            return self._data(event)
        shown = {
            key: value if key in _STRUCTURE or key.endswith("hash") else self._data(value)
            for key, value in event.items()
        }
        return event if shown == event else _marked(shown)


def _marked(event: dict[str, Any]) -> dict[str, Any]:
    marks = event.get("marks", [])
    return (
        event | {"marks": [*marks, "redacted"]} if type(marks) is list and "redacted" not in marks else event
    )


def _update_borrowed_lengths(sent: dict[str, Any], shown: dict[str, Any]) -> None:
    """An attribute of another length than its event says would pass for one that was cut on the way."""
    with suppress(TypeError, LookupError, ValueError, AttributeError):
        carried = json_in(shown[own_spans.EVENTS])
        for entry in carried:
            for borrowed in entry.get("borrowed", ()):
                _, key, _, length = borrowed
                if shown[key] != sent[key] and length == len(sent[key]):
                    borrowed[-1], entry["event"] = len(shown[key]), _marked(entry["event"])
        shown[own_spans.EVENTS] = json.dumps(carried)
