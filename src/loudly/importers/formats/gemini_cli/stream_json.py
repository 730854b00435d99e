"""What `--output-format stream-json` prints, and the one object of `--output-format json`."""

from collections.abc import Iterable, Iterator
from typing import Any

from loudly.importers.chats.transcript import STEPS_NOT_PRINTED, Transcript
from loudly.importers.json_values import as_dict, as_text, seconds
from loudly.importers.messages import Message, Request, Result, text_of
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.trace.usage import Usage, read_usage

_Event = dict[str, Any]

WRITES = ("write_file", "replace", "edit")


def is_output(head: list[_Event]) -> bool:
    return any(_is_opening(event) or _is_summary(event) for event in head)


def sessions(events: Iterable[_Event]) -> Iterator[Transcript]:
    transcript, model = Transcript(cut_off=True), None
    for event in events:
        if (_is_opening(event) or _is_summary(event)) and transcript.turns:
            yield transcript
            transcript = Transcript(cut_off=True)
        if _is_opening(event):
            model = as_text(event["model"]) or None
        elif _is_summary(event):
            _add_summary(transcript, event)
        else:
            _add(transcript, event, model)
    yield transcript


def _is_opening(event: _Event) -> bool:
    return event.get("type") == "init" and {"session_id", "model", "timestamp"} <= event.keys()


def _is_summary(event: _Event) -> bool:
    return "type" not in event and {"models", "tools"} <= as_dict(event.get("stats")).keys()


def _add(transcript: Transcript, event: _Event, model: str | None) -> None:
    kind, time = event.get("type"), seconds(event.get("timestamp"))
    call_id, error = as_text(event.get("tool_id")), as_dict(event.get("error"))

    def reply() -> Message:
        if transcript.turns and transcript.turns[-1].role == "assistant":
            return transcript.turns[-1]
        return transcript.add(Message("assistant", model=model, time=time))

    if kind == "message" and event.get("role") == "user":
        transcript.add(Message("user", [text_of(event.get("content"))], time=time))
    elif kind == "message" and event.get("role") == "assistant":
        turn = reply()
        turn.parts = [turn.text + text_of(event.get("content"))]
    elif kind == "tool_use" and (name := as_text(event.get("tool_name"))):
        reply().requests.append(Request(name, event.get("parameters"), call_id, writes=name in WRITES))
        if name == "run_shell_command":
            transcript.remarks.append("exit codes are not printed: the saved chat has them")
    elif kind == "tool_result":
        output, failed = error.get("message") or event.get("output"), event.get("status") == "error"
        # What is printed is what a person would see, which for a file that was read is nothing.
        content = text_of(output) or ("failed" if failed else None)
        transcript.add(Message("tool", results=[Result(content, call_id, ok=False if failed else None)]))
        transcript.turns[-1].time = time
    elif kind == "result":
        transcript.add_total(read_usage(event.get("stats")))
        _end(transcript, error or ({"message": "it failed"} if event.get("status") == "error" else {}))
    elif kind == "error":
        transcript.remarks.append(f"Gemini CLI warned: {text_of(event.get('message'))[:200]}")
    else:
        transcript.add_unknown("events of the type", kind)


def _add_summary(transcript: Transcript, summary: _Event) -> None:
    stats = summary["stats"]
    models = {name: as_dict(as_dict(used).get("tokens")) for name, used in as_dict(stats["models"]).items()}
    usages = {
        name: read_usage(tokens | {"input": tokens.get("prompt"), "output": tokens.get("candidates")})
        for name, tokens in models.items()
    }
    model = max(usages, key=lambda name: usages[name].tokens or 0, default=None)
    said = [text_of(summary.get("response"))]
    transcript.add(Message("assistant", said, model=model, usage=sum(usages.values(), Usage())))
    if as_dict(stats["tools"]).get("totalCalls") != 0:
        transcript.unread[STEPS_NOT_PRINTED] = CALLS_AND_RESULTS
    _end(transcript, as_dict(summary.get("error")))


def _end(transcript: Transcript, error: _Event) -> None:
    transcript.cut_off = False
    if error.get("type") == "FatalTurnLimitedError":
        transcript.gave_up = text_of(error.get("message")) or "it met its limit of turns"
    elif error:
        transcript.crashed = text_of(error.get("message") or error)
