"""Shapes in which training sets, harnesses and shells save the known formats."""

import json

import pytest
from coding_agent_samples import CODEX, CODEX_PRINTED, GEMINI, GEMINI_PRINTED, codex_line

import loudly
from loudly.importers.reading import read_runs
from loudly.trace import events as ev

CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'


@pytest.fixture
def save(tmp_path):
    def save(*lines):
        path = tmp_path / "trace.jsonl"
        path.write_text("".join(f"{x if isinstance(x, str) else json.dumps(x)}\n" for x in lines))
        return path

    return save


def figures(path):
    return [(r.steps, r.tool_calls, r.outcome) for r in loudly.check(path)]


def events(path, kind):
    (run,) = read_runs(path)
    return [event for event in run.events if isinstance(event, kind)]


def dialogue(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("reply", "response"),
    [
        ("THOUGHT: The desk.\nACTION: go to desk 1", "On the desk, you see a pen."),
        ("Think: Count them.\nAct: count", "There are two."),
        ("```bash\nls\n```\nThat lists them.", "The output of the OS:\nno such file"),
        ("I look.\n```bash\nls\n```", "a.py\nb.py"),
        ("<read_file>\n<path>a</path>\n</read_file>", "[read_file for 'a'] Result:\nsome words"),
        ("<search>the mill</search>", "<information>It is old.</information>"),
        ('{"analysis": "Look.", "commands": [{"keystrokes": "ls"}]}', "There are two files."),
        ('```json\n{"action": "click", "id": 3}\n```', "The page has changed."),
    ],
)
def test_an_action_in_an_unknown_notation_is_not_zero_calls(save, reply, response):
    assert figures(save(dialogue("Go.", reply, response, "Done."))) == [(2, None, "success")]


@pytest.mark.parametrize(
    ("reply", "response"),
    [
        ("Like so:\n```python\nprint(1)\n```", "Now print 2."),
        ("Like so:\n```bash\nls\n```", "Thanks!"),
        ("Like so:\n```bash\nls\n```", "谢谢。再来"),
        ("Owner: Kim\nAction: book the room", "Shorter, please."),
        ('{"preview": {"action": "cancel"}, "question": "Shall I?"}', "Yes, do."),
        ('{"message": "Shall I?", "actions": ["cancel"]}', "Yes, do."),
        ("<answer>4</answer>", "Are you sure?"),
        ('{"message": "Which action do you want?"}', "Cancel it."),
    ],
)
def test_talk_with_a_person_has_zero_calls(save, reply, response):
    assert figures(save(dialogue("Go.", reply, response, "Done."))) == [(2, 0, "success")]


@pytest.mark.parametrize("keys", [("from", "value"), ("role", "content")])
@pytest.mark.parametrize(
    "middle",
    [
        [("function_call", CALL), ("observation", "Sun")],
        [("assistant", "I will look."), ("tool_call", CALL), ("tool_response", "Sun")],
        [("assistant", f"<tool_call>{CALL}</tool_call>"), ("tool", "<tool_response>Sun</tool_response>")],
        [("assistant", '<function=weather>{"city": "Oslo"}</function>'), ("ipython", "Sun")],
    ],
)
def test_training_sets_spell_calls_in_their_own_ways(save, keys, middle):
    asks, answers = ("human", "gpt") if "from" in keys else ("user", "assistant")
    turns = [(asks, "Weather?"), *middle, (answers, "Sunny.")]
    path = save({"conversations": [dict(zip(keys, turn, strict=True)) for turn in turns]})
    assert figures(path) == [(2, 1, "success")]
    assert [(c.tool, c.arguments) for c in events(path, ev.ToolCall)] == [("weather", {"city": "Oslo"})]
    assert [result.result for result in events(path, ev.ToolResult)] == ["Sun"]


@pytest.mark.parametrize("turn", [("function_call", "weather(Oslo"), ("machine", CALL)])
def test_a_training_sets_turn_that_is_not_understood_is_told(save, turn):
    turns = [("human", "Weather?"), turn, ("gpt", "Sunny.")]
    assert figures(save([{"from": who, "value": text} for who, text in turns]))[0][1] is None


def test_swe_agents_history_as_a_training_set(save):
    turns = [("user", "Fix it.\nbash-$"), ("ai", "```\nls\n```"), ("user", "a.py\nbash-$"), ("ai", "Fixed.")]
    history = [{"role": role, "text": text, "mask": role == "ai"} for role, text in turns]
    assert figures(save({"trajectory": history})) == [(2, 1, "success")]


@pytest.mark.parametrize("stream", [CODEX_PRINTED, GEMINI_PRINTED])
@pytest.mark.parametrize("at", [0, 3, 99])
def test_stderr_in_a_stream_is_passed_over_with_a_note(save, stream, at):
    clean = figures(save(*stream))
    path = save(*stream[:at], "[WARN] slow", "{ retries: 2 }", *stream[at:])
    assert figures(path) == clean
    assert any("2 line(s) of text" in note for note in next(read_runs(path)).notes)


def test_a_damaged_event_is_not_taken_for_stderr(save):
    with pytest.raises(loudly.Unreadable, match="line 4"):
        figures(save(*CODEX_PRINTED[:3], "oops" + json.dumps(CODEX_PRINTED[3]), *CODEX_PRINTED[4:]))


def test_a_document_that_quotes_a_stream_is_no_trace(save):
    with pytest.raises(loudly.Unreadable, match="no trace format"):
        figures(save("It prints:", "```", *CODEX_PRINTED, "```"))


