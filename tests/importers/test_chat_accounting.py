"""Each vendor's items and blocks are read, and what is not read makes figures unknown."""

import json
from pathlib import Path

import pytest

import loudly
from loudly.importers.json_values import seconds
from loudly.importers.messages import read_reply, read_tools
from loudly.importers.reading import read_runs
from loudly.trace.events import ModelCall


def saved(document):
    Path("trace.json").write_text(json.dumps(document))
    return "trace.json"


def read(document):
    (run,) = read_runs(saved(document))
    return run


def check(document, **options):
    (report,) = loudly.check(saved(document), **options)
    return report


def rules(report):
    return [finding.rule for finding in report.findings]


def user(content):
    return {"role": "user", "content": content}


def says(content, **more):
    return {"role": "assistant", "content": content, **more}


def item(kind, **fields):
    return {"type": kind, "call_id": "c", **fields}


def exchange(given, response, **request):
    return {"request": {"model": "m", "input": given, **request}, "response": response}


def shell(*outcomes, stderr="denied"):
    output = [{"stdout": "", "stderr": stderr, "outcome": outcome} for outcome in outcomes]
    return [item("shell_call", action={"commands": ["make"]}), item("shell_call_output", output=output)]


def exits(code):
    return {"type": "exit", "exit_code": code}


def gemini(*parts, reason="STOP"):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": reason}]}


def bedrock(*blocks, reason="end_turn"):
    return {"output": {"message": says(list(blocks))}, "stopReason": reason}


TASK, DONE = user("Do it."), says("I saved it.")
SAVE = item("function_call", name="save", arguments='{"text": "x"}')
FULL = item("function_call_output", output="Error: disk full")
USE = {"type": "tool_use", "id": "c", "name": "save", "input": {}}
WORDS = {"type": "text", "text": "First I"}
PATCH = item("apply_patch_call", status="completed", operation={"type": "delete_file", "path": "a"})


@pytest.mark.parametrize(
    ("items", "ok", "exit_code"),
    [
        (shell(exits(0)), True, 0),
        (shell(exits(0), exits(2), exits(0)), False, 2),
        (shell(exits(1)), False, 1),
        (shell(exits(1), stderr=""), True, 1),
        (shell({"type": "timeout"}), False, None),
        ([PATCH, item("apply_patch_call_output", status="failed")], False, None),
        ([PATCH, item("apply_patch_call_output", status="completed")], True, None),
        (
            [
                item("local_shell_call", action={"command": ["make"]}),
                {"type": "local_shell_call_output", "id": "c", "output": '{"metadata": {"exit_code": 2}}'},
            ],
            False,
            2,
        ),
        ([item("program", code="1"), item("program_output", result="1")], True, None),
        ([item("clock_call"), item("clock_call_output", output="noon")], True, None),
        ([item("video_read_call", video_id="v"), item("video_read_call_output", output="x")], True, None),
        (
            [{"type": "mcp_call", "id": "m", "name": "t", "arguments": "{}", "error": {"code": 1}}],
            False,
            None,
        ),
        (
            [
                item("tool_search_call", id="a", call_id=None, execution="server", arguments={"q": "x"}),
                item("tool_search_output", id="b", call_id=None, tools=[{"name": "save"}]),
            ],
            True,
            None,
        ),
        ([item("tool_search_call", arguments={}), item("tool_search_output", tools=[])], True, None),
        ([says([USE]), user([{"type": "tool_result", "tool_use_id": "c"}])], True, None),
        ([SAVE, {"role": "tool", "tool_call_id": "c", "content": "no", "is_error": True}], False, None),
        (
            [says([USE, {"type": "bash_tool_result", "tool_use_id": "c", "content": {"return_code": 3}}])],
            False,
            3,
        ),
    ],
)
def test_a_call_and_its_verdict(items, ok, exit_code):
    run = read({"input": [TASK, *items, DONE]})
    (call,) = run.calls
    assert (call.result.ok, call.result.exit_code) == (ok, exit_code)
    assert (run.notes, set(run.start.lacks)) == ([], {"tokens", "times"})


def test_a_patch_is_a_write():
    assert read([TASK, PATCH]).calls[0].start.writes


@pytest.mark.parametrize(("keys", "loops"), [("abc", False), ("aaa", True)])
def test_batched_actions_are_the_arguments(keys, loops):
    seen = item("computer_call_output", output={"type": "computer_screenshot", "image_url": "data:,A"})
    presses = [item("computer_call", action=None, actions=[{"type": "keypress", "keys": [k]}]) for k in keys]
    report = check([TASK, *(each for press in presses for each in (press, seen)), DONE])
    assert ("no-progress-loop" in rules(report)) == loops


