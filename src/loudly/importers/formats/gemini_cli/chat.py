"""Gemini CLI's saved chats, and its `stream-json` or `json` output.

Cannot show: exit codes, in printed output; steps, in `json`.

A chat is one JSON document, or JSON Lines in which a message is written again whenever it changes. A
sub-agent is a run of its own.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from loudly.importers.chats.coding_tools import shell_result
from loudly.importers.chats.transcript import Transcript, runs_of
from loudly.importers.formats.gemini_cli import stream_json
from loudly.importers.json_values import as_dict, as_list, as_text, first, seconds
from loudly.importers.messages import Message, Result, text_of
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace
from loudly.trace.run import Run
from loudly.trace.usage import read_usage

_Record = dict[str, Any]

ORIGIN = "gemini-cli"
_CONTEXT = ("<session_context>", "This is the Gemini CLI. We are setting up the context")
_WRAPPED = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>\s*", re.DOTALL)
_TRAILER = ("Exit Code: ", "Signal: ", "Background PIDs: ", "Process Group PGID: ")
_EXIT_CODE = re.compile(r"Exit Code: (-?\d{1,10})")


def recognises(source: Source) -> bool:
    head = list(map(as_dict, source.head))
    return any(map(_is_header, head)) or stream_json.is_output(head)


def read(source: Source) -> Iterator[Run]:
    path = source.path
    # Resuming an older chat copies it into the newer form, and leaves the old file.
    if path and source.in_folder and path.suffix == ".json" and path.with_suffix(".jsonl").is_file():
        raise NotATrace(source.name, f"part of the run in {path.stem}.jsonl, and read with it")
    records = (as_dict(record.value) for record in source.items())
    if stream_json.is_output(list(map(as_dict, source.head))):
        yield from runs_of(stream_json.sessions(records), lambda transcript: transcript.run(source, ORIGIN))
    else:
        yield from runs_of(_chats(records), lambda chat: _run(source, *chat))


def _chats(records: Iterable[_Record]) -> Iterator[tuple[str, Iterator[_Record]]]:
    """Each chat's run id, and its records from its header on."""
    run_id = ""

    def latest_id(record: _Record) -> str:
        nonlocal run_id
        run_id = _run_id(record) if _is_header(record) else run_id
        return run_id

    return groupby(records, latest_id)


def _run(source: Source, run_id: str, records: Iterable[_Record]) -> Run:
    transcript = Transcript()
    answered: set[str] = set()
    for message in _latest(records, transcript):
        _add(transcript, message, answered)
    return transcript.run(source, ORIGIN, run_id=run_id)


def _run_id(header: _Record) -> str:
    """A session goes on in a new file once it has been compressed, so its id alone is not enough."""
    session, started = as_text(header.get("sessionId")), seconds(header.get("startTime"))
    return f"{session}-{int(started)}" if session and started else ""


def _is_header(record: _Record) -> bool:
    return "sessionId" in record and "projectHash" in record


def _latest(records: Iterable[_Record], transcript: Transcript) -> Iterable[_Record]:
    """Each message in its last state. Those that were rewound stay: their tools ran, and cost tokens."""
    messages: dict[str, _Record] = {}

    def keep(message: _Record) -> None:
        key = as_text(message.get("id")) or f"#{len(messages)}"
        messages[key] = messages.get(key, {}) | {k: v for k, v in message.items() if v is not None}

    for record in records:
        if _is_header(record):
            for message in as_list(record.get("messages")):
                keep(as_dict(message))
        elif "$set" in record:
            # Once the chat is under way, this is the history as it was shortened for the model.
            is_opening = not any(message.get("type") == "gemini" for message in messages.values())
            for message in map(as_dict, as_list(as_dict(record["$set"]).get("messages"))):
                if as_text(message.get("id")) not in messages and (is_opening or message.get("tokens")):
                    keep(message)
        elif "$rewindTo" in record:
            transcript.remarks.append("the chat was rewound, and the steps that were taken back are kept")
        elif "$patch" in record:
            patch = as_dict(record["$patch"])
            for update in (patch, *map(as_dict, as_list(patch.get("updates")))):
                _fill_results(messages.get(as_text(update.get("id")), {}), update)
        else:
            keep(record)
    return messages.values()


