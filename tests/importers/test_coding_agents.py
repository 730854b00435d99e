import json

import pytest
from coding_agent_samples import (
    CLAUDE,
    CODEX,
    CODEX_PRINTED,
    GEMINI,
    GEMINI_DOCUMENT,
    GEMINI_PRINTED,
    claude_reply,
    claude_result,
    claude_user,
    codex_count,
    codex_line,
    codex_says,
    saved,
    use,
    words,
)
from damaged_json import read_damaged
from hypothesis import given
from hypothesis import strategies as st

import loudly
from loudly.importers.reading import read_runs
from loudly.trace import events as ev

FIXED = (2, 2, 200, "success")
RESULT = {"type": "result", "subtype": "success", "session_id": "one", "result": "Fixed.", "num_turns": 3}
RESULT["usage"] = {"input_tokens": 190, "output_tokens": 10, "iterations": [{"input_tokens": 95}]}
CLAUDE_PRINTED = [
    *({"type": line["type"], "message": line["message"], "session_id": "one"} for line in CLAUDE[1:]),
    RESULT,
]
SAMPLES = {
    "claude": CLAUDE,
    "claude-repeated": CLAUDE + CLAUDE,
    "claude-printed": CLAUDE_PRINTED,
    "claude-verbose-json": [CLAUDE_PRINTED],
    "codex": CODEX,
    "codex-counts-first": [*CODEX[:4], CODEX[8], *CODEX[4:8], CODEX[11], CODEX[10]],
    "codex-interleaved": [*CODEX[:5], CODEX[6], CODEX[5], *CODEX[7:]],
    "codex-printed": CODEX_PRINTED,
    "gemini": GEMINI,
    "gemini-rewound": [*GEMINI, {"$rewindTo": "a"}, {"$set": {"messages": [GEMINI[1]]}}],
    "gemini-document": [GEMINI_DOCUMENT],
    "gemini-printed": GEMINI_PRINTED,
}


def figures(path):
    return [(r.steps, r.tool_calls, r.tokens, r.outcome) for r in loudly.check(path)]


def events(path, kind):
    (run,) = read_runs(path)
    return [event for event in run.events if isinstance(event, kind)]


@pytest.mark.parametrize("name", SAMPLES)
def test_one_session_reads_the_same_in_every_form(tmp_path, name):
    path = saved(tmp_path / "one.jsonl", SAMPLES[name])
    assert figures(path) == [FIXED]
    assert [call.writes for call in events(path, ev.ToolCall)] == [False, True]
    failed, edited = events(path, ev.ToolResult)
    assert (failed.ok, failed.result, edited.ok) == (False, "1 failed", True)
    assert failed.exit_code == (None if name == "gemini-printed" else 2)
    assert [answer.text for answer in events(path, ev.Answer)] == ["Fixed."]
    assert name == "codex-printed" or all(call.model for call in events(path, ev.ModelCall))


@pytest.mark.parametrize("name", [name for name in SAMPLES if len(SAMPLES[name]) > 1])
def test_an_unknown_line_makes_the_calls_unknown(tmp_path, name):
    unknown = {"type": "teleport", "id": "z", "payload": {}}
    (report,) = loudly.check(saved(tmp_path / "one.jsonl", [*SAMPLES[name], unknown]))
    assert report.tool_calls is None
    assert any("teleport" in note for note in report.notes)


API_ERROR = claude_reply(9, "e", words("API Error: 529"), isApiErrorMessage=True)
COMMAND = [
    claude_user(7, "<command-name>/cost</command-name>"),
    claude_user(8, "<local-command-stdout>$1</local-command-stdout>"),
]


