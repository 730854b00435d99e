import base64
import copy
import gzip
import io
import json
import random
from importlib.metadata import version
from pathlib import Path

import pytest
import span_story as story
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent, ToolCallingAgent

import loudly
from loudly.importers.formats import otlp
from loudly.importers.reading import read_runs, read_stream
from loudly.importers.registry import detect
from loudly.importers.source import Source
from loudly.importers.spans import BadSpans, spans_from_json, spans_from_protobuf
from loudly.importers.spans.traces import run_from_spans
from loudly.trace import events as ev
from loudly.trace.errors import NotATrace, Unreadable

EARLY = Path(__file__).parent / "fixtures" / "smolagents-1.9.2.otlp.gz"
SOURCE = Source("spans", b"")


def runs_in(content):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    return list(read_stream(io.BytesIO(data), "-"))


def record(build):
    with story.traced() as exporter:
        build().run("What does a mango cost?")
    return exporter


def as_json(data):
    return MessageToDict(TracesData.FromString(data))


def spans_in(envelope):
    return envelope["resourceSpans"][0]["scopeSpans"][0]["spans"]


def outline(run):
    steps = [
        (
            step.agents,
            step.code and step.code.code,
            step.end.error and (step.end.error.kind, step.end.error.type),
            [(c.start.tool, c.start.arguments, c.result.ok and c.result.result) for c in step.calls],
        )
        for step in run.steps.values()
    ]
    plans = [event.steps for event in run.events if isinstance(event, ev.Plan)]
    return run.start.task, steps, plans, run.answer.text, run.answer.made_up


@pytest.fixture(scope="module")
def exporter():
    return record(story.story)


@pytest.fixture(scope="module")
def wire(exporter):
    return story.protobuf(exporter)


def tool_calling():
    replies = [tool_call("price", fruit="kiwi"), tool_call("price", fruit="fig")]
    return ToolCallingAgent([story.price], ScriptedModel([*replies, tool_call("final_answer", answer="2.5")]))


def out_of_steps():
    return CodeAgent([], ScriptedModel([code("print(1)"), code("print(2)"), "About 7."]), max_steps=2)


@pytest.mark.parametrize("build", [story.story, tool_calling, out_of_steps])
def test_spans_tell_the_same_as_our_own_recording(build):
    agent = loudly.watch(build(), stop=False)
    agent.run("What does a mango cost?")
    [own] = read_runs(loudly.last_run(agent).path)
    [run] = runs_in(story.protobuf(record(build)))
    assert outline(run) == outline(own)
    assert (run.tokens, run.notes) == (own.tokens, [])


def test_early_2025_tells_the_same_as_today(wire):
    [early], [today] = runs_in(gzip.decompress(EARLY.read_bytes())), runs_in(wire)
    assert outline(early) == outline(today)
    # Two calls to plan, five steps and the clerk's one, at 110 tokens each.
    assert early.tokens == 8 * 110
    assert [tool.name for tool in early.start.tools] == ["price", "clerk"]


def test_events_keep_their_spans_ids(exporter, wire):
    [run] = runs_in(wire)
    spans = [span for span in exporter.get_finished_spans() if span.name != "FinalAnswerTool"]
    assert {f"{span.context.span_id:016x}" for span in spans} <= {event.id for event in run.events}
    assert run.id == f"{spans[0].context.trace_id:032x}"


def test_every_shape_of_otlp_gives_the_same_events(wire):
    envelope = as_json(wire)
    in_hex = copy.deepcopy(envelope)
    for span in spans_in(in_hex):
        span.update({k: base64.b64decode(v).hex().upper() for k, v in span.items() if k.endswith("Id")})
    resource = envelope["resourceSpans"][0]["resource"]
    one_by_one = [
        {"batches": [{"resource": resource, "instrumentationLibrarySpans": [{"spans": [span]}]}]}
        for span in spans_in(envelope)
    ]
    shapes = [
        envelope,
        in_hex,
        one_by_one,
        "\r\n".join(map(json.dumps, one_by_one)).encode("utf-16"),
        MessageToDict(TracesData.FromString(wire), preserving_proto_field_name=True),
        wire + wire,
        len(wire).to_bytes(4, "big") + wire,
    ]
    [expected] = runs_in(wire)
    for shape in shapes:
        assert [run.events for run in runs_in(shape)] == [expected.events]