@pytest.mark.parametrize(("call_id", "runs"), [("call_Zq81hTk2Lm90PaXw", 1), ("call_1", 3)])
def test_snapshots_of_a_growing_chat_are_one_run_where_call_ids_prove_it(save, call_id, runs):
    chat = [
        *dialogue("Weather?"),
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": json.loads(CALL)}]},
        {"role": "tool", "tool_call_id": call_id, "content": "Sun"},
        *dialogue("", "Sunny.", "Sure?", "Yes.")[1:],
    ]
    found = figures(save(*({"messages": chat[:size]} for size in (2, 4, 6))))
    assert (len(found), found[-1]) == (runs, (3, 1, "success"))


def action(kind, source="agent", **args):
    return {"source": source, "action": kind, "args": args}


def observation(kind, content):
    return {"source": "agent", "observation": kind, "content": content, "extras": {}}


def delegation(*inner):
    return [
        action("message", "user", content="Find the year."),
        action("delegate", agent="BrowsingAgent", inputs={"task": "Look it up."}),
        *inner,
        observation("delegate", "1902"),
        action("finish", final_thought="It was 1902."),
    ]


def test_an_openhands_delegate_is_a_managed_agent(save):
    inner = action("browse", url="a"), observation("browse", "1902"), action("finish", final_thought="1902")
    path = save(delegation(*inner))
    assert figures(path) == [(4, 2, "success")]
    assert [end.report for end in events(path, ev.AgentEnd)] == ["1902"]
    assert [answer.text for answer in events(path, ev.Answer)] == ["It was 1902."]


def test_a_delegate_whose_events_are_left_out_makes_calls_unknown(save):
    assert figures(save(delegation())) == [(2, None, "success")]


def test_another_agents_message_is_a_codex_sub_agents_task(save):
    told = codex_line(
        "response_item", type="agent_message", content=[{"text": "Mend a.py."}, {"sealed": "x"}]
    )
    path = save(*CODEX[:3], told, *CODEX[4:])
    assert figures(path) == [(2, 2, "success")]
    assert events(path, ev.RunStart)[0].task == "Mend a.py."


def test_a_gemini_patch_fills_in_results_and_masks_none(save):
    calls = GEMINI[4]["toolCalls"]
    whole = [result.result for result in events(save(*GEMINI), ev.ToolResult)]
    waiting = GEMINI[4] | {"toolCalls": [calls[0], calls[1] | {"result": None}]}
    patch = {"$patch": {"id": waiting["id"], "toolCalls": [calls[0] | {"result": "masked"}, calls[1]]}}
    path = save(*GEMINI[:2], waiting, patch, GEMINI[-1])
    assert [result.result for result in events(path, ev.ToolResult)] == whole


def test_a_log_whose_reply_is_now_read_whole_keeps_its_first_id(save):
    path = save(
        " Step 1 ".center(80, "━"),
        "Output message of the LLM: ".ljust(80, "─"),
        "Final answer: 78.5",
        "Error in code parsing:",
        "Your code snippet is invalid.",
        "[Step 1: Duration 1.00 seconds| Input tokens: 20 | Output tokens: 6]",
    )
    assert [(run.id, run.answer) for run in read_runs(path)] == [("fcac5021e0911437", None)]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": "Thought 1: Look.\nAction 1: Search[mill]\nObservation 1: Old.\nAction 2: Finish[1902]"},
        {"content": "<search>mill</search>\n<information>Old.</information>\n<answer>1902</answer>"},
        {"content": "```python\nprint(1902)\n```\n```output\n1902\n```\nSo it is 1902."},
        {"content": "1902", "toolInvocations": [{"toolName": "search"}]},
        {"content": "1902", "function_calls": [json.loads(CALL)]},
    ],
)
def test_calls_inside_the_only_reply_are_not_zero(save, reply):
    assert figures(save([*dialogue("Year?"), {"role": "assistant", **reply}]))[0][:2] == (1, None)


def test_a_reply_under_text_is_read(save):
    path = save([*dialogue("Year?"), {"role": "assistant", "text": "1902"}])
    assert [answer.text for answer in events(path, ev.Answer)] == ["1902"]


@pytest.mark.parametrize("error", ["No such city", {"type": "unknown", "message": "No such city"}])
def test_a_call_named_under_function_and_its_error(save, error):
    path = save(
        [
            *dialogue("Weather?"),
            {"role": "assistant", "tool_calls": [{"id": "a", "function": "weather", "args": {"city": "X"}}]},
            {"role": "tool", "tool_call_id": "a", "content": "", "error": error},
        ]
    )
    assert [(c.tool, c.arguments) for c in events(path, ev.ToolCall)] == [("weather", {"city": "X"})]
    assert [(r.ok, r.result) for r in events(path, ev.ToolResult)] == [(False, "No such city")]


@pytest.mark.parametrize(
    "ending",
    [
        ["<function=submit>\n</function>", "OBSERVATION:\ndiff --git a b"],
        ["<function=finish><parameter=command>submit</parameter><parameter=result>ok</parameter></function>"],
    ],
)
def test_a_submission_in_the_last_reply_ends_the_run(save, ending):
    look = "<function=bash><parameter=command>ls</parameter></function>"
    path = save(dialogue("Fix it.", look, "Execution output of [bash]:\na.py", *ending))
    assert figures(path) == [(2, 1, "success")]
    assert [result.result for result in events(path, ev.ToolResult)] == ["a.py"]


def test_tau2_gives_its_model_and_times(save):
    messages = [
        message | {"turn_idx": at, "timestamp": f"2025-06-05T14:00:0{2 * at}"}
        for at, message in enumerate(dialogue("Hello.", "Yes?", "Bye.", "Bye."))
    ]
    path = save({"info": {"agent_info": {"llm": "gpt-4.1"}}, "simulations": [{"messages": messages}]})
    assert events(path, ev.RunStart)[0].model == "gpt-4.1"
    first, second = events(path, ev.ModelCall)
    assert second.time - first.time == 4
