"""Brings a folder in line with a site's files, and leaves alone whatever loudly did not write there."""

import json
import os
import secrets
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec

from loudly.decoding import decode_text
from loudly.trace.errors import Unreadable
from loudly.web.site.files import FILE_NAME

# For each file that loudly wrote, the hashes that it may have.
MANIFEST = ".loudly-site.json"

Action = Literal["add", "update", "remove", "unchanged", "leave"]


@dataclass(frozen=True)
class Plan:
    folder: Path
    files: dict[str, bytes]
    written: dict[str, list[str]]
    # `leave` is for the page of a deleted write-up that someone has edited since.
    actions: dict[str, Action]


def plan(folder: Path, files: dict[str, bytes]) -> Plan:
    """Writes nothing. Raises `Unreadable` when something is in the way."""
    pages = folder / "writeups"
    for path in (*reversed(pages.parents), pages):
        if os.path.lexists(path) and not path.is_dir():
            raise Unreadable(str(path), "it is not a folder")
    if pages.is_symlink():
        raise Unreadable(str(pages), "it is a link, and loudly writes only inside the site's folder")
    written = _read_manifest(folder / MANIFEST)
    actions: dict[str, Action] = {}
    for name, data in files.items():
        path = folder / name
        if not os.path.lexists(path):
            actions[name] = "add"
        elif (found := _hash_of_file(path)) == _hash(data):
            actions[name] = "unchanged"
        elif found in written.get(name, ()):
            actions[name] = "update"
        else:
            cause = "it was changed since loudly wrote it" if name in written else "loudly did not write it"
            raise Unreadable(str(path), f"{cause}: move it away, or publish to another folder")
    for name in sorted(written.keys() - files.keys()):
        if os.path.lexists(folder / name):
            actions[name] = "remove" if _hash_of_file(folder / name) in written[name] else "leave"
    return Plan(folder, files, written, actions)


def carry_out(plan: Plan) -> None:
    hashes = {name: [_hash(data)] for name, data in plan.files.items()}
    plan.folder.mkdir(parents=True, exist_ok=True)
    if hashes != plan.written:
        # Old and new are both ours meanwhile, so that publishing again mends an interrupted attempt.
        both = {name: plan.written.get(name, []) + hashes.get(name, []) for name in plan.actions}
        _write_manifest(plan.folder, both)
    for name, action in plan.actions.items():
        if action in ("add", "update"):
            _replace(plan.folder / name, plan.files[name])
        elif action == "remove":
            (plan.folder / name).unlink(missing_ok=True)
    if hashes != plan.written:
        _write_manifest(plan.folder, hashes)


def _read_manifest(path: Path) -> dict[str, list[str]]:
    if not os.path.lexists(path):
        return {}
    try:
        if path.is_file() and not path.is_symlink():
            written = msgspec.json.decode(decode_text(path.read_bytes()), type=dict[str, list[str]])
            if all(map(FILE_NAME.fullmatch, written)):
                return written
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    raise Unreadable(str(path), "it is not loudly's list of pages: restore it, or publish to another folder")


def _write_manifest(folder: Path, hashes: dict[str, list[str]]) -> None:
    _replace(folder / MANIFEST, f"{json.dumps(hashes, indent=2, sort_keys=True)}\n".encode())


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".loudly-{secrets.token_hex(8)}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _hash_of_file(path: Path) -> str | None:
    return _hash(path.read_bytes()) if path.is_file() and not path.is_symlink() else None


def _hash(data: bytes) -> str:
    # git on Windows rewrites line ends, which is no edit.
    return sha256(data.replace(b"\r\n", b"\n")).hexdigest()