def test_the_sdks_json_and_a_phoenix_data_frame(exporter, wire):
    printed = [span.to_json() for span in exporter.get_finished_spans()]
    rows = []
    for span in map(json.loads, printed):
        row = {key: span[key] for key in ("name", "parent_id", "start_time", "end_time", "events")}
        row |= {f"context.{key}": value for key, value in span["context"].items()}
        row |= {f"attributes.{key}": value for key, value in span["attributes"].items()}
        row["span_kind"] = row.pop("attributes.openinference.span.kind")
        if reply := row.pop("attributes.llm.output_messages.0.message.contents.0.message_content.text", None):
            row["attributes.llm.output_messages"] = [{"message.content": reply}]
        rows.append(row | {"status_code": span["status"]["status_code"]})
    [expected] = runs_in(wire)
    for shape in ("\n".join(printed).encode(), rows, {"data": rows}):
        [run] = runs_in(shape)
        assert (outline(run), run.id, run.tokens) == (outline(expected), expected.id, expected.tokens)


def test_order_and_repeats_do_not_matter(wire):
    spans = spans_from_protobuf(wire)
    shuffled = random.Random(0).sample(spans * 2, len(spans) * 2)
    assert run_from_spans(SOURCE, shuffled).events == run_from_spans(SOURCE, spans).events


def test_a_run_killed_at_any_point_keeps_what_it_did(wire):
    spans = spans_from_protobuf(wire)
    for count in range(1, len(spans)):
        ended, run = spans[:count], run_from_spans(SOURCE, spans[:count])
        models = [span for span in ended if span.name.endswith(".generate")]
        assert run.tokens == sum(span.attributes["llm.token_count.total"] for span in models)
        # With two, the first code names a tool, and no span yet shows that tools are traced at all.
        assert run.tool_calls == (None if count == 2 else sum(span.name == "SimpleTool" for span in ended))
        assert len(run.steps) == max(len(models) - 1, 1)
        assert (run.answer is not None) == (count == len(spans) - 1)


def test_without_model_spans_the_agents_totals_count(wire):
    spans = spans_from_protobuf(wire)
    run = run_from_spans(SOURCE, [span for span in spans if not span.name.endswith(".generate")])
    assert run.tokens == run_from_spans(SOURCE, spans).tokens - spans[0].attributes["llm.token_count.total"]


@pytest.mark.skipif(version("opentelemetry-sdk") == "1.25.0", reason="this SDK keeps the last reply")
def test_a_run_past_the_sdks_attribute_limit():
    sources = [*(f"print({number})" for number in range(18)), "final_answer(1)"]
    exporter = record(lambda: CodeAgent([], ScriptedModel(map(code, sources))))
    [run] = runs_in(story.protobuf(exporter))
    assert [step.code and step.code.code for step in run.steps.values()] == [*sources[:-1], None]
    assert run.answer.value == 1
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in run.notes[0]
    assert run.tokens == exporter.get_finished_spans()[-1].attributes["llm.token_count.total"]


def test_code_that_ran_elsewhere_has_unknown_tool_calls(wire):
    spans = [span for span in spans_from_protobuf(wire) if not span.name.endswith("Tool")]
    assert run_from_spans(SOURCE, spans).tool_calls is None


def flat(span_id, parent, name, start, end, **attributes):
    attributes = {f"gen_ai.{key.replace('__', '.')}": value for key, value in attributes.items()}
    ids = {"trace_id": "../t", "span_id": span_id, "parent_id": parent}
    return ids | {"name": name, "start_time": start, "end_time": end, "attributes": attributes}


def test_genai_spans_with_a_second_instrumentor():
    said = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}])
    chat = {"operation__name": "chat", "usage__input_tokens": "7", "output__messages": said}
    call = {"operation__name": "execute_tool", "tool__call__arguments": '{"a": 1}', "tool__call__result": "2"}
    [run] = runs_in(
        [
            flat("a1", None, "agent", 1, 9, operation__name="invoke_agent", usage__input_tokens=14),
            flat("b1", "a1", "framework", 2, 3, **chat),
            flat("b2", "b1", "provider", 2, 3, **chat),
            flat("c1", "a1", "execute_tool add", 4, 5, **call),
            flat("d1", "a1", "framework", 6, 8, **chat),
            flat("d2", None, "provider", 7, 8, **chat),
        ]
    )
    assert (len(run.steps), run.tokens, run.answer.text) == (2, 14, "Done.")
    assert [(c.start.tool, c.start.arguments, c.result.result) for c in run.calls] == [("add", {"a": 1}, "2")]
    assert run.id.isalnum()


