"""Whether a run from outside goes into a store, and under which id. The same for every store."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from loudly import settings
from loudly.importers.privacy_filter import PrivacyFilter
from loudly.store.keys import digest
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

# No capitals, since many file systems take `Ab` and `aB` for one name. Windows reserves its devices' names.
_SAFE = re.compile(r"(?!(?:last|con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,127}")


def safe_id(run_id: str) -> str:
    """The id itself if it is a good file name everywhere. Else what is readable of it, and its hash."""
    if _SAFE.fullmatch(run_id):
        return run_id
    readable = "-".join(re.findall("[a-z0-9]+", run_id.lower()))[:64]
    return f"{readable or 'run'}-{digest(run_id)}"


def admit(run: Run, stored: Callable[[str], Run | None]) -> tuple[Run, bool]:
    """The run as the store should have it, and whether to write it. `stored` looks a run up by its id."""
    run_id = safe_id(run.id)
    old = stored(run_id)
    if old is not None and _is_another(old, run):
        run_id = safe_id(f"{run_id}-{digest(run.start.task)}")
        old = stored(run_id)
    if old is not None and not _goes_further(old, run):
        return with_start(old, run_id=run_id), False
    notes = list(run.notes)
    if run_id != run.id:
        notes.append(f"its id in the source was {run.id!r}")
    if run.alive:
        notes.append("it was still running when it was imported: import it again for the rest")
    links = {name: safe_id(link) for name in ("continues", "resumes") if (link := getattr(run.start, name))}
    named = with_start(run, run_id=run_id, job=(old or run).start.job, **links)
    return _from_outside(replace(named, notes=notes)), True


def as_named(run: Run) -> Run:
    """The run as the store should have it, for a caller that has chosen its id."""
    if safe_id(run.id) != run.id:
        raise Unreadable(repr(run.id), "this cannot be the id of a stored run")
    return with_start(_from_outside(run), run_id=run.id)


def _from_outside(run: Run) -> Run:
    # Whatever the file says of its origin, its code is a stranger's, and must never run unconfined.
    run = with_start(run, imported=True)
    # It may have been recorded under other privacy settings.
    privacy = PrivacyFilter(settings.load().privacy)
    return replace(run, events=privacy.run(run.events), notes=list(map(privacy.scrub, run.notes)))


def with_start(run: Run, **changes: Any) -> Run:
    return replace(run, events=[msgspec.structs.replace(run.start, **changes), *run.events[1:]])


def _is_another(old: Run, new: Run) -> bool:
    """Sources that number their runs use the same ids. A cut or redacted task proves no difference."""
    starts = (old.start, new.start)
    # A stored task has its lone surrogates spelled out.
    tasks = {start.task.encode(errors="backslashreplace") for start in starts}
    return len(tasks) > 1 and all(start.task and not start.marks for start in starts)


def _goes_further(old: Run, new: Run) -> bool:
    # Only a recorder's own end is certain: an importer may take a cut-off file for a crash.
    is_whole = old.end is not None and old.start.origin == "loudly"
    return not old.alive and not is_whole and len(new.events) > len(old.events)