@pytest.mark.parametrize(
    ("pair", "lack"),
    [
        ([item("function_call", name="save"), FULL], "tool-arguments"),
        ([SAVE, item("function_call_output")], "tool-results"),
        ([SAVE, item("function_call_output", output=[{"type": "text"}])], "tool-results"),
        ([SAVE, {"role": "tool", "tool_call_id": "c"}], "tool-results"),
        ([says([USE]), user([{"type": "tool_result", "tool_use_id": "c", "body": "x"}])], "tool-results"),
    ],
)
def test_what_is_absent_is_never_the_same(pair, lack):
    chat = [TASK, *pair * 3, DONE]
    assert lack in read(chat).start.lacks
    assert "no-progress-loop" not in rules(check(chat))


def test_a_tool_that_takes_no_arguments_lacks_none():
    tools = [{"name": "save", "description": "Saves.", "parameters": {"properties": {}}}]
    report = check({"tools": tools, "input": [TASK, *[item("function_call", name="save"), FULL] * 3]})
    assert "no-progress-loop" in rules(report)


def test_interleaved_conversations_stay_apart():
    requests = [
        exchange([TASK], {"output": [SAVE]}, conversation="a"),
        exchange([TASK], {"output": [DONE]}, conversation="b"),
        exchange([FULL], {"output": [DONE]}, conversation={"id": "a"}),
    ]
    assert [(len(run.steps), run.tool_calls) for run in read_runs(saved(requests))] == [(2, 1), (1, 0)]


def test_a_link_outlasts_a_failed_request_and_a_dead_link_is_told():
    first = exchange([TASK], {"id": "r", "output": [SAVE]})
    refused = exchange([FULL], {"status_code": 429}, previous_response_id="r")
    last = exchange([FULL], {"output": [DONE]}, previous_response_id="r")
    run = read([first, refused, last])
    assert (len(run.steps), run.tool_calls, run.notes) == (3, 1, [])
    assert read([last]).tool_calls is None


@pytest.mark.parametrize(
    ("response", "why"),
    [
        ({"choices": [{"message": DONE, "finish_reason": "length"}]}, "length"),
        ({"choices": [{"message": DONE, "finish_reason": "content_filter"}]}, "refused"),
        ({"choices": [{"message": says(None, refusal="No."), "finish_reason": "stop"}]}, "refused"),
        ({"output": [says([{"type": "refusal", "refusal": "No."}])]}, "refused"),
        ({"output": [DONE], "status": "incomplete"}, "length"),
        ({"output": [DONE], "status": "incomplete", "incomplete_details": {"reason": "steered"}}, "paused"),
        ({"output": [DONE, {"type": "mcp_approval_request", "name": "save"}]}, "paused"),
        (says([WORDS], stop_reason="max_tokens"), "length"),
        (says([WORDS], stop_reason="refusal"), "refused"),
        (says([WORDS], stop_reason="pause_turn"), "paused"),
        (says([WORDS, {"type": "incomplete_tool_use", "name": "save", "partial_json": "{"}]), "length"),
        (says("First I", response_metadata={"finish_reason": "length"}), "length"),
        (gemini({"text": "First I"}, reason="MAX_TOKENS"), "length"),
        ({"candidates": [{"finishReason": "SAFETY"}]}, "refused"),
        ({"promptFeedback": {"blockReason": "OTHER"}}, "refused"),
        (bedrock({"text": "No."}, reason="guardrail_intervened"), "refused"),
        ({"message": DONE, "done_reason": "length"}, "length"),
        ([{"choices": [{"delta": {"content": "First I"}, "finish_reason": "length"}]}], "length"),
        ([gemini({"text": "Fir"}, reason=None), gemini({"text": "st"}, reason="MAX_TOKENS")], "length"),
        (
            [
                {"type": "message_start", "message": {"content": [WORDS]}},
                {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}},
            ],
            "length",
        ),
    ],
)
def test_a_reply_that_was_cut_short_is_no_answer(response, why):
    run = read([exchange([TASK], response)])
    assert [event.cut_short for event in run.events if isinstance(event, ModelCall)] == [why]
    assert run.answer is None


def test_only_the_last_reply_decides_the_answer():
    assert read([TASK, says([WORDS], stop_reason="pause_turn"), DONE]).answer.text == "I saved it."
    assert read([TASK, says("I will look.", phase="commentary")]).answer is None