def test_bad_input_names_its_cause(wire):
    with pytest.raises(NotATrace, match="none has OpenInference or GenAI"):
        runs_in([flat("a1", None, "GET /", 1, 2)])
    with pytest.raises(Unreadable, match="cut off"):
        runs_in(wire[:-9])
    with pytest.raises(Unreadable, match="limit of 200"):
        runs_in([flat(f"s{n + 1}", f"s{n}", "x", 1, 2) for n in range(300)])
    with pytest.raises(BadSpans, match="`scopeSpans` is not a list"):
        spans_from_json({"resourceSpans": [{"scopeSpans": 3}]})


def test_a_broken_request_does_not_lose_the_others(wire):
    runs = read_stream(io.BytesIO(json.dumps(as_json(wire)).encode() + b'\n{"resourceSpans": 1}'), "-")
    assert next(runs).answer.text == "7.25"
    with pytest.raises(Unreadable, match="line 2"):
        next(runs)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("shape", ["otlp", "flat"])
def test_mutated_spans_never_crash(shape, exporter, wire):
    listed = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    text = json.dumps(as_json(wire) if shape == "otlp" else listed)
    odd = [
        None,
        -1,
        10**30,
        1e308,
        True,
        "",
        "{",
        '{"args": 1}',
        "Step 1",
        "LLM",
        "AGENT",
        [],
        [{}],
        {"a": 1},
    ]
    choose, read = random.Random(0).choice, 0
    for _ in range(100):
        document = json.loads(text)
        spots = list(places(document))
        for parent, key in (choose(spots) for _ in range(8)):
            parent[key] = choose(odd)
        try:
            read += len(runs_in(document))
        except Unreadable as error:
            assert error.reason
    assert read


# Agents that are used as tools are hand-overs, and OpenAI's own instrumentor repeats LangChain's model calls.
@pytest.mark.parametrize(
    ("name", "models", "not_calls"),
    [
        ("otlp/quo_tav_agent", "ChatOpenAI", ()),
        ("otlp/rag_earnings_agent", "ChatOpenAI", ()),
        ("otlp/tempo_export_with_batches", "openai.chat", ()),
        ("span-lists/autogen_live_spans", None, ()),
        ("span-lists/claude_live_spans", None, ("Agent",)),
        ("span-lists/openai_agents_genai_live_spans", "openai.response", ("ask_",)),
        ("span-lists/openai_agents_openinference_live_spans", "response", ("ask_",)),
        ("span-lists/openinference_live_spans", "ChatBedrock", ()),
        ("span-lists/smolagents_live_spans", "LiteLLMModel.generate", ("FinalAnswerTool",)),
    ],
)
def test_real_files_agree_with_a_count_of_their_spans(shared_data, name, models, not_calls):
    path = shared_data / f"{name}.json"
    objects = [
        parent for parent, key in places(json.loads(path.read_bytes())) if key in ("spanId", "span_id")
    ]
    spans = [(span["name"], json.dumps(span.get("attributes"))) for span in objects if "name" in span]
    tools = [name for name, attributes in spans if '"TOOL"' in attributes or '"execute_tool"' in attributes]
    [run] = read_runs(path)
    assert len(run.steps) == (sum(name == models for name, _ in spans) if models else len(tools))
    # In this one the model asks for a tool of which there is neither a span nor a result.
    is_whole = path.stem != "openinference_live_spans"
    calls = sum(not name.startswith(not_calls) for name in tools)
    assert run.tool_calls == (calls if is_whole else None)


def one_tool_span():
    kind = {"key": "openinference.span.kind", "value": {"stringValue": "TOOL"}}
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "price", "attributes": [kind]}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.mark.parametrize("first", [{}, {"partialSuccess": None}])
def test_json_on_disk_is_not_loaded_whole_to_tell_its_format(first):
    source = Source("spans", io.BytesIO(json.dumps(first | one_tool_span()).encode()))
    assert detect(source) == "otlp"
    assert len(list(otlp.read(source))) == 1
    assert "data" not in vars(source)


@pytest.mark.parametrize("padding", range(0, 140, 3))
def test_protobuf_is_never_tried_as_text(padding):
    request = TracesData()
    span = request.resource_spans.add().scope_spans.add().spans.add(name="p" * padding)
    span.trace_id, span.span_id = b"\xff" * 16, b"\xfe" * 8
    span.attributes.add(key="openinference.span.kind").value.string_value = "TOOL"
    (run,) = runs_in(request.SerializeToString())
    assert not [note for note in run.notes if "UTF-8" in note]