@pytest.mark.parametrize(
    ("lines", "outcome"),
    [
        ([*CLAUDE, *COMMAND], "success"),
        ([*CLAUDE, claude_user(7, "This session is being continued", isCompactSummary=True)], "success"),
        ([*CLAUDE, claude_user(7, "And the other one?")], "unknown"),
        ([*CLAUDE, claude_user(7, [words("[Request interrupted by user]")])], "unknown"),
        ([*CLAUDE[:-1], API_ERROR], "crashed"),
        ([*CLAUDE[:-1], API_ERROR, CLAUDE[-1]], "success"),
        ([*CLAUDE_PRINTED[:-2], RESULT | {"subtype": "error_max_turns"}], "gave-up"),
        ([*CODEX, codex_line("event_msg", type="turn_aborted")], "unknown"),
        ([*CODEX[:-2], codex_line("event_msg", type="error", message="quota")], "crashed"),
        ([*CODEX[:-2], codex_line("response_item", **CODEX[-2]["payload"], phase="commentary")], "unknown"),
        (CODEX_PRINTED[:-1], "unknown"),
        ([*CODEX_PRINTED[:-1], {"type": "turn.failed", "error": {"message": "quota"}}], "crashed"),
        ([*GEMINI, {"id": "i", "type": "info", "content": "Request cancelled."}], "unknown"),
        ([*GEMINI[:-1], {"id": "e", "type": "error", "content": "[API Error: quota]"}], "crashed"),
        (GEMINI_PRINTED[:-1], "unknown"),
    ],
)
def test_the_outcome_follows_how_the_session_ended(tmp_path, lines, outcome):
    assert figures(saved(tmp_path / "one.jsonl", lines))[0][3] == outcome


def test_a_lone_summary_has_an_answer_and_tokens_but_unknown_calls(tmp_path):
    stats = {"models": {"pro": {"tokens": {"prompt": 190, "candidates": 10}}}, "tools": {"totalCalls": 2}}
    for summary in (RESULT, {"response": "Fixed.", "stats": stats}):
        assert figures(saved(tmp_path / "out.json", [summary]))[0][1:] == (None, 200, "success")


def test_printed_output_gets_the_tokens_that_only_its_total_has(tmp_path):
    lines = [line for line in CLAUDE_PRINTED if line.get("message") != CLAUDE[5]["message"]]
    assert figures(saved(tmp_path / "out.jsonl", lines))[0][2] == 200


def test_the_totals_of_several_printed_turns_are_known(tmp_path):
    again = json.loads(json.dumps(CODEX_PRINTED[1:]).replace('"t1"', '"t3"').replace('"t2"', '"t4"'))
    again[-1]["usage"] = {"input_tokens": 380, "output_tokens": 20}
    assert figures(saved(tmp_path / "out.jsonl", CODEX_PRINTED + again)) == [(4, 4, 400, "success")]


CLAUDE_CHAINED = [line | {"parentUuid": f"u{at - 1}" if at else None} for at, line in enumerate(CLAUDE[1:])]


def of_session(name, lines):
    return json.loads(json.dumps(lines).replace('"one"', f'"{name}"'))


@pytest.mark.parametrize("lines", [CLAUDE_CHAINED, CLAUDE_PRINTED, CODEX, GEMINI, [GEMINI_DOCUMENT]])
def test_sessions_joined_with_cat_read_as_they_do_apart(tmp_path, lines):
    one, two = saved(tmp_path / "a.jsonl", lines), saved(tmp_path / "b.jsonl", of_session("two", lines))
    joined = saved(tmp_path / "joined.jsonl", lines + of_session("two", lines))
    assert figures(joined) == [FIXED, FIXED]
    assert [run.id for run in read_runs(joined)] == [run.id for run in (*read_runs(one), *read_runs(two))]


@pytest.mark.parametrize(("lines", "opening"), [(CODEX, 3), (GEMINI, 1)])
def test_an_empty_session_hides_none_after_it(tmp_path, lines, opening):
    assert figures(saved(tmp_path / "all.jsonl", of_session("empty", lines[:opening]) + lines)) == [FIXED]


def test_a_resumed_session_that_has_two_ids_is_one_run(tmp_path):
    claude = CLAUDE_CHAINED[:3] + of_session("two", CLAUDE_CHAINED[3:])
    codex = of_session("two", CODEX[:1]) + CODEX
    for lines in (claude, codex):
        (report,) = loudly.check(saved(tmp_path / "two.jsonl", lines))
        assert (report.id, report.steps, report.tokens) == ("two", 2, 200)


