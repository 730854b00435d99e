"""Small sessions in the forms that Claude Code, Codex and Gemini CLI write."""

import json


def saved(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def _time(second):
    return f"2026-03-01T10:00:{second:02}.000Z"


def claude_user(second, content, **fields):
    line = {"type": "user", "uuid": f"u{second}", "sessionId": "one", "timestamp": _time(second)}
    return line | {"message": {"role": "user", "content": content}} | fields


def claude_reply(second, reply, block, output=5, **fields):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 85, "output_tokens": output}
    message = {"id": f"msg_{reply}", "role": "assistant", "model": "opus", "content": [block], "usage": usage}
    return claude_user(second, "", type="assistant", message=message, **fields)


def claude_result(second, call, content, is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": is_error}
    return claude_user(second, [block], **fields)


def words(text):
    return {"type": "text", "text": text}


def use(call, name, **arguments):
    return {"type": "tool_use", "id": call, "name": name, "input": arguments}


CLAUDE = [
    {"type": "file-history-snapshot", "messageId": "u0", "snapshot": {}},
    claude_user(0, "Fix the test."),
    claude_reply(1, "a", words("Looking."), output=1),
    claude_reply(2, "a", use("t1", "Bash", command="pytest"), output=1),
    claude_result(3, "t1", "Exit code 2\n1 failed", is_error=True),
    claude_reply(4, "a", use("t2", "Edit", file_path="a.py", new_string="1")),
    claude_result(5, "t2", "Updated."),
    claude_reply(6, "b", words("Fixed.")),
]


def codex_line(kind, second=30, **payload):
    return {"timestamp": _time(second), "type": kind, "payload": payload}


def codex_says(role, text, second=30):
    block = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
    return codex_line("response_item", second, type="message", role=role, content=[block])


def codex_count(replies, second=30):
    info = {
        "last_token_usage": {"input_tokens": 95, "cached_input_tokens": 85, "output_tokens": 5},
        "total_token_usage": {"total_tokens": 100 * replies},
    }
    return codex_line("event_msg", second, type="token_count", info=info)


CODEX = [
    codex_line("session_meta", 0, id="one", timestamp=_time(0)),
    codex_says("user", "<environment_context>bash</environment_context>"),
    codex_line("turn_context", model="gpt"),
    codex_says("user", "Fix the test."),
    codex_line("response_item", type="function_call", name="shell", arguments='{"cmd": "t"}', call_id="t1"),
    codex_line("response_item", type="custom_tool_call", name="apply_patch", input="+1", call_id="t2"),
    codex_line(
        "response_item",
        type="function_call_output",
        call_id="t1",
        output="Exit code: 2\nWall time: 0.1 seconds\nOutput:\n1 failed",
    ),
    codex_line(
        "response_item",
        type="custom_tool_call_output",
        call_id="t2",
        output='{"output": "Updated.", "metadata": {"exit_code": 0}}',
    ),
    codex_count(1),
    codex_count(1),
    codex_says("assistant", "Fixed."),
    codex_count(2),
]


def _item(kind, key, event="item.completed", **fields):
    return {"type": event, "item": {"id": key, "type": kind, **fields}}


CODEX_PRINTED = [
    {"type": "thread.started", "thread_id": "one"},
    {"type": "turn.started"},
    _item("command_execution", "t1", "item.started", command="pytest"),
    _item("file_change", "t2", "item.started", changes=[{"path": "a.py"}]),
    _item("command_execution", "t1", command="pytest", aggregated_output="1 failed", exit_code=2),
    _item("file_change", "t2", changes=[{"path": "a.py"}], status="completed"),
    _item("agent_message", "m", text="Fixed."),
    {"type": "turn.completed", "usage": {"input_tokens": 190, "output_tokens": 10}},
]


def _gemini_call(key, name, output):
    result = [{"functionResponse": {"id": key, "name": name, "response": {"output": output}}}]
    return {"id": key, "name": name, "args": {"what": key}, "status": "success", "result": result}


_CALLS = [
    _gemini_call("t1", "run_shell_command", "Output: 1 failed\nExit Code: 2\nProcess Group PGID: 7"),
    _gemini_call("t2", "replace", "Updated."),
]
_TOKENS = {"input": 95, "cached": 85, "output": 3, "thoughts": 2, "total": 100}
_REPLY = {
    "id": "a",
    "type": "gemini",
    "timestamp": _time(1),
    "content": "",
    "model": "pro",
    "tokens": _TOKENS,
}
GEMINI = [
    {"sessionId": "one", "projectHash": "abc", "startTime": _time(0)},
    {"id": "u", "type": "user", "timestamp": _time(0), "content": [{"text": "Fix the test."}]},
    _REPLY,
    {"$set": {"lastUpdated": _time(1)}},
    _REPLY | {"toolCalls": _CALLS},
    {"id": "r", "type": "user", "content": [call["result"][0] for call in _CALLS]},
    _REPLY | {"id": "b", "content": "Fixed."},
]
GEMINI_DOCUMENT = GEMINI[0] | {"messages": [GEMINI[1], GEMINI[4], GEMINI[6]]}
GEMINI_PRINTED = [
    {"type": "init", "timestamp": _time(0), "session_id": "one", "model": "pro"},
    {"type": "message", "role": "user", "content": "Fix the test."},
    {"type": "tool_use", "tool_name": "run_shell_command", "tool_id": "t1", "parameters": {"command": "t"}},
    {"type": "tool_use", "tool_name": "replace", "tool_id": "t2", "parameters": {"file_path": "a.py"}},
    {"type": "tool_result", "tool_id": "t1", "status": "error", "error": {"message": "1 failed"}},
    {"type": "tool_result", "tool_id": "t2", "status": "success", "output": "Updated."},
    {"type": "message", "role": "assistant", "content": "Fix", "delta": True},
    {"type": "message", "role": "assistant", "content": "ed.", "delta": True},
    {"type": "result", "status": "success", "stats": {"total_tokens": 200, "input_tokens": 190}},
]
