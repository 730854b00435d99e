"""Calls written as text, and the coding agents that write them: OpenHands, SWE-agent and mini-swe-agent."""

import json
import random

import pytest

import loudly
from loudly.importers.chats.text_calls import with_text_calls
from loudly.importers.chats.turns import read_turns
from loudly.importers.reading import read_runs
from loudly.trace import events as ev

CREATE = (
    "<function=str_replace_editor>\n<parameter=command>create</parameter>\n"
    "<parameter=path>a.py</parameter>\n</function>"
)
FINISH = "<function=finish>\n<parameter=message>I created a.py.</parameter>\n</function>"


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *turns] if system else turns


@pytest.fixture
def read(tmp_path):
    def one_run(document):
        path = tmp_path / f"trace-{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(document))
        (run,) = loudly.check(path)
        return run

    return one_run


def of(run, kind):
    return [event for event in next(read_runs(run.source)).events if isinstance(event, kind)]


def calls(run):
    return [(call.tool, call.arguments) for call in of(run, ev.ToolCall)]


@pytest.mark.parametrize(
    ("reply", "report", "call"),
    [
        (
            "Look.\n<function=get>\n<parameter=q>\nmill\n</parameter>\n",
            "EXECUTION RESULT of [get]:\nAmes",
            ("get", {"q": "mill"}),
        ),
        ('<function=get>{"q": "mill"}</function>', "Ames", ("get", {"q": "mill"})),
        (
            '<tool_call>\n{"name": "get", "arguments": {"q": "mill"}}\n</tool_call>',
            "<tool_response>\nAmes\n</tool_response>",
            ("get", {"q": "mill"}),
        ),
        (
            "<tool_call>\n<function=get>\n<parameter=q>\nmill\n</parameter>\n</function>\n</tool_call>",
            "<tool_response>Ames</tool_response>",
            ("get", {"q": "mill"}),
        ),
        (
            'Thought: look.\nAction: get\nAction Input: {"q": "mill"}',
            "Observation: Ames",
            ("get", {"q": "mill"}),
        ),
        ("Thought 1: look.\nAction 1: Search[mill]", "Observation 1: Ames", ("Search", {"0": "mill"})),
        (
            'Action:\n```json\n{"action": "get", "action_input": {"q": "mill"}}\n```',
            "Observation: Ames",
            ("get", {"q": "mill"}),
        ),
        ("```python\nprint(who)\n```", "Observation: Ames", ("python", {"code": "print(who)"})),
    ],
)
def test_each_notation_gives_a_call_and_its_result(read, reply, report, call):
    run = read(chat("Who built it?", reply, report, "Ames did."))
    assert calls(run) == [call]
    assert [result.result for result in of(run, ev.ToolResult)] == ["Ames"]
    assert (run.outcome, run.steps, run.tool_calls) == ("success", 2, 1)


@pytest.mark.parametrize(
    "reply",
    [
        "Try this:\n```bash\nls -l\n```",
        "Qwen wraps a call in `<tool_call>` and `</tool_call>`.",
        f"OpenHands writes:\n```\n{CREATE}\n```\nThat is all.",
        "Action: call the plumber\nObservation: the tap leaks",
    ],
)
@pytest.mark.parametrize("response", ["Thanks.", "Error: it does not work for me"])
def test_what_is_shown_to_a_person_is_no_call(read, reply, response):
    assert calls(read(chat("How?", reply, response, "You are welcome."))) == []


def test_several_calls_take_their_results_in_order(read):
    asks = "".join(f'<tool_call>{{"name": "{name}", "arguments": {{}}}}</tool_call>' for name in "ab")
    both = "<tool_response>1</tool_response>\n<tool_response>2</tool_response>"
    apart = [{"role": "tool", "content": text} for text in "12"]
    for reports in ([{"role": "user", "content": both}], [{"role": "tool", "content": both}], apart):
        run = read([*chat("Go.", asks), *reports, {"role": "assistant", "content": "3"}])
        assert [(result.tool, result.result) for result in of(run, ev.ToolResult)] == [("a", "1"), ("b", "2")]


