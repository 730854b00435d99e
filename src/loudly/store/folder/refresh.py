"""Brings a folder's index up to date with its run files.

A file that comes, goes or is replaced changes the time of its folder. One that grows does not, so the few
that still may are watched one by one. While neither has changed, no other file is looked at. Nor is one when
the journal accounts for the change.
"""

import os
import sqlite3
import time
from pathlib import Path

from loudly.store import run_files
from loudly.store.folder.scanning import Scanned, is_recent, scan, stamp
from loudly.store.folder.tables import SqliteTables
from loudly.store.tables import SHARED_TABLES
from loudly.trace.runfile import is_alive, journal

# A second change within one tick of the file system's clock leaves the same time behind.
_FINE_TICK, _COARSE_TICK = 0.05, 2.5
# A file copied in within the same tick as a run began leaves no gap in the journal. A listing finds it.
TRUST_SECONDS = 600
_TABLES = (*SHARED_TABLES, "terms", "files")


def is_current(db: sqlite3.Connection, runs: Path, rules: str) -> bool:
    seen = dict(db.execute("SELECT key, value FROM seen"))
    return seen.get("rules") == rules and _is_unchanged(seen, runs) and not _changed_watched(db, runs)


def refresh(db: sqlite3.Connection, tables: SqliteTables, runs: Path, rules: str) -> None:
    """The caller holds the index's lock. Each batch is committed, so an interrupted rebuild goes on later."""
    seen = dict(db.execute("SELECT key, value FROM seen"))
    with db:
        db.execute("BEGIN IMMEDIATE")
        if is_anew := seen.pop("rules", None) != rules:
            seen = {}
            for table in _TABLES:
                db.execute(f"DELETE FROM {table}")
        changed = _changed_watched(db, runs)
        if not _is_unchanged(seen, runs):
            more, seen = _from_journal(seen, runs) or _from_listing(db, runs)
            changed |= more
        gone = {run_id for run_id in changed if not os.path.lexists(runs / f"{run_id}{run_files.SUFFIX}")}
        _forget(db, tables, sorted(gone))
        if gone or is_anew:
            # FTS5 only marks a row's words as deleted, and keeps them until it merges their segment.
            db.execute("INSERT INTO terms (terms) VALUES ('optimize')")
        # Until the folder is noted as seen, other readers wait for the lock.
        db.execute("DELETE FROM seen")
        db.execute("INSERT INTO seen VALUES ('rules', ?)", (rules,))
    for batch in scan(runs, sorted(changed - gone)):
        with db:
            db.execute("BEGIN IMMEDIATE")
            _keep(db, tables, batch)
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.executemany("INSERT INTO seen VALUES (?, ?)", seen.items())


def _is_unchanged(seen: dict[str, str], runs: Path) -> bool:
    return (
        "folder" in seen
        and seen["folder"] == (journal.folder_stamp(runs) or _settled_stamp(runs))
        and seen.get("journal") == str(journal.size(runs))
        and not _is_due_a_listing(seen)
    )


def _is_due_a_listing(seen: dict[str, str]) -> bool:
    return "trusted" in seen and not 0 <= time.time() - float(seen["trusted"]) < TRUST_SECONDS


def _from_journal(seen: dict[str, str], runs: Path) -> tuple[set[str], dict[str, str]] | None:
    """The ids that changed, and what has then been seen. None if the journal does not tell it all."""
    now = journal.folder_stamp(runs)
    if now is None or "journal" not in seen or _is_due_a_listing(seen):
        return None
    if (found := journal.changes(runs, int(seen["journal"]), seen["folder"], now)) is None:
        return None
    ids, offset = found
    return ids, {"folder": now, "journal": str(offset), "trusted": seen.get("trusted", str(time.time()))}


def _from_listing(db: sqlite3.Connection, runs: Path) -> tuple[set[str], dict[str, str]]:
    # An index in memory holds no lock, and leaves the disk alone.
    if db.execute("PRAGMA database_list").fetchone()[2]:
        journal.restart(runs)
    offset, folder = journal.size(runs), _settled_stamp(runs)
    known = dict(db.execute("SELECT id, stamp FROM files"))
    changed = {run_id for run_id, entry in run_files.listing(runs) if known.pop(run_id, None) != stamp(entry)}
    return changed | set(known), {"folder": folder, "journal": str(offset)} if folder else {}


def _keep(db: sqlite3.Connection, tables: SqliteTables, batch: list[Scanned]) -> None:
    _forget(db, tables, [each.id for each in batch])
    # The search index is quickest to write in the order of its keys.
    for each in sorted(batch, key=lambda each: each.time):
        values = (each.id, each.stamp, each.time, each.modified, each.watch, each.fault)
        db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", values)
        if each.rows is not None:
            tables.insert(each.rows, each.modified)


def _forget(db: sqlite3.Connection, tables: SqliteTables, ids: list[str]) -> None:
    tables.remove(ids)
    db.executemany("DELETE FROM files WHERE id = ?", [(run_id,) for run_id in ids])


def _changed_watched(db: sqlite3.Connection, runs: Path) -> set[str]:
    changed = set()
    watched = db.execute("SELECT id, stamp, modified, watch FROM files WHERE watch <> ''").fetchall()
    for run_id, known, modified, watch in watched:
        path = runs / f"{run_id}{run_files.SUFFIX}"
        if (
            stamp(path) != known
            or (watch == "alive" and not is_alive(path))
            or (watch == "open" and not is_recent(modified))
        ):
            changed.add(run_id)
    return changed


def _settled_stamp(runs: Path) -> str | None:
    """None when it cannot be relied on yet."""
    try:
        status = runs.stat()
    except OSError:
        return None
    tick = _FINE_TICK if status.st_mtime_ns % 10**9 else _COARSE_TICK
    if abs(time.time() - status.st_mtime) < tick:
        return None
    return journal.stamp_of(status)
