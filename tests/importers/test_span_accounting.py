"""Spans among an application's own, content in odd places, and what is said of content that is not there."""

import json
from contextlib import suppress
from itertools import combinations

import pytest
from damaged_json import read

from loudly.rules.stored_run import check_run
from loudly.trace.errors import NotATrace

KIND, OPERATION = "openinference.span.kind", "gen_ai.operation.name"
FAILED = {"status": {"code": "ERROR", "message": "HTTP 404"}}


def span(name, attributes=(), *inner, **more):
    return name, dict(attributes), inner, more


def rows(*tops, parent=None):
    clock = iter(range(1, 10_000))

    def place(name, attributes, inner, more, parent):
        start = next(clock)
        below = [row for each in inner for row in place(*each, f"{start:016x}")]
        ids = {"trace_id": "ab" * 16, "span_id": f"{start:016x}", "parent_id": parent}
        times = {"start_time": 1_800_000_000 + start, "end_time": 1_800_000_000 + next(clock)}
        return [{**ids, **times, "name": name, "attributes": attributes, **more}, *below]

    return [row for top in tops for row in place(*top, parent)]


def run_of(*tops, parent=None):
    (run,) = read(rows(*tops, parent=parent))
    return run


def rules(run):
    return [finding.rule for finding in check_run(run).findings]


def tokens(run):
    return sum(model.tokens or 0 for model in run.models)


def llm(text, **more):
    said = {"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": text}
    return span("LiteLLMModel.generate", {KIND: "LLM", "llm.token_count.total": 10, **said, **more})


def code_agent(task="Who built the mill?", answer="Ames"):
    return span(
        "CodeAgent.run",
        {KIND: "AGENT", "input.value": json.dumps({"task": task}), "output.value": answer},
        llm("1. Use the search_agent to find who built the mill.\n2. Give the answer.\n<end_plan>"),
        span("Step 1", {KIND: "CHAIN"}, llm(f'Code:\n```py\nfinal_answer("{answer}")\n```')),
    )


def agent(*inner):
    return span("invoke_agent a", {OPERATION: "invoke_agent"}, *inner)


def chat(*parts, attributes=(), **more):
    said = {"gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}])} if parts else {}
    return span("chat m", {OPERATION: "chat", **said, **dict(attributes)}, **more)


def text(words):
    return {"type": "text", "content": words}


def asks(name, id="c", **arguments):
    return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}


def tool(name, attributes=(), **more):
    return span(f"execute_tool {name}", {OPERATION: "execute_tool", **dict(attributes)}, **more)


def events(*pairs):
    return [{"name": name, "attributes": attributes} for name, attributes in pairs]


HTTP = span("GET", {"http.request.method": "GET"}, **FAILED)


@pytest.mark.parametrize("before, after", [(0, 1), (1, 0), (2, 2)])
@pytest.mark.parametrize("around", ["plain", "agent", "missing"])
def test_an_application_s_model_calls_are_not_its_agent_s(before, after, around):
    inner = [HTTP, *[llm("Route it.")] * before, code_agent(), *[llm("It was Ames!")] * after, HTTP]
    if around == "missing":
        run = run_of(*inner, parent="f" * 16)
    else:
        run = run_of(span("handle", {KIND: "AGENT"} if around == "agent" else {}, *inner))
    assert (run.start.task, len(run.steps), run.answer.text) == ("Who built the mill?", 1, "Ames")
    assert tokens(run) == 10 * (2 + before + after)
    assert (rules(run), check_run(run).outcome) == (["plan-gap"], "success")


def test_two_agents_in_one_request_are_each_checked():
    second = code_agent("Who built the barn?", "Bell")
    run = run_of(span("handle", {}, llm("Route it."), code_agent(), llm("Next."), second, llm("Both.")))
    assert (run.start.task, len(run.steps), run.answer.text) == ("Who built the mill?", 2, "Bell")
    assert (tokens(run), rules(run)) == (70, ["plan-gap", "plan-gap"])


