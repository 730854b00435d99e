"""Claude Code's transcripts, and its `stream-json` or `json` output.

Cannot show: the task, in printed output; steps, in `json`.

One session is one run, with its sub-agents. The transcript and the printed output have the same lines, and
read alike. The last reply is the answer, unless an interruption, an API error or a further prompt follows
it. Steps that were rewound are kept, since they ran. What a resumed or forked session repeats counts once,
with the original, when their folder is read. A file that is named by itself is read whole.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loudly.importers.chats.transcript import ACTIONS
from loudly.importers.formats.claude_code import related_files
from loudly.importers.formats.claude_code.session import BOOKKEEPING, Session
from loudly.importers.json_values import as_dict, as_text
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run

ORIGIN = "claude-code"


def recognises(source: Source) -> bool:
    return any(map(_is_line, source.head))


def read(source: Source) -> Iterator[Run]:
    path = source.path.absolute() if source.path else None
    if path and source.in_folder and (parent := related_files.parent_of(path)):
        raise NotATrace(source.name, f"part of the run in {parent.name}, and read with it")
    copied = related_files.copied_replies(path) if path and source.in_folder else {}
    session, printed = Session(copied), ""
    for record in source.items():
        line = as_dict(record.value)
        # The output of several commands, one after the other in one file.
        if "session_id" in line and "sessionId" not in line and not line.get("parent_tool_use_id"):
            if printed and printed != line["session_id"] and session.main.turns:
                yield session.finish().run(source, ORIGIN)
                session = Session()
            printed = line["session_id"]
        session.add(line)
    for file in related_files.subagent_files(path) if path else ():
        _add_subagent(session, file)
    transcript, original = session.finish(), copied.get(session.last_copied)
    if original and not transcript.replies:
        raise NotATrace(source.name, f"a copy of the session in {original.name}")
    if original:
        transcript.remarks.append(f"the steps that it repeats from {original.name} are counted there")
    continues = original.stem if original else None
    run_id = "" if session.id == continues else session.id
    yield transcript.run(source, ORIGIN, run_id=run_id, continues=continues)


def _is_line(value: Any) -> bool:
    line = as_dict(value)
    kind = as_text(line.get("type"))
    if kind in ("user", "assistant"):
        marks = ("parentUuid", "sessionId", "parent_tool_use_id", "session_id")
        return "role" in as_dict(line.get("message")) and any(mark in line for mark in marks)
    if kind in ("system", "result") and "subtype" in line:
        return "session_id" in line or "sessionId" in line
    is_known = kind in BOOKKEEPING or kind == "progress"
    return is_known and any(key in line for key in ("sessionId", "leafUuid", "snapshot"))


def _add_subagent(session: Session, path: Path) -> None:
    agent = path.stem.removeprefix("agent-")
    session.link(agent, related_files.call_of(path))
    try:
        with path.open("rb") as file:
            source = Source(path.name, file)
            for record in source.items():
                session.add(as_dict(record.value), agent)
        session.main.remarks += [f"{path.name}: {note}" for note in source.notes]
    except (OSError, Unreadable) as error:
        cause = error.reason if isinstance(error, Unreadable) else error.strerror
        session.main.unread[f"all of {path.name} ({cause})"] = (*ACTIONS, "tokens")