def test_the_oldest_rollouts_have_bare_items(tmp_path):
    items = [line["payload"] for line in CODEX if line["type"] == "response_item"]
    lines = [
        {"id": "one", "timestamp": "2025-08-01T10:00:00Z", "instructions": None},
        {"record_type": "state"},
    ]
    assert figures(saved(tmp_path / "one.jsonl", lines + items)) == [(2, 2, None, "success")]


HAND_OVER = [
    claude_user(0, "Find it."),
    claude_reply(1, "a", use("t", "Task", prompt="Search.", subagent_type="Explore")),
]
SIDECHAIN = [
    claude_user(2, "Search.", isSidechain=True),
    claude_reply(3, "s", use("g", "Grep", pattern="it"), isSidechain=True, parentUuid="u2"),
    claude_result(4, "g", "a.py", isSidechain=True, parentUuid="u3"),
    claude_reply(5, "t", words("In a.py."), isSidechain=True, parentUuid="u4"),
]
REPORT = [claude_result(6, "t", "In a.py."), claude_reply(7, "b", words("Found."))]


@pytest.mark.parametrize("place", ["inline", "one/subagents/agent-x.jsonl", "agent-x.jsonl"])
def test_a_sub_agent_counts_once_wherever_it_is_kept(tmp_path, place):
    path = saved(tmp_path / "p/one.jsonl", HAND_OVER + (SIDECHAIN if place == "inline" else []) + REPORT)
    if place != "inline":
        assert figures(saved(path.parent / place, SIDECHAIN)) == [(2, 1, 200, "success")]
    assert figures(path.parent) == figures(path) == [(4, 2, 400, "success")]
    assert [agent.name for agent in events(path, ev.AgentStart)] == ["Explore"]


def test_a_missing_sub_agent_makes_the_figures_unknown(tmp_path):
    (report,) = loudly.check(saved(tmp_path / "one.jsonl", HAND_OVER + REPORT))
    assert report.tool_calls is None
    assert any("sub-agent" in note for note in report.notes)


@pytest.mark.parametrize("marks", [{}, {"sessionId": "fork"}, {"sessionId": "fork", "forkedFrom": {"a": 1}}])
def test_what_a_claude_fork_repeats_counts_with_the_original(tmp_path, marks):
    more = [
        claude_user(8, "Thanks.", sessionId="fork"),
        claude_reply(9, "c", words("Bye."), sessionId="fork"),
    ]
    saved(tmp_path / "p/one.jsonl", CLAUDE)
    saved(tmp_path / "p/fork.jsonl", [line | marks for line in CLAUDE] + more)
    saved(tmp_path / "p/untouched.jsonl", CLAUDE)
    assert figures(tmp_path / "p") == [(1, 0, 100, "success"), FIXED]


@pytest.mark.parametrize("has_turn_ids", [True, False])
def test_what_a_codex_fork_repeats_counts_with_the_original(tmp_path, has_turn_ids):
    def turn(minted):
        return [codex_line("turn_context", turn_id=f"019f1451-{minted}-7000")] * has_turn_ids

    opening = codex_line("session_meta", id="019f1451-2000-7000", forked_from_id="one")
    own = [codex_says("user", "Thanks.", 40), codex_says("assistant", "Bye.", 42), codex_count(3, 42)]
    path = saved(tmp_path / "fork.jsonl", [opening, *turn(1000), *CODEX, *turn(3000), codex_count(2), *own])
    assert figures(path) == [(1, 0, 100, "success")]


