import json
import random
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sample_runs import healthy, looping
from scripted import tool_call
from story import Story

import loudly
from loudly.importers.reading import read_runs
from loudly.importers.source import Source
from loudly.importers.spans.own_spans import run_from_own_spans
from loudly.render.otlp import to_otlp_json, to_otlp_protobuf
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.settings import Privacy
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

SECRET = "plum-4471"


def watched(agent, **options):
    with suppress(loudly.Tripped, ZeroDivisionError):
        loudly.watch(agent, **options).run(f"Save {SECRET}.")
    return recorded(agent)


def save(result="saved"):
    return [make_tool(lambda text: result, "save")]


def stopped(**options):
    agent = code_agent([f"print(save('{SECRET}'))"], save(f"Error: no room for {SECRET}"))
    return watched(agent, repeats=4, **options)


def managed():
    helper = code_agent(
        [f"save({{'{SECRET}', 2}})", "final_answer('ok')"], save(), name="clerk", description="C"
    )
    steps = ["1 / 0", "print(clerk(task='Save it.'))", "final_answer((1, 2))"]
    return watched(code_agent(steps, managed_agents=[helper]))


def calling():
    replies = [tool_call("save", text=SECRET * 20), tool_call("final_answer", answer="Done.")]
    return watched(calling_agent(replies, save()))


def killed():
    events = managed().events
    return Run(events[: 1 + next(n for n, e in enumerate(events) if type(e).__name__ == "ToolCall")])


def crashed():
    with suppress(ZeroDivisionError), loudly.AgentTrace("job") as trace:
        trace.log("plan", steps=[SECRET])
        trace.log("model", tokens=12)
        trace.log("decision", why=SECRET)
        trace.tool(lambda text: 1 / 0)(SECRET)
    return next(read_runs(next(loudly.settings.store_folder().rglob(f"*{trace.run_id}*.jsonl"))))


RUNS = [stopped, managed, calling, killed, crashed, lambda: stopped(hashes_only=True)]


def exported(run):
    return list(spans_of(run, check_run(run)))


def rebuilt(spans, **privacy):
    return run_from_own_spans(Source("spans", b"", privacy=Privacy(**privacy)), spans)


def through_file(spans, tmp_path, encode=lambda spans, job: to_otlp_json(spans, job).encode()):
    (tmp_path / "trace").write_bytes(encode(spans, "job"))
    (run,) = read_runs(tmp_path / "trace")
    return run


def verdict(run):
    return replace(check_run(run), source="", notes=[])


def random_run(seed):
    rng = random.Random(seed)
    values = [
        "",
        "Error: no",
        "é\x00\n" * 50,
        {"a": [1.5, None] * 30},
        (1, b"x"),
        10**30,
        KeyError("k"),
        "\ud800",
    ]
    story = Story(task="t" * rng.choice([0, 200]))
    for _ in range(rng.randrange(8)):
        story.step(rng.choice([None, "x = 1\n" * 30]), tokens=rng.choice([None, 7]))
        for _ in range(rng.randrange(3)):
            story.call(rng.choice("ab"), rng.choice(values), text=rng.choice(values[:5]))
        if rng.random() < 0.2:
            story.build.start_agent("clerk", task="Help.")
            story.step().call("a", 1).answer("ok").build.end_agent(rng.choice(values[:5]))
        story.end("out" * 40, error=rng.choice([None, "ValueError: no"]))
    events = story.answer(rng.choice(values[:5])).build.finish().events
    return Run(events[: rng.choice([len(events), rng.randint(1, len(events))])])


@pytest.mark.parametrize("make", RUNS)
@pytest.mark.parametrize("encode", [lambda *given: to_otlp_json(*given).encode(), to_otlp_protobuf])
def test_a_recorded_run_comes_back_the_same(make, encode, tmp_path):
    run = make()
    back = through_file(exported(run), tmp_path, encode)
    assert (back.events, verdict(back)) == (run.events, verdict(run))
    assert rebuilt(exported(run)).notes == []


@pytest.mark.parametrize("make", RUNS)
def test_without_our_attributes_the_spans_show_the_same_figures(make, tmp_path):
    run = make()
    spans = exported(run)
    for span in spans:
        span.attributes = {k: v for k, v in span.attributes.items() if not k.startswith("loudly.")}
    assert rebuilt(spans) is None
    back = through_file(spans, tmp_path)
    assert (len(back.steps), len(back.calls), back.tokens) == (len(run.steps), len(run.calls), run.tokens)


