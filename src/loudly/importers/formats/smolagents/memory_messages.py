"""The messages of `agent.write_memory_to_messages()`, turned back into the entries that they were made from.

Each version marks a message by its first words. The roles vary: early versions and `custom_role_conversions`
put calls in the assistant's role and results in the user's.
"""

import json
import re
from typing import Any

from loudly.importers.formats.smolagents.prompts import plain_text
from loudly.importers.formats.smolagents.reprs import parse_value
from loudly.importers.formats.smolagents.step_errors import (
    OUT_OF_STEPS,
)
from loudly.importers.json_values import as_dict

_ROLES = ("system", "user", "assistant", "tool-call", "tool-response")
_CALLS = re.compile(
    r"(?:\A|Calling tools:\n)(?=\[\{'id': [^\n]{1,200}?'function': )|\ACalling tools:\n(?=\[\])"
)
_RESPONSE = re.compile(r"(?:Call id: (.*)\n)?(Observation|Error):(?:\n|\Z)")
_RETRY = "\nNow let's retry: take care not to repeat previous errors!"
_TASK = "New task:\n"
_PROCEED = "Now proceed and carry out this plan."
_PLANS = ("[PLAN]:", "Here are the facts I know and the plan", "I still need to solve the task I was given:")
_CALL_IN_REPLY = re.compile(r"(?:Tool call \S+: calling|Called Tool:) '([^'\n]+)' with arguments: ")
_CALL_IN_ERROR = re.compile(
    r"(?:Error (?:when )?executing (?:tool|request to team member)"
    r"|Invalid (?:call to tool|request to team member))"
    r" '?([\w.-]+)'? with arguments |Unknown tool (\S+), "
)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value and "content" in value


def is_unmistakable_message(value: Any) -> bool:
    """Whether only smolagents would have written this."""
    if not is_message(value):
        return False
    role, text = _role(value), plain_text(value)
    if role == "tool-response":
        return bool(_RESPONSE.match(text))
    return role in ("assistant", "tool-call") and "'function': " in text and bool(_CALLS.search(text))


def entries_of_messages(messages: list[Any]) -> list[dict[str, Any]]:
    builder = _EntryBuilder()
    for message in messages:
        builder.add(message)
    return builder.finish()


def _role(message: dict[str, Any]) -> str:
    return str(message["role"]).lower().removeprefix("messagerole.").replace("_", "-")


class _EntryBuilder:
    def __init__(self) -> None:
        self._entries: list[dict[str, Any]] = []
        # The step that the next message may belong to.
        self._step: dict[str, Any] = {}
        self._has_task = False

    def add(self, message: Any) -> None:
        if not is_message(message):
            self._unread("an item among the messages")
            return
        role, text, content = _role(message), plain_text(message), message["content"]
        if role not in _ROLES:
            self._unread(f"the role {role[:40]!r}")
            return
        blocks = content if isinstance(content, list) else [content] if content else []
        kinds = {_kind(block) for block in blocks}
        for kind in sorted(kinds - {"text", "image", "image_url"}):
            self._unread(f"a block of the type {kind[:40]!r}")
        response = _RESPONSE.match(text)
        if role == "system":
            self._add({"system_prompt": text})
        elif response and (role != "assistant" or _RETRY in text):
            self._response(text[response.end() :], is_error=response[2] == "Error", has_id=bool(response[1]))
        elif role == "tool-response":
            self._unread("a tool response that is neither an observation nor an error")
            self._response(text, is_error=False, has_id=False)
        elif role != "user":
            self._reply(message, text, role)
        elif not ({"image", "image_url"} & kinds and self._step and not text.startswith(_TASK)):
            self._user(text)

    def finish(self) -> list[dict[str, Any]]:
        for step in self._entries:
            if "action_output" not in step:
                continue
            if "error" in step and not step.get("tool_calls"):
                _recover_calls(step)
            if not step.keys() & {"tool_calls", "observations", "error"}:
                # A reply that nothing follows has not run, whatever its code says.
                step["is_final_answer"] = False
        return self._entries

    def _add(self, entry: dict[str, Any]) -> None:
        self._entries.append(entry)
        self._step = {}

    def _unread(self, what: str) -> None:
        self._entries.append({"unread": what})

    def _step_without(self, *parts: str) -> dict[str, Any]:
        """The open step, or a new one if it already has any of these."""
        if not self._step or self._step.keys() & parts:
            self._step = {"action_output": None}
            self._entries.append(self._step)
        return self._step

    def _user(self, text: str) -> None:
        if text.startswith(_PROCEED):
            if self._step.keys() == {"action_output", "model_output"}:
                self._step["plan"] = self._step.pop("model_output")
                del self._step["action_output"]
            self._step = {}
        elif text.startswith(_TASK) or not self._has_task:
            self._has_task = True
            self._add({"task": text.removeprefix(_TASK)})
        else:
            self._add({"user_message": text})

    def _reply(self, message: dict[str, Any], text: str, role: str) -> None:
        calls = _CALLS.search(text)
        if not calls and role == "tool-call":
            self._unread("the calls in a tool-call message")
            return
        if not calls and text.startswith("[FACTS LIST]:"):
            self._step = {}
            return
        if not calls and text.startswith(_PLANS):
            self._add({"plan": text.removeprefix("[PLAN]:").strip()})
            return
        reply = text[: calls.start()].strip() if calls else text
        if reply or not calls:
            step = self._step_without("model_output", "tool_calls", "observations", "error")
            step["model_output"] = reply
            if any(message.get(key) for key in ("tool_calls", "raw", "token_usage")):
                step |= {"model_output_message": message, "token_usage": message.get("token_usage")}
        if calls:
            step = self._step_without("tool_calls", "observations", "error")
            listed = parse_value(text[calls.end() :])
            if isinstance(listed, list) and all(
                "name" in as_dict(as_dict(c).get("function")) for c in listed
            ):
                step["tool_calls"] = listed
            else:
                self._unread("the calls in a tool-call message")

    def _response(self, text: str, *, is_error: bool, has_id: bool) -> None:
        if not is_error:
            self._step_without("observations", "error")["observations"] = text
            return
        error = text.rpartition(_RETRY)[0] or text
        if error.startswith(OUT_OF_STEPS):
            self._step = {}
        # An error names its step's first call. One that names none follows a step that is over.
        over = ("error",) if has_id else ("error", "observations")
        self._step_without(*over)["error"] = error


def _kind(block: Any) -> str:
    if isinstance(block, dict) and isinstance(block.get("text"), str):
        return "text"
    kind = str(as_dict(block).get("type"))
    return "text" if isinstance(block, str) else "text, with no text" if kind == "text" else kind


def _recover_calls(step: dict[str, Any]) -> None:
    """A ToolCallingAgent does not list the calls of a step that fails. The reply or the error names them."""
    reply, error = step.get("model_output", ""), step["error"]
    said = [(found[1], reply[found.end() :]) for found in _CALL_IN_REPLY.finditer(reply)]
    if not said and (found := _CALL_IN_ERROR.match(error)):
        said = [(found[1], error[found.end() :])] if found[1] else [(found[2], "")]
    if not as_dict(step.get("model_output_message")).get("tool_calls"):
        step["tool_calls"] = [{"name": name} | _arguments(text) for name, text in said]


def _arguments(text: str) -> dict[str, Any]:
    """From the start of the text, as JSON or as Python prints them."""
    try:
        value = json.JSONDecoder().raw_decode(text)[0]
    except (ValueError, RecursionError):
        value = parse_value(text) if text.startswith(("{", "'")) else None
    return {} if value is None else {"arguments": value}
