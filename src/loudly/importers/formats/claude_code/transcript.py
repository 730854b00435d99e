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

from loudly.importers.chats.transcript import runs_of
from loudly.importers.formats.claude_code import related_files
from loudly.importers.formats.claude_code.session import BOOKKEEPING, Line, Session
from loudly.importers.json_values import as_dict, as_text
from loudly.importers.missing_data import CALLS_AND_RESULTS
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
    yield from runs_of(_sessions(source, path, copied), lambda session: _run(source, session, copied))


def _sessions(source: Source, path: Path | None, copied: dict[str, Path]) -> Iterator[Session]:
    session, current = Session(copied), None
    for record in source.items():
        line = as_dict(record.value)
        if (named := _session_id(line)) and current and named != current and _may_open(line):
            yield session
            session = Session(copied)
        current = named or current
        session.add(line)
    for file in related_files.subagent_files(path) if path else ():
        _add_subagent(session, file)
    yield session


def _session_id(line: Line) -> Any:
    """None for a sub-agent's line, and for bookkeeping that stands outside a transcript's chain of lines."""
    if line.get("isSidechain") or line.get("parent_tool_use_id"):
        return None
    if "sessionId" in line:
        return line["sessionId"] if "parentUuid" in line else None
    return line.get("session_id")


def _may_open(line: Line) -> bool:
    """A resumed or compacted session may change its id, and still goes on from an earlier line."""
    return not any(map(line.get, ("parentUuid", "logicalParentUuid", "isCompactSummary")))


def _run(source: Source, session: Session, copied: dict[str, Path]) -> Run:
    transcript, original = session.finish(), copied.get(session.last_copied)
    if original and not transcript.replies:
        raise NotATrace(source.name, f"a copy of the session in {original.name}")
    if original:
        transcript.remarks.append(f"the steps that it repeats from {original.name} are counted there")
    continues = original.stem if original else None
    run_id = "" if session.id == continues else session.id
    return transcript.run(source, ORIGIN, run_id=run_id, continues=continues)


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
        session.main.unread[f"all of {path.name} ({cause})"] = (*CALLS_AND_RESULTS, "tokens")
