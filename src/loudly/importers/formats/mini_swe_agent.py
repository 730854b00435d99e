"""mini-swe-agent's trajectories.

A reply's action is a call to `bash`, and the next message its result. The submission is the answer.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.coding_tools import shell_result
from loudly.importers.chats.conversation import briefing, play
from loudly.importers.chats.turns import BadChat, read_turns, response_turn
from loudly.importers.json_values import as_dict, as_list, as_text, decoded, seconds
from loudly.importers.messages import Message, Request, Result, text_of
from loudly.importers.source import Source
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run
from loudly.trace.usage import with_cost

_NAME = "mini-swe-agent"
_BASH = ToolSpec(name="bash", description="Runs a shell command.", inputs={"command": {"type": "string"}})
_FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]*\n")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]{1,10})(?:\.0)?")
_RETURN_CODE = re.compile(r"<returncode>(-?\d{1,9})</returncode>\s*")
_FORMAT_ERROR = re.compile(r"Please always provide EXACTLY ONE action|Format error", re.IGNORECASE)
_TIMEOUT = re.compile(r"The last command <command>.*</command> timed out", re.DOTALL)
_LIMITS = ("LimitsExceeded", "TimeExceeded")


def recognises(source: Source) -> bool:
    return any(map(_is_trajectory, source.head)) or _is_bare_list(source.head)


def read(source: Source) -> Iterator[Run]:
    if _is_bare_list(source.head):
        records = iter([({"messages": [item.value for item in source.items()]}, 1)])
    else:
        records = ((as_dict(item.value), item.line) for item in source.items())
    fault = None
    for record, line in records:
        try:
            yield _run(source, record)
        except BadChat as error:
            fault = fault or source.unreadable(str(error), line)
    if fault:
        raise fault


def _is_trajectory(value: Any) -> bool:
    record = as_dict(value)
    if as_text(record.get("trajectory_format")).startswith(_NAME):
        return True
    return "messages" in record and (
        "exit_status" in as_dict(record.get("info")) or _is_bare_list(as_list(record["messages"])[:8])
    )


def _is_bare_list(messages: list[Any]) -> bool:
    """The earliest versions saved the messages alone."""
    return any(
        reply.get("role") == "assistant"
        and _FENCE.search(text_of(reply.get("content")))
        and _RETURN_CODE.match(text_of(result.get("content")))
        for reply, result in pairwise(map(as_dict, messages))
    )


def _run(source: Source, record: dict[str, Any]) -> Run:
    messages, info = record.get("messages"), as_dict(record.get("info"))
    if not isinstance(messages, list):
        raise BadChat("the trajectory has no list of messages")
    if messages and as_dict(messages[-1]).get("role") == "exit":
        info, messages = {**as_dict(messages[-1].get("extra")), **info}, messages[:-1]
    status = as_text(info.get("exit_status"))
    turns = _turns(messages, status)
    configured = as_dict(as_dict(info.get("config")).get("model")).get("model_name")
    known = briefing(turns, as_text(configured))
    builder = RunBuilder(source, _NAME, job=_NAME, agent_type=_NAME, tools=[_BASH], **known)
    builder.total_cost(as_dict(info.get("model_stats")).get("instance_cost"))
    play(builder, turns, answers=False)
    if status == "Submitted":
        builder.answer(text_of(info.get("submission")))
    elif status in _LIMITS:
        builder.give_up("the agent reached one of its limits")
    elif status:
        builder.crash(f"the agent ended with {status}")
    return builder.finish()


def _turns(messages: list[Any], status: str) -> list[Message]:
    turns: list[Message] = []
    for number, message in enumerate(messages, 1):
        extra = as_dict(as_dict(message).get("extra"))
        for turn in read_turns([message], number):
            if turn.role == "unknown" and not turn.unread:
                continue  # Such as reasoning, which must not part a reply from its result.
            turn.time = seconds(extra.get("timestamp")) or turn.time
            if turn.role == "assistant":
                _complete_reply(turn, extra)
            elif turn.role == "tool":
                turn.results = [_result(result.content or "", extra, result.id) for result in turn.results]
            elif turn.role == "user" and extra.get("interrupt_type") == "FormatError":
                # Since version 2 the reply that was refused is not kept as a message.
                if not turns or turns[-1].role != "assistant":
                    turns.append(_complete_reply(Message("assistant"), extra))
                turn.role, turns[-1].requests = "rejection", []
            elif turn.role == "user" and turns and turns[-1].role == "assistant":
                _read_observation(turn, turns[-1], extra, status if number == len(messages) else "")
            elif turn.role == "user" and status and number == len(messages) and len(turns) > 2:
                continue  # It only repeats why the run ended.
            turns.append(turn)
    if status == "Submitted" and turns and turns[-1].requests:
        turns.append(Message("tool", results=[Result(None, request.id) for request in turns[-1].requests]))
    return turns


def _complete_reply(turn: Message, extra: dict[str, Any]) -> Message:
    if response := response_turn(as_dict(extra.get("response"))):
        turn.usage, turn.model = response.usage, response.model
        turn.time = turn.time or response.time
    turn.usage = with_cost(turn.usage, extra.get("cost"))
    if not turn.requests:
        commands = [as_dict(action).get("command", action) for action in as_list(extra.get("actions"))]
        if not commands and len(fenced := _fenced(turn.text)) == 1:
            commands = fenced
        turn.requests = [Request("bash", {"command": command}) for command in commands]
    return turn


def _fenced(text: str) -> list[str]:
    commands, at = [], 0
    while (opening := _FENCE.search(text, at)) and (end := text.find("\n```", opening.end())) >= 0:
        commands.append(text[opening.end() : end].strip())
        at = end + len("\n```")
    return commands


def _read_observation(turn: Message, reply: Message, extra: dict[str, Any], status: str) -> None:
    """What the message after a reply is. `status` is given for the last message of a run that ended."""
    ran = "returncode" in extra or _RETURN_CODE.match(turn.text) or status == "Submitted"
    if not ran and (_FORMAT_ERROR.match(turn.text) or not reply.requests):
        turn.role, reply.requests = "rejection", []
        return
    if not reply.requests:
        turn.remarks.append("a command in a form other than a bash fence ran, and its whole reply stands in")
        reply.requests = [Request("bash", {"command": reply.text})]
    result = _result(turn.text, extra)
    if status and result.ok is None:
        result.ok = status == "Submitted"
    turn.role, turn.results = "tool", [result]


def _result(text: str, extra: dict[str, Any], call_id: str = "") -> Result:
    fields = as_dict(decoded(text))
    code = extra.get("returncode", fields.get("returncode"))
    if opening := _RETURN_CODE.match(text):
        code, text = int(opening[1]), text[opening.end() :]
        if text.startswith("<output>") and text.rstrip().endswith("</output>"):
            text = text.rstrip()[len("<output>") : -len("</output>")].removeprefix("\n")
    elif fields.keys() == {"returncode", "output"}:
        text = text_of(fields["output"])
    if isinstance(code, str | float) and (whole := _WHOLE_NUMBER.fullmatch(str(code))):
        code = int(whole[1])
    if not isinstance(code, int):
        return Result(text, call_id, ok=False if _TIMEOUT.match(text) else None)
    return shell_result(text, code, call_id)