def test_calls_that_cannot_be_trusted_are_unknown(read):
    broken = chat(
        "Go.", CREATE, "OBSERVATION:\nok", '<tool_call>{"name": </tool_call>', "OBSERVATION:\nok", "Done."
    )
    made_up = chat("Go.", "Thought: hm\nAction: get\nAction Input: x\nObservation: 4\nFinal Answer: 4")
    assert read(broken).tool_calls is None
    assert read(made_up).tool_calls is None


def test_code_that_is_quoted_beside_a_command_is_no_call(read):
    reply = "It has:\n```python\nx = 1\n```\nand prints:\n```\n1\n```\n```sh\nmake\n```"
    run = read(chat("Go.", reply, "<returncode>2</returncode>\nno rule", "It fails."))
    assert calls(run) == [("bash", {"command": "make"})]
    assert [result.exit_code for result in of(run, ev.ToolResult)] == [2]


def test_react_answers_with_what_follows_the_label(read):
    run = read(chat("Go.", "Action: get\nAction Input: x", "Observation: 4", "Thought: so.\nFinal Answer: 4"))
    assert [answer.text for answer in of(run, ev.Answer)] == ["4"]


def test_openhands_chat_has_writes_exit_codes_and_an_answer(read):
    shell = "<function=execute_bash>\n<parameter=command>make</parameter>\n</function>"
    failed = "EXECUTION RESULT of [execute_bash]:\nno rule\n[Command finished with exit code 2]"
    shown = "EXECUTION RESULT of [str_replace_editor]:\nFile created"
    run = read(
        chat("Add a.py.", shell, failed, CREATE.replace("create", "view"), shown, CREATE, shown, FINISH)
    )
    assert [call.writes for call in of(run, ev.ToolCall)] == [False, False, True]
    assert [(r.ok, r.exit_code) for r in of(run, ev.ToolResult)] == [(False, 2), (True, None), (True, None)]
    assert [answer.text for answer in of(run, ev.Answer)] == ["I created a.py."]


def test_an_edit_that_was_refused_and_claimed_is_found(read):
    refused = "EXECUTION RESULT of [str_replace_editor]:\nERROR:\nInvalid `path` parameter"
    assert "silent-success" in [f.rule for f in read(chat("Add a.py.", CREATE, refused, FINISH)).findings]


