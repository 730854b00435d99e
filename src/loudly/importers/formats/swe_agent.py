"""SWE-agent's `.traj` files.

Cannot show: exit codes; times; tokens by step.

`trajectory` has the steps, and `history` adds the prompts and native calls. An action is a call to
SWE-agent's command of that name, or else to `bash`. The submission is the answer, unless a limit forced it.
Its edit tools count as writes, `str_replace_editor` unless it only views.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.coding_tools import swe_agent_request, tool_result
from loudly.importers.chats.conversation import add_total, play
from loudly.importers.json_values import as_dict, as_list, as_text, count, decoded
from loudly.importers.messages import Message, Request, Result, read_message, text_of
from loudly.importers.source import Source
from loudly.trace.run import Run
from loudly.trace.usage import Usage

_NAME = "swe-agent"
_CRASHES = ("exit_error", "exit_api", "exit_environment_error", "early_exit")


def recognises(source: Source) -> bool:
    return any(map(_is_trajectory, source.head))


def read(source: Source) -> Iterator[Run]:
    fault = None
    for item in source.items():
        if isinstance(as_dict(item.value).get("trajectory"), list):
            yield _run(source, item.value)
        else:
            fault = fault or source.unreadable("a record has no list of steps under `trajectory`", item.line)
    if fault:
        raise fault


def _is_trajectory(value: Any) -> bool:
    record = as_dict(value)
    steps = record.get("trajectory")
    if steps == []:
        return {"environment", "info"} <= record.keys()
    return any({"action", "observation", "response"} <= as_dict(step).keys() for step in as_list(steps)[:8])


def _run(source: Source, record: dict[str, Any]) -> Run:
    info = as_dict(record.get("info"))
    history = [entry for entry in map(as_dict, as_list(record.get("history"))) if not entry.get("is_demo")]
    agent = as_dict(as_dict(decoded(record.get("replay_config"))).get("agent"))
    builder = RunBuilder(
        source,
        _NAME,
        job=_NAME,
        agent_type=_NAME,
        task=_first_text(history, "user"),
        prompt=_first_text(history, "system"),
        model=as_text(as_dict(agent.get("model")).get("name")) or None,
    )
    native = _native_calls(history)
    turns = [turn for step in record["trajectory"] for turn in _turns(as_dict(step), native)]
    stats = as_dict(info.get("model_stats"))
    builder.total_cost(stats.get("instance_cost"))
    total = Usage(input=count(stats.get("tokens_sent")) or 0, output=count(stats.get("tokens_received")) or 0)
    add_total([turn for turn in turns if turn.role == "assistant"], total)
    if len(as_list(record.get("attempts"))) > 1:
        builder.remark("of several attempts, only the one that was chosen is read")
    play(builder, turns, answers=False)
    _end(builder, as_text(info.get("exit_status")), text_of(info.get("submission")))
    return builder.finish()


def _first_text(history: list[dict[str, Any]], role: str) -> str:
    return next((text_of(entry.get("content")) for entry in history if entry.get("role") == role), "")


def _native_calls(history: list[dict[str, Any]]) -> dict[str, deque[Request]]:
    """The calls as the model made them, by the action into which SWE-agent turned each."""
    calls: dict[str, deque[Request]] = defaultdict(deque)
    for entry in history:
        if entry.get("tool_calls"):
            calls[as_text(entry.get("action")).strip()].extend(read_message(entry).requests[:1])
    return calls


def _turns(step: dict[str, Any], native: dict[str, deque[Request]]) -> list[Message]:
    reply = Message("assistant", [text_of(step.get("response") or step.get("thought"))])
    if not isinstance(step.get("action"), str):
        reply.unread.append("a step without an action")
        return [reply]
    action, observation = step["action"].strip(), step.get("observation")
    # At a limit or an error, SWE-agent adds a step of its own that says so.
    if reply.text.startswith("Exit due to") and (not action or action.startswith("exit_")):
        return []
    if not action:
        return [reply, Message("rejection", [text_of(observation) or "the reply held no action"])]
    request = swe_agent_request(action)
    if native.get(action):
        made = native[action].popleft()
        request = Request(made.name, made.arguments, writes=request.writes)
    reply.requests = [request]
    if observation is None:
        return [reply, Message("tool", results=[Result(None)], unread=["a step without an observation"])]
    return [reply, Message("tool", results=[tool_result(request.name, Result(text_of(observation)))])]


def _end(builder: RunBuilder, status: str, submission: str) -> None:
    # "submitted (exit_cost)": the agent was stopped, and SWE-agent handed in what had been changed by then.
    cause = status.removeprefix("submitted (").removesuffix(")")
    if status == "submitted":
        builder.answer(submission)
    elif cause in _CRASHES:
        builder.crash(f"the agent ended with {status}")
    elif cause.startswith("exit_") or cause == "skipped":
        builder.give_up(f"the agent ended with {status}")
    elif status:
        builder.unread(f"the exit status {status[:40]!r}", "answer")
