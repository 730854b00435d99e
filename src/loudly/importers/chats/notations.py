"""The ways in which a model writes a call as text. Each function finds the calls of one notation.

| In the reply | In the next message |
|---|---|
| `<function=NAME>` with `<parameter=KEY>` or JSON | `EXECUTION RESULT of [NAME]:` or `OBSERVATION:` |
| `<tool_call>` with JSON or `<function=NAME>` | `<tool_response>`, or the role `tool` |
| `Action:` and `Action Input:`, or `Action: Search[mill]`; `Final Answer:` ends the run | `Observation:` |
| A fence of shell or Python code: a call to `bash` or `python` | `<returncode>`, `exitcode: 0` and the like |
"""

import re
from typing import Any

from loudly.importers.chats.coding_tools import Finish
from loudly.importers.json_values import as_dict, as_text, decoded, first
from loudly.importers.messages import Request
from loudly.trace.printing import literal

_TAG = re.compile(r"<tool_call>|<function=([\w.:-]{1,100})>")
_PARAMETER = re.compile(r"<parameter=([\w.:-]{1,100})>")
_LABEL = re.compile(
    r"^[ \t]*\**(Thought|Action Input|Action|Observation|Final Answer)(?: \d{1,4})?\**:\**", re.MULTILINE
)
_NAME = re.compile(r"[\w.-]{1,100}(?: [\w.-]{1,40}){0,3}")
_INLINE_ACTION = re.compile(r"([\w.-]{1,100})(?:\[(.*)\]|\((.*)\)|: (.*))", re.DOTALL)
_FENCE = re.compile(r"^[ \t]*```(\w*)[ \t\r]*$", re.MULTILINE)
_LANGUAGES = {
    **dict.fromkeys(("", "bash", "sh", "shell", "mswea_bash_command"), "bash"),
    **dict.fromkeys(("py", "python", "python3", "tool_code"), "python"),
}


def tagged_calls(text: str, *, quoted_too: bool = False) -> list[Request | None]:
    """`<function=…>` and `<tool_call>`. None stands for one that is malformed."""
    calls: list[Request | None] = []
    at, in_fence = 0, False
    while tag := _TAG.search(text, at):
        in_fence ^= text.count("```", at, tag.start()) % 2 == 1
        at = tag.end()
        if not quoted_too and (in_fence or text.endswith("`", 0, tag.start())):
            continue
        if not tag[1] and text[at : at + 40].lstrip().startswith("<function="):
            continue
        # The closing tag is often the stop sequence, and so left out.
        end = text.find("</function>" if tag[1] else "</tool_call>", at)
        end = len(text) if end < 0 else end
        body, at = text[at:end].strip(), end
        calls.append(_function(tag[1], body) if tag[1] else _json_call(body))
    return calls


def react_sections(text: str) -> list[tuple[str, str]]:
    """Each label, such as "Action Input", with the text up to the next."""
    pieces = _LABEL.split(text)
    return [(label, body.strip()) for label, body in zip(pieces[1::2], pieces[2::2], strict=True)]


def react_calls(text: str) -> list[Request | None]:
    """The actions before any `Observation:`, since what follows that did not wait for the tool."""
    calls: list[Request | None] = []
    sections = react_sections(text)
    for (label, body), (following, given) in zip(sections, [*sections[1:], ("", "")], strict=False):
        if label == "Observation":
            break
        if label == "Action":
            calls.append(_action(body, given if following == "Action Input" else None))
    return calls


def fenced_calls(text: str) -> list[Request | None]:
    """Each block of shell or Python code. One that names no language counts only if no other does."""
    calls: list[Request | None] = []
    unnamed: list[Request | None] = []
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif not fence[1]:
            code = text[opening.end() : fence.start()].strip()
            if tool := _LANGUAGES.get(opening[1].lower()):
                call = Request(tool, {"command" if tool == "bash" else "code": code})
                (calls if opening[1] else unnamed).append(call)
            opening = None
    return calls or unnamed[-1:]


def _function(name: str, body: str) -> Request | None:
    pieces = _PARAMETER.split(body)
    if len(pieces) == 1:
        # Llama writes the arguments as JSON.
        arguments = _value(body) if body else {}
        return Request(name, arguments) if isinstance(arguments, dict) else None
    values = (
        value.rsplit("</parameter>", 1)[0].removeprefix("\n").removesuffix("\n") for value in pieces[2::2]
    )
    return Request(name, dict(zip(pieces[1::2], values, strict=True)))


def _json_call(body: str) -> Request | None:
    call = as_dict(_value(body))
    name = as_text(first(call, "name", "action"))
    arguments = decoded(first(call, "arguments", "parameters", "action_input", "args"))
    return _named(name, {} if arguments is None else arguments) if name else None


def _action(action: str, given: str | None) -> Request | None:
    if given is not None:
        name = action.strip("`*[] ")
        return _named(name, _value(given)) if _NAME.fullmatch(name) else None
    if call := _json_call(action):
        return call
    if inline := _INLINE_ACTION.fullmatch(action.removesuffix("PAUSE").strip()):
        return _named(inline[1], _value(inline[2] or inline[3] or inline[4] or ""))
    return None


def _named(name: str, arguments: Any) -> Request:
    if name in ("Finish", "Final Answer") or (name == "finish" and not isinstance(arguments, dict)):
        return Finish(name, {"message": arguments})
    return Request(name, arguments)


def _value(text: str) -> Any:
    """JSON, or a dict as Python prints it, with or without a fence. Else the text."""
    text = text.removesuffix("<end_action>").strip()
    if text.startswith("```"):
        text = text.partition("\n")[2].rsplit("```", 1)[0].strip()
    value = decoded(text)
    return literal(value) if isinstance(value, str) and value.startswith("{") else value