def test_a_compaction_is_not_said_and_hides_only_what_is_gone():
    summary = {"type": "compaction", "content": "I sent the mail."}
    assert read([TASK, says([summary, WORDS])]).answer.text == "First I"
    assert read([TASK, SAVE, FULL, summary, DONE]).tool_calls == 1
    assert read([TASK, summary, DONE]).tool_calls is None


@pytest.mark.parametrize(
    "middle",
    [
        [says("@@touch a@@"), {"role": "machine", "content": "done"}],
        [{"type": "teleport", "to": "a"}],
        [says([WORDS, {"type": "teleport"}])],
        [{"role": "assistant", "text_moved_here": "x"}],
        [says("Saving."), {"role": "tool", "tool_call_id": "c", "content": "saved"}],
        [says("@@touch a@@"), user("exit 0")],
        [says("@@touch a@@"), user("Command output: done")],
        [says("Now:\n<execute_spell>touch a</execute_spell>"), user("done")],
    ],
)
def test_what_is_not_understood_makes_calls_unknown(middle):
    report = check([TASK, *middle, DONE])
    assert (report.tool_calls, rules(report)) == (None, [])
    assert report.notes[0].startswith("could not read")
    assert read([TASK, says("Wait."), *middle]).answer is None


@pytest.mark.parametrize("kind", ["teleport", "item_reference"])
def test_an_unknown_item_in_a_response_is_told(kind):
    run = read([exchange([TASK], {"output": [{"type": kind}, DONE]})])
    assert (run.tool_calls, run.notes) == (None, [f"could not read the item {kind!r}"])


@pytest.mark.parametrize(
    "response",
    [says([WORDS], stop_reason="tool_use"), {"choices": [{"message": DONE, "finish_reason": "tool_calls"}]}],
)
def test_calls_that_are_announced_and_absent_are_unknown(response):
    run = read([exchange([TASK], response)])
    assert (run.tool_calls, run.answer) == (None, None)


def test_a_plain_talk_has_no_calls_and_no_notes():
    quiet = [{"type": kind} for kind in ("reasoning", "mcp_list_tools", "configuration_update")]
    attached = user([WORDS, {"type": "file"}, {"type": "container_upload"}])
    run = read([attached, says("Write `<tool>` there."), user("Results are late."), *quiet, DONE])
    assert (run.tool_calls, run.notes, run.answer.text) == (0, [], "I saved it.")


def test_empty_replies_met_by_one_reminder_are_a_loop():
    assert {"no-progress-loop", "repeated-error"} & {*rules(check([TASK, *[says(""), user("Act.")] * 10]))}
    person = [turn for text in ("Hello?", "Anyone?", "Well?") for turn in (says(""), user(text))]
    assert rules(check([TASK, *person, says("Hi.")])) == []


def test_a_reply_that_only_relays_a_call_costs_nothing():
    paid, free = ({"input_tokens": count, "output_tokens": count} for count in (5, 0))
    assert read([TASK, says([WORDS], usage=paid), says([USE], usage=free)]).tokens == 10
    assert read([TASK, says([WORDS], usage=paid), says([USE])]).tokens is None


def test_gemini():
    asked = {"role": "user", "parts": [{"text": "Do it."}, {"inlineData": {"data": "AA"}}]}
    calling = gemini({"text": "Hm", "thought": True}, {"functionCall": {"name": "save"}})
    told = {"role": "user", "parts": [{"functionResponse": {"name": "save", "response": {"error": "full"}}}]}
    ran = [{"executableCode": {"code": "1/0"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}}]
    history = [asked, calling["candidates"][0]["content"], told]
    last = gemini(*ran, {"text": "No."}) | {"usageMetadata": {"totalTokenCount": 9}}
    run = read([{"request": {"contents": history[:n]}, "response": r} for n, r in ((1, calling), (3, last))])
    assert [(call.start.tool, call.result.ok) for call in run.calls] == [
        ("save", False),
        ("code_execution", False),
    ]
    assert (run.answer.text, run.tokens, run.notes, run.start.lacks) == ("No.", 9, [], ("times",))


def test_bedrock():
    result = {"toolResult": {"toolUseId": "c", "content": [{"text": "Error: disk full"}]}}
    history = [
        user([{"text": "Do it."}, {"cachePoint": {"type": "default"}}]),
        says([{"toolUse": {"toolUseId": "c", "name": "save", "input": {}}}]),
        user([result]),
    ]
    cited = {"citationsContent": {"content": [{"text": "No."}]}}
    run = read([{"request": {"messages": history}, "response": bedrock(cited)}])
    assert (run.start.task, run.calls[0].result.ok, run.answer.text, run.notes) == (
        "Do it.",
        False,
        "No.",
        [],
    )