def test_langgraph_s_agent_node_is_no_managed_agent():
    def node(model):
        return span("agent", {KIND: "AGENT", "metadata": '{"langgraph_node": "agent"}'}, model)

    run = run_of(span("graph", {}, node(chat(asks("save"))), tool("save"), node(chat(text("Done.")))))
    assert (len(run.steps), len(run.calls), run.answer.text) == (2, 1, "Done.")


def test_arguments_that_were_not_recorded_are_not_the_same():
    run = run_of(agent(*[chat(), tool("fetch", **FAILED)] * 3))
    assert "tool-arguments" in run.start.lacks
    assert not [finding for finding in check_run(run).findings if finding.severity == "error"]


def test_what_a_tool_s_span_leaves_out_comes_from_the_model_s():
    shown = [
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "Error: full"}]}
    ]
    reads_it = chat(text("Saved."), attributes={"gen_ai.input.messages": json.dumps(shown)})
    run = run_of(agent(chat(asks("save", text="milk")), tool("save"), reads_it))
    assert [(call.start.arguments, call.result.ok) for call in run.calls] == [({"text": "milk"}, False)]
    assert run.start.lacks == ("tokens",)


SAID = json.dumps([{"role": "assistant", "parts": [text("Saved.")]}])
ASKED = json.dumps([{"role": "user", "content": "Save it."}])


@pytest.mark.parametrize(
    "pairs",
    [
        [
            (
                "gen_ai.client.inference.operation.details",
                {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": SAID},
            )
        ],
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": ASKED}),
            ("gen_ai.content.completion", {"gen_ai.completion": SAID}),
        ],
        [
            ("gen_ai.user.message", {"content": '[{"text": "Save it."}]'}),
            ("gen_ai.choice", {"message": '[{"text": "Saved."}]'}),
        ],
        [
            ("gen_ai.user.message", {"gen_ai.event.content": '{"content": "Save it."}'}),
            ("gen_ai.choice", {"gen_ai.event.content": '{"index": 0, "message": {"content": "Saved."}}'}),
        ],
    ],
)
def test_messages_in_events(pairs):
    run = run_of(agent(chat(events=events(*pairs))))
    assert (run.start.task, run.answer.text) == ("Save it.", "Saved.")


def test_a_tool_s_content_in_events():
    told = events(
        ("gen_ai.tool.message", {"content": '{"text": "milk"}'}),
        ("gen_ai.choice", {"message": '[{"text": "Error: disk full"}]'}),
    )
    (call,) = run_of(agent(tool("save", events=told))).calls
    assert (call.start.arguments, call.result.ok) == ({"text": "milk"}, False)


@pytest.mark.parametrize("reason", ["length", "content_filter", "MAX_TOKENS", "refusal"])
def test_a_reply_that_was_cut_off_or_refused_is_no_answer(reason):
    ended = {"gen_ai.response.finish_reasons": [reason]}
    run = run_of(span("handle", {}, agent(chat(text("First I"), attributes=ended)), llm("Bye.")))
    assert run.answer is None
    assert "so it is no answer" in " ".join(run.notes)


@pytest.mark.parametrize(
    "inner, named",
    [
        ((span("x", {OPERATION: "run_gadget"}), chat(text("Done."))), "run_gadget"),
        ((chat({"type": "gadget"}, text("Done.")),), "gadget"),
        ((chat(), chat(text("Done."))), "replies"),
    ],
)
def test_what_may_have_been_a_call_is_reported(inner, named):
    run = run_of(agent(*inner))
    assert "tool-calls" in run.start.lacks
    assert named in " ".join(run.notes)


def test_a_whole_trace_without_tools_lacks_nothing():
    run = run_of(agent(HTTP, span("find", {KIND: "RETRIEVER"}), llm("Four.")))
    assert (run.start.lacks, run.notes, check_run(run).not_checked) == ((), [], [])


def test_tokens_that_the_sdk_dropped_are_unknown():
    run = run_of(agent(llm("Hm."), chat(text("Four."), dropped_attributes=9)))
    assert "tokens" in run.start.lacks
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in run.notes[0]


def test_spans_that_state_no_kind_show_it():
    reply = json.dumps({"content": {"role": "model", "parts": [{"text": "Four."}]}})
    model = span("call_llm", {"gen_ai.request.model": "m", "gcp.vertex.agent.llm_response": reply})
    run = run_of(agent(span("running tool", {"gen_ai.tool.name": "add", "tool_response": "4"}), model))
    assert ([call.start.tool for call in run.calls], run.answer.text) == (["add"], "Four.")


