import io
import json
import random

import pytest

from loudly.importers.reading import read_stream
from loudly.rules.stored_run import check_run
from loudly.trace.errors import Unreadable
from loudly.trace.events import Note


def flat(meta, result):
    return [{"kind": "span", "name": "tool", "ms": 5, "ok": True, **meta}, result]


SPANS = [
    flat,
    lambda meta, result: flat(meta, result)[::-1],
    lambda meta, result: [{"kind": "tool", "duration_ms": 5, "status": "ok", **meta}, result],
    lambda meta, result: [{"type": "span", "name": "tool", "duration": 0.005, "meta": meta}, result],
    lambda meta, result: [{"span": "tool", "ms": 5, **meta}, result],
    lambda meta, result: [{"kind": "tool.start", **meta}, result, {"kind": "tool.end", "ms": 5, **meta}],
    lambda meta, result: [
        {"kind": "span_start", "data": {"name": "tool", **meta}},
        {"kind": "span_end", "data": {"name": "tool", "ms": 5, "ok": True}},
        result,
    ],
]


def read(events):
    document = json.dumps({"job": "notes", "run_id": 17, "events": events})
    [run] = read_stream(io.BytesIO(document.encode()), "-")
    return run


def loop(span, texts, **outcome):
    events = [{"kind": "plan", "steps": ["save"]}]
    for text in texts:
        events.append({"kind": "model", "tokens": 100})
        events += span(
            {"tool": "save", "input": {"text": text}}, {"kind": "tool_result", "tool": "save", **outcome}
        )
    return [*events, {"kind": "decision", "action": "stop"}, {"kind": "answer", "text": "42"}]


@pytest.mark.parametrize("span", SPANS)
def test_a_loop_is_found_however_spans_are_written(span):
    run = read(loop(span, "aaa", preview="Error: disk full"))
    report = check_run(run, {})
    assert (report.id, report.job, report.steps, report.tool_calls, report.tokens) == (
        "17",
        "notes",
        3,
        3,
        300,
    )
    assert [(finding.rule, finding.tool) for finding in report.findings] == [("no-progress-loop", "save")]
    assert [(call.result.ok, call.result.ms) for call in run.calls] == [(False, 5)] * 3


@pytest.mark.parametrize("span", SPANS)
def test_a_healthy_run(span):
    run = read(loop(span, "abc", ok=True, preview="saved"))
    report = check_run(run, {})
    assert (report.outcome, report.findings) == ("success", [])
    assert [call.start.arguments for call in run.calls] == [{"text": text} for text in "abc"]


def test_a_span_that_raised_and_one_that_never_ended():
    start = {"kind": "span_start", "name": "tool", "tool": "save"}
    raised, in_doubt = read([start, {"kind": "span_error", "name": "tool", "error": "full"}, start]).calls
    assert (raised.result.ok, raised.result.result, in_doubt.result) == (False, "full", None)


@pytest.mark.parametrize(
    ("given", "time"), [(1.7e9, 1.7e9), (1.7e12, 1.7e9), ("2023-11-14T22:13:20Z", 1.7e9), (0.25, None)]
)
def test_times(given, time):
    assert read([{"ts": given, "kind": "start"}]).start.time == time


def test_without_an_answer_or_a_call_both_are_unknown():
    report = check_run(read([{"kind": "run", "step": "one"}]), {})
    assert (report.outcome, report.tool_calls) == ("unknown", None)


def test_secrets_are_redacted():
    key = "sk-" + "a1B2" * 10
    assert key not in repr(read([{"kind": "config", "api_key": key}, *loop(flat, [key], preview=key)]))


@pytest.mark.parametrize(
    ("event", "reason"),
    [(3, "event 1 has no `kind`"), ({"kind": "code", "id": "2", "code_hash": "ab"}, "the `run` event")],
)
def test_what_is_refused(event, reason):
    with pytest.raises(Unreadable, match=reason):
        read([event])


def test_odd_values_never_break_the_reader():
    rng = random.Random(1)
    kinds = ["tool", "tool_start", "tool_end", "tool_result", "model", "plan", "answer", "other"]
    keys = ["tool", "input", "ok", "status", "error", "ms", "ts", "tokens", "usage", "steps", "text", "data"]
    values = [None, "x", -1, 10**400, float("nan"), [1], {"a": 1}, True]
    for _ in range(200):
        events = [
            {"kind": rng.choice(kinds)} | {key: rng.choice(values) for key in rng.sample(keys, 5)}
            for _ in range(6)
        ]
        assert check_run(read(events), {}).id == "17"


def test_a_span_written_as_a_pair_counts_once():
    events = []
    for name, meta in (("model", {"tokens": 7}), ("parse", {"rows": 2})):
        events += [
            {"kind": "span_start", "name": name, **meta},
            {"kind": "span_end", "name": name, "ok": True},
        ]
    run = read(events)
    notes = [(event.name, event.data) for event in run.events if isinstance(event, Note)]
    assert (run.tokens, notes) == (7, [("parse", {"rows": 2, "ok": True})])


def read_events(*events):
    document = {"job": "j", "run_id": "r", "events": [*events, {"kind": "answer", "text": "Done."}]}
    (run,) = read_stream(io.BytesIO(json.dumps(document).encode()), "-")
    return run


def test_calls_are_zero_only_where_every_event_is_understood():
    model = {"kind": "model", "reply": "Done.", "tokens": 5}
    call = {"kind": "tool", "tool": "search", "input": {"q": "a"}, "result": "b"}
    assert read_events(model).tool_calls == 0
    assert read_events(model, call).tool_calls == 1
    assert read_events(model, {"kind": "lookup"}).tool_calls is None
    assert read_events(model, call, call | {"kind": "tool_use"}).tool_calls is None


def test_a_call_that_is_logged_without_arguments_has_unknown_ones():
    call = {"kind": "tool", "tool": "search", "result": "b"}
    assert "tool-arguments" in read_events(call).start.lacks
    assert "tool-arguments" not in read_events(call | {"args": {}}).start.lacks