def native(name, call_id, **arguments):
    call = {"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def response(message):
    return {
        "id": json.dumps(message),
        "choices": [{"message": message}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10},
    }


def test_a_completion_log_reads_in_either_of_its_forms(read):
    text = {
        "messages": chat("Add a.py.", CREATE, "EXECUTION RESULT of [str_replace_editor]:\nok"),
        "response": response({"content": FINISH}),
    }
    parsed = {
        "fncall_messages": [
            *chat("Add a.py."),
            native("str_replace_editor", "c", command="create", path="a.py"),
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
        ],
        "fncall_response": response(native("finish", "d", message="I created a.py.")),
    }
    for log in (text, parsed, text | parsed, {"messages": text["messages"], **parsed}):
        run = read(log)
        assert (run.outcome, run.steps, run.tool_calls, run.findings) == ("success", 2, 1, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_of_completion_logs_is_one_run(tmp_path, encoding):
    messages = chat("Add a.py.", CREATE, "EXECUTION RESULT of [str_replace_editor]:\nok", FINISH)
    for at in (1, 3):
        log = {"messages": messages[:at], "response": response(messages[at]), "kwargs": {}}
        (last := tmp_path / f"gpt-4o-173000000{at}.25.json").write_text(json.dumps(log), encoding)
    (run,), (alone,) = loudly.check(tmp_path), loudly.check(last)
    assert (run.id, run.outcome, run.steps, run.tool_calls, run.tokens) == (alone.id, "success", 2, 1, 200)


def action(number, kind, name, **arguments):
    metadata = {
        "function_name": name,
        "tool_call_id": "c",
        "model_response": response(native(name, "c", **arguments)),
    }
    return {
        "id": number,
        "source": "agent",
        "action": kind,
        "args": arguments,
        "tool_call_metadata": metadata,
    }


EVENTS = [
    {"id": 0, "source": "user", "action": "message", "args": {"content": "Build it."}},
    {"id": 1, "source": "user", "action": "recall", "args": {}},
    action(2, "run", "execute_bash", command="make"),
    {
        "id": 3,
        "source": "agent",
        "cause": 2,
        "observation": "run",
        "content": "no rule",
        "extras": {"metadata": {"exit_code": 2}},
    },
    action(4, "finish", "finish", message="There is no rule for it."),
]
SDK_EVENTS = [
    {
        "kind": "MessageEvent",
        "source": "user",
        "llm_message": {"role": "user", "content": [{"type": "text", "text": "Build it."}]},
    },
    {
        "kind": "ActionEvent",
        "source": "agent",
        "tool_name": "terminal",
        "tool_call_id": "c",
        "llm_response_id": "1",
        "action": {"command": "make", "kind": "TerminalAction"},
    },
    {
        "kind": "ObservationEvent",
        "source": "environment",
        "tool_call_id": "c",
        "observation": {"content": [{"type": "text", "text": "no rule"}], "exit_code": 2},
    },
    {
        "kind": "ActionEvent",
        "source": "agent",
        "tool_name": "finish",
        "tool_call_id": "d",
        "llm_response_id": "2",
        "action": {"message": "There is no rule for it."},
    },
    {
        "kind": "ObservationEvent",
        "source": "environment",
        "tool_call_id": "d",
        "observation": {"content": []},
    },
]


@pytest.mark.parametrize(("events", "tokens"), [(EVENTS, 200), (SDK_EVENTS, None)])
def test_openhands_events_read_in_a_list_a_record_or_a_folder(read, tmp_path, events, tokens):
    (folder := tmp_path / "conversation" / "events").mkdir(parents=True)
    for number, event in enumerate(events):
        (folder / f"event-{number:05}-ab.json").write_text(json.dumps(event))
    (from_folder,) = loudly.check(folder.parent)
    for run in (read(events), read({"instance_id": "a", "history": events}), from_folder):
        assert (run.outcome, run.steps, run.tool_calls, run.tokens) == ("success", 2, 1, tokens)
        assert [(r.result, r.ok, r.exit_code) for r in of(run, ev.ToolResult)] == [("no rule", False, 2)]
        assert [answer.text for answer in of(run, ev.Answer)] == ["There is no rule for it."]


def test_openhands_tokens_are_the_total_or_unknown_where_a_reply_has_none(read):
    events = [*EVENTS[:4], {"source": "agent", "action": "message", "args": {"content": "No rule."}}]
    metrics = {"accumulated_token_usage": {"prompt_tokens": 200, "completion_tokens": 30}}
    assert read({"history": events, "metrics": metrics}).tokens == 230
    assert read(events).tokens is None


def test_openhands_total_covers_replies_in_the_middle_and_says_what_was_cached(read):
    said = [{"source": who, "action": "message", "args": {"content": "Well?"}} for who in ("agent", "user")]
    total = {"prompt_tokens": 300, "completion_tokens": 30, "cache_read_tokens": 80}
    run = read({"history": [*EVENTS[:4], *said, EVENTS[4]], "metrics": {"accumulated_token_usage": total}})
    assert run.tokens == 330
    assert [call.cached_tokens for call in of(run, ev.ModelCall)][-1] == 80


def test_openhands_errors_and_unknown_events(read):
    assert read({"history": EVENTS[:4], "error": "Agent reached maximum iteration"}).outcome == "gave-up"
    assert read({"history": EVENTS[:4], "error": "The runtime is gone"}).outcome == "crashed"
    assert (
        read([*EVENTS[:4], {"source": "agent", "action": "teleport", "args": {}}, EVENTS[4]]).tool_calls
        is None
    )


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        ("submitted", "success"),
        ("submitted (exit_cost)", "gave-up"),
        ("exit_context", "gave-up"),
        ("exit_api", "crashed"),
    ],
)
def test_swe_agent_ends_as_its_status_says(read, status, outcome):
    steps = [
        {
            "action": "edit 1:1\nx = (\nend_of_edit",
            "response": "",
            "observation": "Your proposed edit has introduced new syntax error(s).",
        },
        {"action": "str_replace_editor view a.py", "response": "", "observation": "1: x"},
        {"action": "ls", "response": "", "observation": "a.py"},
        {"action": "", "response": "Exit due to cost limit", "observation": ""},
    ]
    run = read({"trajectory": steps, "info": {"exit_status": status, "submission": "diff"}})
    assert (run.outcome, run.steps) == (outcome, 3)
    assert [(c.tool, c.writes) for c in of(run, ev.ToolCall)] == [
        ("edit", True),
        ("str_replace_editor", False),
        ("bash", False),
    ]
    assert [result.ok for result in of(run, ev.ToolResult)] == [False, True, True]


