"""Codex's rollouts, and the output of `codex exec --json` since September 2025.

Cannot show: tokens, in the oldest rollouts; the task, model, times and patches, in printed output.

`event_msg` lines repeat the items for the screen. Only they have the token counts and the ends of turns.

A rollout has Responses API items under `payload`, or bare in those from before September 2025. A sub-agent
is a run of its own.
"""

import re
from collections.abc import Iterator
from typing import Any

from loudly.importers.chats.coding_tools import shell_result
from loudly.importers.chats.transcript import COMPACTED, Transcript, runs_of
from loudly.importers.formats.codex import exec_json
from loudly.importers.json_values import as_dict, as_list, as_text, decoded, first, seconds
from loudly.importers.messages import Message, Result, text_of
from loudly.importers.source import Source
from loudly.trace.run import Run
from loudly.trace.usage import Usage, read_usage

_Line = dict[str, Any]

_WITHOUT_ACTIONS = """
    session_meta world_state security_risk_score retained_context inter_agent_communication_metadata
    token_usage_record reasoning ghost_snapshot compaction compaction_summary context_compaction
    compaction_trigger inter_agent_communication
"""
_BOOKKEEPING = frozenset(_WITHOUT_ACTIONS.split())
# What Codex itself tells the model in the user's role.
_CONTEXT = re.compile(
    r"\s*(?:# AGENTS\.md instructions|<(?:environment_context|user_instructions|user_shell_command|skill"
    r"|turn_aborted|subagent_notification|recommended_plugins)>)"
)
_HEADER = re.compile(
    r"((?:(?:Chunk ID:|Wall time|Exit code:|Process |Script |Original token|Total output lines).*\n)+)"
    r"Output:\n?"
)
_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d{1,10})$", re.MULTILINE)
_STILL_RUNNING = re.compile(r"^(?:Process|Script) running.*\n", re.MULTILINE)
_REFUSAL = re.compile(
    r"apply_patch verification failed|(?:exec command|patch) rejected|failed to parse function arguments"
    r"|(?:exec_command|write_stdin) failed|unsupported call|failed in sandbox|execution error|aborted\b"
)
_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")
# In seconds. A fork's copied lines are written at once, and no model replies as fast.
_COPYING_TAKES = 1.0


def recognises(source: Source) -> bool:
    return any(_is_line(line) or exec_json.is_event(line) for line in map(as_dict, source.head))


def read(source: Source) -> Iterator[Run]:
    lines = (as_dict(record.value) for record in source.items())
    if any(exec_json.is_event(as_dict(line)) for line in source.head):
        yield from runs_of(exec_json.threads(lines), lambda transcript: transcript.run(source, "codex"))
    else:
        yield from runs_of(_rollouts(lines), lambda rollout: _Reader(rollout).run(source))


def _rollouts(lines: Iterator[_Line]) -> Iterator[list[_Line]]:
    """Each begins with a header. A fork or a resumed session repeats its ancestors' after its own."""
    rollout: list[_Line] = []
    ancestry: set[str] = set()
    for line in lines:
        if meta := _meta(line):
            if as_text(meta.get("id")) not in ancestry and rollout and not _meta(rollout[-1]):
                yield rollout
                rollout, ancestry = [], set()
            ancestry.update((as_text(meta.get("id")), _parent(meta)))
        rollout.append(line)
    yield rollout


def _meta(line: _Line) -> _Line:
    """What a header says of its session. Empty for any other line."""
    if line.get("type") == "session_meta":
        return as_dict(line.get("payload"))
    return line if _is_old_header(line) else {}


def _is_line(line: _Line) -> bool:
    if line.get("type") in ("session_meta", "response_item", "event_msg", "turn_context"):
        return isinstance(line.get("payload"), dict)
    return line == {"record_type": "state"} or _is_old_header(line)


def _is_old_header(line: _Line) -> bool:
    return {"id", "timestamp"} < line.keys() <= {"id", "timestamp", "instructions", "git"}