def _fill_results(message: _Record, update: _Record) -> None:
    """Patches also mask old results to save context, so one that is there already stays."""
    given = {as_text(call.get("id")): call for call in map(as_dict, as_list(update.get("toolCalls")))}
    for call in map(as_dict, as_list(message.get("toolCalls"))):
        if call.get("result") is None:
            call.update(given.get(as_text(call.get("id")), {}))


def _add(transcript: Transcript, record: _Record, answered: set[str]) -> None:
    kind, time, content = record.get("type"), seconds(record.get("timestamp")), record.get("content")
    if kind == "gemini":
        calls = list(map(as_dict, as_list(record.get("toolCalls"))))
        reply = transcript.read({"role": "model", "content": content, "toolCalls": record.get("toolCalls")})
        reply.time, reply.model = time, as_text(record.get("model")) or None
        reply.usage = read_usage(record.get("tokens"))
        for request in reply.requests:
            request.writes = request.name in stream_json.WRITES
        before = transcript.turns[-1] if transcript.turns else None
        if before and before.role == "assistant" and not (before.parts or before.requests or before.error):
            transcript.unread["what a reply did, since it has neither words nor calls"] = CALLS_AND_RESULTS
        transcript.add(reply)
        answered.clear()
        for call in calls:
            if result := _call_result(call):
                answered.add(result.id)
                transcript.add(Message("tool", results=[result], time=seconds(call.get("timestamp"))))
    elif kind == "user":
        parts = content if isinstance(content, list) else [content]
        # Newer versions repeat the results in the user's role.
        if responses := _responses(parts):
            results = [_result(r, r, None) for r in responses if as_text(r.get("id")) not in answered]
            transcript.add(Message("tool", results=results, time=time))
        elif not (said := transcript.read({"role": "user", "content": parts}, time)).text.startswith(
            _CONTEXT
        ):
            transcript.add(said)
    elif kind == "error":
        if text_of(content).startswith("[API Error"):
            transcript.add(Message("assistant", error=text_of(content), time=time))
    elif kind in ("info", "warning"):
        transcript.interrupted |= text_of(content).startswith("Request cancelled")
    else:
        transcript.add_unknown("messages of the type", kind)
    if kind == "gemini" and not (record.keys() & {"content", "toolCalls"}):
        transcript.unread["a reply whose content is missing"] = CALLS_AND_RESULTS


def _responses(parts: list[Any]) -> list[_Record]:
    return [response for part in parts if (response := as_dict(as_dict(part).get("functionResponse")))]


def _call_result(call: _Record) -> Result | None:
    status, given = call.get("status"), call.get("result")
    ok = False if status in ("error", "cancelled") else True if status == "success" else None
    if responses := _responses(given if isinstance(given, list) else [given]):
        return _result(call, responses[0], ok)
    if given is None and ok is None:
        return None
    shown = text_of(given or call.get("resultDisplay") or (None if ok else status))
    return Result(shown or None, as_text(call.get("id")), ok=ok)


def _result(call: _Record, response: _Record, ok: bool | None) -> Result:
    body, call_id = as_dict(response.get("response")), as_text(call.get("id"))
    given = first(body, "error", "output")
    text = text_of(response.get("response") if given is None else given)
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    if ok is False or body.get("error"):
        return Result(text, call_id, ok=False)
    if call.get("name") != "run_shell_command":
        return Result(text, call_id, ok=ok)
    # Without the process ids, which would make the same output differ each time.
    lines, trailer = text.split("\n"), []
    while lines and lines[-1].startswith(_TRAILER):
        trailer.append(lines.pop())
    output = _output("\n".join(lines))
    if code := next(filter(None, map(_EXIT_CODE.fullmatch, trailer)), None):
        return shell_result(output, int(code[1]), call_id)
    if signal := next((line for line in trailer if line.startswith("Signal") and "(none)" not in line), ""):
        return Result(f"{output}\n{signal}", call_id, ok=False)
    # Newer versions name the exit code only when it is not 0.
    return shell_result(output, 0, call_id) if trailer else Result(output, call_id, ok=ok)


def _output(text: str) -> str:
    if text.startswith("Command: ") and "\nOutput: " in text:
        text = text.partition("\nOutput: ")[2].removesuffix("\nError: (none)")
    text = text.removeprefix("Output: ")
    return "" if text == "(empty)" else text