def test_home_folders_read_as_they_are(tmp_path):
    home = tmp_path / "home"
    saved(home / ".claude/projects/-app/one.jsonl", CLAUDE)
    saved(home / ".claude/projects/-app/empty.jsonl", [{"type": "summary", "summary": "x", "leafUuid": "u"}])
    saved(home / ".claude/projects/-app/one/tool-results/t1.txt", CODEX)
    saved(home / ".claude/projects/-app/one/subagents/agent-x.meta.json", [{"agentType": "Explore"}])
    saved(home / ".claude/file-history/one/abc@v1", CODEX)
    saved(home / ".claude/todos/one.json", [[]])
    saved(home / ".claude/history.jsonl", [{"display": "Fix", "timestamp": 1, "sessionId": "one"}])
    saved(home / ".claude/settings.json", [{"model": "opus"}])
    saved(home / ".codex/sessions/2026/03/01/rollout-one.jsonl", CODEX)
    saved(home / ".codex/history.jsonl", [{"session_id": "one", "ts": 1, "text": "Fix"}])
    saved(home / ".gemini/tmp/app/chats/session-one.json", [GEMINI_DOCUMENT])
    saved(home / ".gemini/tmp/app/chats/session-one.jsonl", GEMINI)
    saved(home / ".gemini/tmp/app/logs.json", [[{"sessionId": "one", "type": "user", "message": "Fix"}]])
    saved(home / ".gemini/tmp/app/tool-outputs/t1.txt", CODEX)
    assert figures(home) == [FIXED] * 3
    assert [figures(home / name) for name in (".claude", ".codex", ".gemini")] == [[FIXED]] * 3


@given(st.sampled_from([*SAMPLES.values(), HAND_OVER + SIDECHAIN + REPORT]), st.data())
def test_damaged_sessions_never_crash_the_importer(lines, data):
    for run in read_damaged(lines, data):
        assert isinstance(run.events[0], ev.RunStart)


def raw_lines(*paths):
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def anthropic_tokens(usage):
    return sum(number for key, number in usage.items() if key.endswith("put_tokens"))


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("258c7280-ae70-4798-800f-63464d01a85d", "success"),
        ("74bfdd52-f1bd-477d-98c8-306bde810080", "success"),
        ("short", "unknown"),
        ("subagent", "success"),
        ("tool_heavy", "unknown"),
    ],
)
def test_real_claude_transcripts_agree_with_a_raw_count(shared_data, name, outcome):
    folder = shared_data / "coding-cli/claude-code"
    agents = list(folder.glob(f"{name}/subagents/*"))
    lines = raw_lines(folder / f"{name}.jsonl", *agents)
    reports = []
    if not agents:
        lines += [line["data"]["message"] for line in lines if "message" in line.get("data", {})]
        reports = [line["toolUseResult"] for line in lines if "totalTokens" in line.get("toolUseResult", {})]
    replies = [line["message"] for line in lines if line["type"] == "assistant"]
    tokens = list({reply["id"]: anthropic_tokens(reply["usage"]) for reply in replies}.values())
    tokens += [report["totalTokens"] for report in reports]
    calls = sum(block["type"] == "tool_use" for reply in replies for block in reply["content"])
    assert figures(folder / f"{name}.jsonl") == [(len(tokens), calls, sum(tokens), outcome)]


def test_real_claude_output_agrees_with_its_own_total_and_its_transcript(shared_data):
    path = shared_data / "coding-cli/claude-code-stream.jsonl"
    (ending,) = [line for line in raw_lines(path) if line["type"] == "result"]
    assert figures(path) == figures(path.parent / f"claude-code/{ending['session_id']}.jsonl")
    assert figures(path)[0][2] == anthropic_tokens(ending["usage"])


def test_a_real_rollout_agrees_with_a_raw_count(shared_data):
    (path,) = shared_data.glob("coding-cli/codex/*")
    payloads = [line["payload"] for line in raw_lines(path)]
    totals = [p["info"]["total_token_usage"]["total_tokens"] for p in payloads if "info" in p]
    calls = sum(p.get("type") == "function_call" for p in payloads)
    assert figures(path) == [(len(set(totals)), calls, totals[-1], "success")]
    exits = sum("Process exited" in p.get("output", "") for p in payloads)
    assert sum(result.exit_code is not None for result in events(path, ev.ToolResult)) == exits


def test_a_real_gemini_chat_agrees_with_a_raw_count(shared_data):
    (path,) = shared_data.glob("coding-cli/gemini-cli/*")
    replies = {line["id"]: line for line in raw_lines(path) if line.get("type") == "gemini"}.values()
    calls = sum(len(reply.get("toolCalls", ())) for reply in replies)
    assert figures(path) == [(len(replies), calls, sum(r["tokens"]["total"] for r in replies), "success")]