def test_grouped_and_wrapped_tools():
    schema = {"properties": {"text": {}}}
    specs = read_tools(
        [
            {"functionDeclarations": [{"name": "a", "parameters": schema}]},
            {"type": "namespace", "name": "notes", "tools": [{"name": "b", "parameters": schema}]},
            {"toolSpec": {"name": "c", "inputSchema": {"json": schema}}},
        ]
    )
    assert [(spec.name, *spec.inputs) for spec in specs] == [(name, "text") for name in "abc"]


def test_a_status_in_plain_data_ends_no_reply():
    assert read_reply({"text": "Order 7", "status": "cancelled"}).cut_short is None


def test_a_time_with_two_zones():
    assert seconds("2023-11-14T22:13:20+00:00Z") == 1_700_000_000


def atif(*steps):
    opening = {"source": "user", "message": "Do it."}
    return {"schema_version": "ATIF-v1.6", "agent": {"name": "a"}, "steps": [opening, *steps]}


def work(call=(), result=()):
    return {
        "source": "agent",
        "message": "Saving.",
        "tool_calls": [{"tool_call_id": "c", "function_name": "save", "arguments": {}, **dict(call)}],
        "observation": {"results": [{"source_call_id": "c", "content": "saved", **dict(result)}]},
    }


@pytest.mark.parametrize(
    ("step", "lack"),
    [
        (work() | {"source": "robot"}, "tool-calls"),
        (work(call={"function_name": None}), "tool-calls"),
        (work() | {"tool_calls": []}, "tool-calls"),
        (work(call={"arguments": None}), "tool-arguments"),
        (work() | {"observation": {"outputs": []}}, "tool-results"),
        (work() | {"message": [{"type": "teleport"}]}, "tool-calls"),
        (work(result={"subagent_trajectory_ref": [{"trajectory_path": "gone.json"}]}), "tool-calls"),
    ],
)
def test_atif_accounts_for_what_it_cannot_read(step, lack):
    assert lack not in read(atif(work(), work())).start.lacks
    assert lack in read(atif(work(), step)).start.lacks


def test_atif_screenshots_differ():
    shots = [work(result={"content": [{"type": "image", "source": {"path": f"{n}.png"}}]}) for n in range(3)]
    assert len({call.result.result_hash for call in read(atif(*shots)).calls}) == 3


def test_atif_reads_why_a_reply_ended():
    assert (
        read(atif({"source": "agent", "message": "So", "extra": {"stop_reason": "max_tokens"}})).answer
        is None
    )


def last_figures(body):
    """A stream gives its whole usage and its reason in the last `message_delta`."""
    if isinstance(body, dict):
        return body
    last = json.loads(
        [line for line in body.split("\n") if '"message_delta"' in line][-1].removeprefix("data:")
    )
    return last | last["delta"]


def test_real_anthropic_tokens_and_answers_agree_with_a_plain_count(shared_data):
    paths = sorted((shared_data / "anthropic").glob("*.json"))
    assert paths
    for path in paths:
        bodies = [last_figures(pair["response"]["body"]) for pair in json.loads(path.read_bytes())]
        counts = [count for body in bodies for key, count in body["usage"].items() if key.endswith("_tokens")]
        (run,) = read_runs(path)
        assert (run.tokens, run.notes) == (sum(counts), []), path
        assert (run.answer is not None) == (bodies[-1]["stop_reason"] == "end_turn"), path


def test_real_atif_tokens_agree_with_a_plain_count(shared_data):
    paths = sorted((shared_data / "atif").glob("*.json"))
    assert paths
    for path in paths:
        steps = [step for step in json.loads(path.read_bytes())["steps"] if not step.get("is_copied_context")]
        metrics = [step["metrics"] for step in steps if "metrics" in step]
        (run,) = read_runs(path)
        assert run.tokens == sum(each["prompt_tokens"] + each["completion_tokens"] for each in metrics), path


def test_real_openai_calls_and_answers_agree_with_a_plain_count(shared_data):
    path = shared_data / "tau-airline" / "gpt-4o-airline.json"
    for record, run in zip(json.loads(path.read_bytes()), read_runs(path), strict=True):
        replies = [message for message in record["traj"] if message["role"] == "assistant"]
        calls = sum(len(reply.get("tool_calls") or ()) for reply in replies)
        assert (run.tool_calls, run.tokens, run.notes) == (calls, None, [])
        assert (run.answer is None) == bool(replies[-1].get("tool_calls"))