@pytest.mark.parametrize("seed", range(40))
def test_order_and_copies_change_nothing_and_a_sent_span_never_changes(seed):
    run, rng = random_run(seed), random.Random(seed)
    spans = exported(run)
    assert rebuilt(rng.sample(spans * 2, 2 * len(spans))).events == run.events
    early = exported(Run(run.events[: rng.randint(1, len(run.events))], alive=True))
    assert early == spans[: len(early)]
    assert len({span.span_id for span in spans}) == len(spans)
    assert {span.parent_id for span in spans[:-1]} <= {span.span_id for span in spans}
    lost = spans.pop(rng.randrange(len(spans)))
    if spans:
        partial = rebuilt(spans)
        assert partial.id == run.id and "missing" in partial.notes[0], lost.name
        assert check_run(partial).outcome != "crashed"


@pytest.mark.parametrize("seed", range(40))
def test_damaged_attributes_never_crash(seed):
    rng = random.Random(seed)
    spans = exported(random_run(seed))
    for span in spans:
        key = rng.choice(["loudly.events", "loudly.events", "loudly.run", "input.value", "output.value"])
        text = span.attributes.get(key, "x")
        at = rng.randrange(len(text))
        span.attributes[key] = rng.choice([None, 3, "[" * 5000, text[:at], f"{text[:at]}9{text[at + 1 :]}"])
    if run := rebuilt(spans):
        assert check_run(run).id == run.id


def test_content_that_a_collector_cut_is_marked():
    spans = exported(looping(result="Error: " + "x" * 500))
    cut = [SimpleNamespace(attributes=span.attributes | {"output.value": "Error"}) for span in spans]
    back = rebuilt(cut)
    assert back.calls[0].result.marks == ("cut",)
    assert "cut or changed" in back.notes[0]
    assert rebuilt(cut + spans).notes == []


@pytest.mark.parametrize("make", RUNS[:5])
@pytest.mark.parametrize("privacy", [{"redact": (r"plum-\d+",)}, {"hashes_only": True}])
def test_the_readers_privacy_applies(make, privacy):
    run = make()
    back = rebuilt(exported(run), **privacy)
    assert SECRET in repr(run.events) and SECRET not in repr(back.events)
    assert check_run(back).outcome == check_run(run).outcome


def test_what_a_back_end_sees():
    run = stopped()
    request = ExportTraceServiceRequest.FromString(to_otlp_protobuf(exported(run), "job"))
    *spans, root = request.resource_spans[0].scope_spans[0].spans
    assert [span.name for span in spans[:3]] == ["chat scripted", "save", "Step 1"]
    assert spans[0].parent_span_id == spans[2].span_id and spans[2].parent_span_id == root.span_id
    assert [span.status.code for span in (*spans[:2], root)] == [1, 2, 2]
    assert "no-progress-loop" in [
        e.attributes[0].value.string_value for e in root.events if e.name == "finding"
    ]
    counts = [
        a.value.int_value for s in (*spans, root) for a in s.attributes if a.key.endswith("count.total")
    ]
    assert sum(counts) == run.tokens
    assert all(root.start_time_unix_nano <= s.start_time_unix_nano <= s.end_time_unix_nano for s in spans)


def test_ids_of_spans_are_kept_and_long_content_stands_once():
    run = healthy(run_id="ab" * 16, task="long " * 100)
    run.events[0].id = "cd" * 8
    line = to_otlp_json(exported(run), "job")
    root = json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]
    assert (root["traceId"], root["spanId"], line.count("long " * 100)) == ("ab" * 16, "cd" * 8, 1)


def test_real_imported_runs_come_back_the_same(shared_data):
    compared = 0
    for path in sorted(shared_data.rglob("*.json*")):
        if path.is_file() and path.stat().st_size < 300_000:
            with suppress(Unreadable):
                for run in read_runs(path):
                    assert rebuilt(exported(run)).events == run.events, path
                    compared += 1
    assert compared


def test_a_lost_write_raises_no_false_alarm():
    run = watched(code_agent(["save('a')", "final_answer('I saved it.')"], save()), writes=["save"])
    report = check_run(rebuilt([span for span in exported(run) if span.name != "save"]))
    assert (report.findings, report.tool_calls, report.outcome) == ([], None, "success")
    assert "spans are missing" in report.notes[0]