class _Reader:
    def __init__(self, lines: list[_Line]) -> None:
        self._lines = lines
        self._transcript = Transcript()
        self._model: str | None = None
        # The reply that further items still belong to.
        self._open: Message | None = None
        # Some versions write each call's output before the same reply's next call.
        self._after_output = False
        self._last: Message | None = None
        # Some versions write a reply's count before the reply.
        self._early_usage = Usage()
        self._counted: Any = None
        self._has_counts = any(_info(line).get("last_token_usage") for line in lines)

    def run(self, source: Source) -> Run:
        meta = _meta(self._lines[0]) if self._lines else {}
        if prompt := as_dict(meta.get("base_instructions")).get("text") or meta.get("instructions"):
            self._transcript.add(Message("system", [text_of(prompt)]))
        parent = _parent(meta)
        copied = _copied_lines(self._lines, meta) if parent else 0
        for line in self._lines[:copied]:
            self._counted = _info(line).get("total_token_usage") or self._counted
            self._model = as_text(as_dict(line.get("payload")).get("model")) or self._model
        if copied:
            self._transcript.remarks.append(f"the steps that it repeats from {parent} are counted there")
        for line in self._lines[copied:]:
            self._add(line)
        if self._last and self._early_usage:
            self._last.usage += self._early_usage
        continues = parent if copied else None
        return self._transcript.run(source, "codex", run_id=as_text(meta.get("id")), continues=continues)

    def _add(self, line: _Line) -> None:
        kind, payload = as_text(line.get("type")), as_dict(line.get("payload"))
        if kind == "response_item":
            self._add_item(payload, seconds(line.get("timestamp")))
        elif kind == "event_msg":
            self._add_event(payload)
        elif kind == "turn_context":
            self._model = as_text(payload.get("model")) or self._model
        elif kind == "compacted":
            self._transcript.remarks.append(COMPACTED)
        elif kind == "token_usage_record" and not self._has_counts:
            self._count(payload.get("usage"), payload.get("response_id") or payload)
        elif kind in _BOOKKEEPING or "record_type" in line or _is_old_header(line):
            pass
        elif "payload" in line:
            self._transcript.add_unknown("lines of the type", kind)
        else:
            self._add_item(line, None)

    def _add_item(self, item: _Line, time: float | None) -> None:
        kind = as_text(item.get("type"))
        if self._after_output and kind in ("reasoning", "message"):
            self._open, self._after_output = None, False
        if kind in _BOOKKEEPING:
            return
        if kind.endswith("_call_output") or kind == "tool_search_output":
            message = Message("tool", results=[_result(item)], time=time)
        elif kind == "agent_message":
            # Another agent's words, such as a sub-agent's task. Some are encrypted.
            said = [as_text(as_dict(block).get("text")) for block in as_list(item.get("content"))]
            message = Message("user", list(filter(None, said)), time=time)
        else:
            message = self._transcript.read(item, time)
        if message.role == "assistant":
            self._add_to_reply(message)
            # Words on the way to the next action are no answer.
            self._transcript.cut_off = item.get("phase") == "commentary"
        elif message.role != "unknown" and not (message.role == "user" and _CONTEXT.match(message.text)):
            self._transcript.add(message)
            awaits_count = self._has_counts and self._open is not None and not self._open.usage
            self._after_output = message.role == "tool" and awaits_count
            self._open = self._open if self._after_output else None

    def _add_to_reply(self, piece: Message) -> None:
        for request in piece.requests:
            # The model may also hand a patch to the shell.
            given = text_of(request.arguments)
            is_patch = "apply_patch" in given and "*** Begin Patch" in given
            request.writes = request.name == "apply_patch" or is_patch
        if self._open:
            self._open.extend(piece)
        else:
            piece.model, piece.usage, self._early_usage = self._model, self._early_usage, Usage()
            self._open = self._last = self._transcript.add(piece)

    def _add_event(self, event: _Line) -> None:
        kind, info = event.get("type"), as_dict(event.get("info"))
        if kind in ("task_complete", "turn_complete"):
            self._transcript.cut_off = False
        if kind == "token_count":
            self._count(info.get("last_token_usage"), info.get("total_token_usage") or event)
        elif kind == "turn_aborted":
            self._transcript.interrupted = True
        elif kind == "error" or (kind in ("task_complete", "turn_complete") and event.get("error")):
            self._transcript.crashed = exec_json.error_text(event)

    def _count(self, raw: Any, mark: Any) -> None:
        """A count is written again, with the same `mark`, whenever the rate limits change."""
        usage = read_usage(raw)
        # After a compaction, a bare total gives the size of the new context.
        if mark == self._counted or not (usage.input or usage.output):
            return
        self._counted, self._open, self._after_output = mark, None, False
        if self._last and not self._last.usage:
            self._last.usage = usage
        else:
            self._early_usage += usage


def _info(line: _Line) -> _Line:
    return as_dict(as_dict(line.get("payload")).get("info"))


def _result(item: _Line) -> Result:
    """Without the header, whose ids and timings would make the same output differ each time."""
    call_id, output = as_text(item.get("call_id")), first(item, "output", "tools")
    if output is None:
        return Result(None, call_id)
    fields = as_dict(decoded(output))
    if type(code := as_dict(fields.get("metadata")).get("exit_code")) is int:
        return shell_result(text_of(fields.get("output")), code, call_id)
    if isinstance(output, dict) and "content" in output:
        output = output["content"]
    text = text_of(output)
    if not (header := _HEADER.match(text)):
        failed = fields.get("success") is False or _REFUSAL.match(text)
        return Result(text, call_id, ok=False if failed else None)
    body = text[header.end() :]
    if ended := _EXIT_CODE.search(header[1]):
        return shell_result(body, int(ended[1]), call_id)
    if text.startswith("Script failed"):
        return Result(body or "the script failed", call_id, ok=False)
    running = _STILL_RUNNING.search(header[1])
    return Result(running[0] + body, call_id, ok=True) if running else Result(body, call_id)


def _parent(meta: _Line) -> str:
    spawn = as_dict(as_dict(as_dict(meta.get("source")).get("subagent")).get("thread_spawn"))
    return as_text(first(meta, "forked_from_id", "parent_thread_id") or spawn.get("parent_thread_id"))


def _copied_lines(lines: list[_Line], meta: _Line) -> int:
    """How many lines open a fork with its parent's history. Their times are new, but their turns' ids not."""
    forked = _uuid_time(meta.get("id")) or seconds(meta.get("timestamp")) or 0
    written = seconds(lines[0].get("timestamp")) or forked
    copied, turn = 0, None
    for number, line in enumerate(lines, 1):
        payload = as_dict(line.get("payload"))
        turn = _uuid_time(payload.get("turn_id")) or turn
        if turn:
            copied = number if turn < forked else copied
        elif payload.get("role") == "assistant" or "call_id" in payload or _info(line):
            time = seconds(line.get("timestamp"))
            copied = number if time and time < written + _COPYING_TAKES else copied
    return copied


def _uuid_time(uuid: Any) -> float | None:
    """The time within a UUID of version 7."""
    found = _UUID_7.match(as_text(uuid))
    return int(found[1] + found[2], 16) / 1000 if found else None
