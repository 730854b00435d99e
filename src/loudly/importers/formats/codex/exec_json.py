"""The events of `codex exec --json`. They do not show where a reply ends, so each action is a step."""

from collections.abc import Iterable, Iterator
from typing import Any

from loudly.importers.chats.coding_tools import shell_result
from loudly.importers.chats.transcript import Transcript
from loudly.importers.json_values import as_dict, as_text, first
from loudly.importers.messages import Message, Request, Result, text_of
from loudly.trace.usage import read_usage

_Event = dict[str, Any]

_OPENINGS = ("thread.started", "session.created")
_BOOKKEEPING = (*_OPENINGS, "turn.started", "item.plan.delta")
_ITEM_EVENTS = ("item.started", "item.updated", "item.completed")
_WORDS = ("agent_message", "assistant_message", "plan")
# For each kind of item, the tool as rollouts name it and the keys that hold its arguments.
_TOOLS = {
    "command_execution": ("exec_command", ("command",)),
    "file_change": ("apply_patch", ("changes",)),
    "web_search": ("web_search", ("query",)),
    "todo_list": ("update_plan", ("items",)),
    "mcp_tool_call": ("", ()),
    "collab_tool_call": ("", ("prompt", "receiver_thread_ids")),
}


def is_event(line: _Event) -> bool:
    if line.get("type") in _OPENINGS:
        return "thread_id" in line or "session_id" in line
    return line.get("type") in _ITEM_EVENTS and isinstance(line.get("item"), dict)


def error_text(event: _Event) -> str:
    error = first(event, "error", "message")
    return as_text(as_dict(error).get("message")) or text_of(error) or "the turn failed"


def threads(events: Iterable[_Event]) -> Iterator[Transcript]:
    thread = _Thread()
    for event in events:
        if event.get("type") in _OPENINGS and (thread.transcript.turns or thread.transcript.crashed):
            yield thread.finish()
            thread = _Thread()
        thread.add(event)
    yield thread.finish()


class _Thread:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._requests: dict[str, Request] = {}
        # The reply that takes the next action: words that lead up to it, or one whose calls still run.
        self._open: Message | None = None
        self._in_turn = False

    def finish(self) -> Transcript:
        if self._in_turn and not self.transcript.crashed:
            self.transcript.cut_off = True
        return self.transcript

    def add(self, event: _Event) -> None:
        kind = event.get("type")
        if kind in _ITEM_EVENTS:
            self._add_item(as_dict(event.get("item")), has_ended=kind == "item.completed")
        elif kind == "turn.completed":
            # The thread's total so far.
            self.transcript.add_total(read_usage(event.get("usage")))
            self.transcript.crashed, self._open, self._in_turn = "", None, False
        elif kind in ("turn.failed", "error"):
            self.transcript.crashed = error_text(event)
        elif kind not in _BOOKKEEPING:
            self.transcript.add_unknown("events of the type", kind)
        self._in_turn |= kind == "turn.started"

    def _add_item(self, item: _Event, *, has_ended: bool) -> None:
        kind, key = as_text(first(item, "type", "item_type")), as_text(item.get("id"))
        if kind in _WORDS:
            if has_ended:
                self._open = self.transcript.add(Message("assistant", [text_of(item.get("text"))]))
        elif kind == "error":
            self.transcript.remarks.append(f"Codex warned: {error_text(item)[:200]}")
        elif kind in _TOOLS:
            is_new = key not in self._requests
            if is_new:
                self._open = self._open or self.transcript.add(Message("assistant"))
                self._requests[key] = _request(kind, key, item)
                self._open.requests.append(self._requests[key])
            elif kind == "web_search":
                self._requests[key].arguments = _request(kind, key, item).arguments
            # The list of things to do stays open until the turn ends, after the answer.
            if is_new if kind == "todo_list" else has_ended:
                self.transcript.add(Message("tool", results=[_result(key, item)]))
                self._open = None
        elif kind != "reasoning":
            self.transcript.add_unknown("items of the type", kind)
        if kind == "file_change":
            # Only the paths are printed, so two different patches would pass for the same.
            self.transcript.unread["the text of patches, which only rollouts hold"] = ("tool-arguments",)


def _request(kind: str, key: str, item: _Event) -> Request:
    name, keys = _TOOLS[kind]
    name = name or "__".join(filter(None, (as_text(item.get("server")), as_text(item.get("tool"))))) or kind
    arguments = {k: item[k] for k in keys if k in item} or item.get("arguments")
    return Request(name, arguments, key, writes=kind == "file_change")


def _result(key: str, item: _Event) -> Result:
    output = first(item, "aggregated_output", "agents_states")
    if type(code := item.get("exit_code")) is int:
        return shell_result(text_of(output), code, key)
    if (status := item.get("status")) in ("failed", "declined"):
        return Result(error_text(item) if item.get("error") else text_of(output or status), key, ok=False)
    output = as_dict(item.get("result")).get("content", output)
    if output is None and "query" in item:
        return Result(None, key)
    return Result(text_of(output), key, ok=True)