def any_agent_sample():
    used = {OPERATION: "call_llm", "gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 1}
    spans = rows(
        agent(
            span("call_llm m", used | {"gen_ai.output": '[{"tool.name": "save", "tool.args": "{}"}]'}),
            tool("save", {"gen_ai.tool.args": '{"text": "milk"}', "gen_ai.output": "saved"}),
        )
    )
    for row in spans:
        row["context"] = {"trace_id": 2**127, "span_id": int(row.pop("span_id"), 16)}
        row["parent"] = {"span_id": int(row.pop("parent_id") or "0", 16) or None}
    return {"spans": spans, "final_output": {"saved": True}}


def test_any_agent():
    (run,) = read(any_agent_sample())
    assert (len(run.steps), tokens(run), run.answer.text) == (1, 10, '{"saved": true}')
    assert [(call.start.arguments, call.result.ok) for call in run.calls] == [({"text": "milk"}, True)]


def as_jaeger(row):
    def tags(pairs):
        return [{"key": key, "type": "string", "value": value} for key, value in pairs.items()]

    status = {"error": True, "otel.status_description": row["status"]["message"]} if "status" in row else {}
    link = {"refType": "FOLLOWS_FROM", "traceID": "cd" * 16, "spanID": "9"}
    parent = {"refType": "CHILD_OF", "traceID": row["trace_id"], "spanID": row["parent_id"]}
    return {
        "traceID": row["trace_id"],
        "spanID": row["span_id"].lstrip("0"),
        "operationName": row["name"],
        "references": [link, parent] if row["parent_id"] else [link],
        "startTime": row["start_time"] * 10**6,
        "duration": (row["end_time"] - row["start_time"]) * 10**6,
        "tags": tags(row["attributes"] | status),
        "logs": [{"fields": tags({"event": e["name"], **e["attributes"]})} for e in row.get("events", ())],
    }


@pytest.mark.parametrize(
    "wrap", [lambda trace: {"data": [trace]}, lambda trace: trace, lambda trace: [trace]]
)
def test_jaeger_gives_the_same_run(wrap):
    last = chat(events=events(("gen_ai.choice", {"message": "Saved."})))
    spans = rows(agent(HTTP, chat(asks("save", text="milk")), tool("save", **FAILED), last))
    (run,), (plain,) = read(wrap({"spans": list(map(as_jaeger, spans))})), read(spans)
    assert (run.start.origin, run.start.run_id, run.answer.text) == ("jaeger", "ab" * 16, "Saved.")
    assert run.events[1:] == plain.events[1:]


def test_a_time_with_both_an_offset_and_a_z():
    (row,) = rows(llm("Four."))
    (run,) = read([row | {"start_time": "2026-01-01T00:00:00+00:00Z", "end_time": None}])
    assert run.start.time == 1767225600


def test_no_lost_or_renamed_attribute_hides_a_call_or_makes_a_loop():
    def fetch(page):
        given = {"gen_ai.tool.name": "fetch", "gen_ai.tool.call.arguments": json.dumps({"page": page})}
        return chat(asks("fetch", page=page)), tool("fetch", given, **FAILED)

    whole = rows(agent(*fetch(1), *fetch(2), *fetch(3), chat(text("No page loads."))))
    keys = {key for row in whole for key in row["attributes"]}
    for lost in (set(some) for size in (1, 2, 3) for some in combinations(sorted(keys), size)):
        for rename in (False, True):
            damaged = json.loads(json.dumps(whole))
            for held in (row["attributes"] for row in damaged):
                for key in lost & held.keys():
                    value = held.pop(key)
                    if rename:
                        held |= {key: f"{value}_v2"} if key == OPERATION else {f"{key}_v2": value}
            with suppress(NotATrace):
                (run,) = read(damaged)
                assert len(run.calls) == 3 or "tool-calls" in run.start.lacks, lost
                assert all(finding.severity != "error" for finding in check_run(run).findings), lost