def test_any_mix_of_notations_reads_and_leaves_the_turns_alone():
    pieces = [
        CREATE,
        "<tool_call>",
        "</tool_call>",
        "<function=a>",
        "```",
        "```bash",
        "Action:",
        "Action Input:",
        "Observation:",
        "Final Answer:",
        "<tool_response>",
        "{",
        "x",
        "bash-$",
    ]
    chance = random.Random(1)
    for _ in range(500):
        messages = chat(*("\n".join(chance.choices(pieces, k=chance.randrange(5))) for _ in range(6)))
        turns = read_turns(messages)
        assert len(with_text_calls(turns)) == len(turns)
        assert turns == read_turns(messages)


def test_real_swe_agent_runs_agree_with_their_files(shared_data):
    paths = sorted((shared_data / "swe-agent").glob("*.traj"))
    assert paths
    for path in paths:
        raw, (run,) = json.loads(path.read_text()), loudly.check(path)
        replies = sum(m["role"] == "assistant" and not m.get("is_demo") for m in raw["history"])
        stats = raw["info"]["model_stats"]
        tokens = stats["tokens_sent"] + stats["tokens_received"] or None
        assert (run.steps, run.tool_calls, run.tokens) == (replies, replies, tokens)
        assert (run.outcome == "success") == (raw["info"]["exit_status"] == "submitted")


def test_real_mini_swe_agent_runs_agree_with_their_files(shared_data):
    paths = sorted((shared_data / "mini-swe-agent").glob("*.json"))
    assert paths
    for path in paths:
        raw, (run,) = json.loads(path.read_text()), loudly.check(path)
        replies = [m for m in raw["messages"] if m["role"] == "assistant"]
        ran = sum(
            m["role"] != "assistant" and "<returncode>" in str(m["content"])[:60] for m in raw["messages"][2:]
        )
        timed_out = sum("timed out and has been killed" in str(m["content"]) for m in raw["messages"][2:])
        submitted = raw["info"]["exit_status"] == "Submitted"
        tokens = sum(
            m.get("extra", {}).get("response", {}).get("usage", {}).get("total_tokens", 0) for m in replies
        )
        assert (run.steps, run.tool_calls, run.tokens) == (
            len(replies),
            ran + timed_out + submitted,
            tokens or None,
        ), path
        assert (run.outcome == "success") == submitted
        assert sum(result.exit_code is not None for result in of(run, ev.ToolResult)) == ran


@pytest.mark.parametrize("events", [EVENTS, SDK_EVENTS])
def test_a_stripped_or_renamed_part_of_an_event_never_loses_a_call_in_silence(read, events):
    for at, event in enumerate(events):
        for key in event:
            stripped = {name: value for name, value in event.items() if name != key}
            for changed in (stripped, {**event, key: "renamed"}):
                run = read([*events[:at], changed, *events[at + 1 :]])
                assert run.tool_calls != 0, (at, key)
                assert all(finding.severity != "error" for finding in run.findings), (at, key)
