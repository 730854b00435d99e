"""A request gives the same spans from its bytes and from its decoded value, however it is spelled."""

import json
import re

import pytest

from loudly.importers.spans.otlp_request import spans_from_json, spans_from_json_bytes
from loudly.importers.spans.span import BadSpans

VALUES = {
    "text": ({"stringValue": "a"}, "a"),
    "empty": ({"stringValue": ""}, ""),
    "zero": ({"intValue": "0"}, 0),
    "half": ({"doubleValue": 0.5}, 0.5),
    "no": ({"boolValue": False}, False),
    "bytes": ({"bytesValue": "YQ=="}, "YQ=="),
    "list": ({"arrayValue": {"values": [{"intValue": 1}, {}]}}, [1, None]),
    "object": ({"kvlistValue": {"values": [{"key": "k", "value": {"boolValue": True}}]}}, {"k": True}),
    "bare": (7, 7),
    "none": ({}, None),
}


def request(**fields):
    pairs = [{"key": key, "value": written} for key, (written, _) in VALUES.items()]
    span = {"traceId": "AB", "spanId": "cd", "startTimeUnixNano": "5", "attributes": pairs, **fields}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def in_snake_case(text):
    return re.sub(
        r'"\w+":', lambda key: re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key[0]), text
    )


@pytest.mark.parametrize("spelled", [str, in_snake_case, '{{"trace": {}}}'.format])
def test_each_spelling_gives_the_same_span_both_ways(spelled):
    text = spelled(json.dumps(request()))
    (span,) = spans_from_json(json.loads(text))
    assert (span.trace_id, span.span_id, span.start) == ("ab", "cd", 5)
    assert span.attributes == {key: plain for key, (_, plain) in VALUES.items()}
    assert spans_from_json_bytes(text.encode()) == [span]
    assert spans_from_json_bytes(f"{text}\n{text}".encode()) == [span, span]
    assert spans_from_json_bytes(f"[{text}, {text}]".encode()) == [span, span]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ({"resourceSpans": [1]}, "`resourceSpans` is not a list of objects"),
        ({"resourceSpans": [{"resource": "x"}]}, "`resource` is not an object"),
        (request(events="x"), "`events` is not a list of objects"),
        (request(status="x"), "`status` is not an object"),
        (request(attributes=[{"value": 1}]), "an attribute is not a key with a typed value"),
        (request(attributes=[{"key": "k", "value": {"intValue": "x"}}]), "an attribute is not a key"),
    ],
)
def test_a_fault_is_named(broken, cause):
    with pytest.raises(BadSpans, match=cause):
        spans_from_json(broken)
    with pytest.raises(BadSpans):
        spans_from_json_bytes(json.dumps(broken).encode())
