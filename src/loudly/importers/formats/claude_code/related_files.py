"""How the files of a project's folder belong together: sub-agents' files, and sessions that copy others."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from loudly.importers.json_values import as_dict, as_text
from loudly.importers.source import Source
from loudly.trace.errors import Unreadable

# Within a JSON string the quotes would be escaped, so text that quotes a transcript does not match.
_REPLY_ID = re.compile(rb'"id": ?"(msg_[\w-]+)"')
_TIME = re.compile(rb'"timestamp": ?"([^"]+)"')


def parent_of(path: Path) -> Path | None:
    """The transcript that a sub-agent's file is read with, if that is there."""
    if not path.match("agent-*.jsonl"):
        return None
    holder = next((folder.parent for folder in path.parents[:3] if folder.name == "subagents"), None)
    parent = Path(f"{holder}.jsonl") if holder else path.parent / f"{_session_of(path)}.jsonl"
    return parent if parent != path and parent.is_file() and path in subagent_files(parent) else None


def subagent_files(path: Path) -> list[Path]:
    folder = path.with_suffix("") / "subagents"
    found = [file for depth in range(3) for file in folder.glob("*/" * depth + "agent-*.jsonl")]
    # Version 2.0 kept them beside the transcripts.
    found += _agents_beside(path.parent, path.parent.stat().st_mtime_ns).get(path.stem, [])
    inside = path.parent.resolve()
    return sorted(f for f in found if f != path and f.is_file() and f.resolve().is_relative_to(inside))


def call_of(agent_file: Path) -> str:
    """The id of the call that started a sub-agent, where the file beside its own says so."""
    return as_text(_first_with("toolUseId", agent_file.with_suffix(".meta.json")))


def copied_replies(path: Path) -> dict[str, Path]:
    """The ids of replies that count with another transcript of the folder, and that transcript."""
    relatives = _relatives(path.parent, path.parent.stat().st_mtime_ns).get(path, set())
    if not relatives:
        return {}
    ranked = sorted({path, *relatives}, key=_seniority)
    return {reply: older for older in ranked[: ranked.index(path)] for reply in _reply_ids(older)}


@lru_cache(maxsize=4)
def _agents_beside(folder: Path, modified: int) -> dict[str, list[Path]]:
    """By session. `modified` keeps the cache fresh."""
    found = defaultdict(list)
    for path in folder.glob("agent-*.jsonl"):
        found[_session_of(path)].append(path)
    return found


@lru_cache(maxsize=4)
def _relatives(folder: Path, modified: int) -> dict[Path, set[Path]]:
    """A copy opens with a reply that its original holds too, so one id for each file is all that is kept."""
    paths = [path for path in folder.glob("[!.]*.jsonl") if not path.match("agent-*") and _session_of(path)]
    if len(paths) < 2:
        return {}
    opening = defaultdict(list)
    for path in paths:
        opening[next(_reply_ids(path), "")].append(path)
    related = defaultdict(set)
    for path in paths:
        for other in {other for reply in _reply_ids(path) for other in opening.get(reply, ())} - {path}:
            related[path].add(other)
            related[other].add(path)
    return related


def _seniority(path: Path) -> tuple[bool, bytes, str]:
    """An original before its copies, which are marked, bear its session's id, or else end later."""
    is_marked = bool(_first_with("forkedFrom", path)) or _session_of(path) != path.stem
    return is_marked, max(_matches(_TIME, path), default=b""), path.name


def _reply_ids(path: Path) -> Iterator[str]:
    return map(bytes.decode, _matches(_REPLY_ID, path))


def _matches(pattern: re.Pattern[bytes], path: Path) -> Iterator[bytes]:
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            yield from pattern.findall(line)


def _session_of(path: Path) -> str:
    return as_text(_first_with("sessionId", path))


def _first_with(key: str, path: Path) -> Any:
    """The key's value in the first message of a file, or in a line before that."""
    if path.is_file():
        with suppress(OSError, Unreadable), path.open("rb") as file:
            for record in Source(path.name, file).items():
                line = as_dict(record.value)
                if key in line or "message" in line or "type" not in line:
                    return line.get(key)
    return None
