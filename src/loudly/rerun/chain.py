"""Finds the chain of runs to resume, and refuses those that cannot be resumed safely."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from loudly import settings
from loudly.checking.sources import Sources
from loudly.recorder.frameworks import why_unavailable
from loudly.render.text import short_id
from loudly.rules.stored_run import check_run
from loudly.store.admission import safe_id
from loudly.trace import events as ev
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run


class CannotResume(settings.SettingsError):
    def __init__(self, run: Run, why: str) -> None:
        super().__init__(f"cannot resume run {short_id(run.id)}: {why}")


class _Link(msgspec.Struct):
    resumes: str | None = None


def chain_of(name: str | os.PathLike[str]) -> list[Run]:
    """The named run last, after those that it resumes or continues."""
    run = Sources([os.fspath(name)], local=True).one()
    if why := why_unavailable("resume", run.start.agent_type):
        raise CannotResume(run, why)
    outcome = check_run(run).outcome
    if outcome == "running" or run.alive:
        raise CannotResume(run, "it is still running")
    if outcome in ("success", "gave-up") or (outcome == "unknown" and run.answer):
        raise CannotResume(
            run, f"it finished ({outcome}), and only a stopped, interrupted or crashed run can go on"
        )
    if later := _resumed_by(run):
        raise CannotResume(
            run, f"run {later} has resumed it, and its calls would be repeated: resume that one"
        )
    runs = {run.id: run}
    earliest = run
    while earlier := earliest.start.resumes or earliest.start.continues:
        # A link is an id. As a path, or as `last`, it would name some other run.
        earlier = safe_id(earlier)
        if earlier in runs:
            raise CannotResume(run, "the runs that it goes on from form a circle")
        beside = Path(earliest.source).with_name(f"{earlier}.jsonl")
        try:
            earliest = runs[earlier] = Sources(
                [str(beside) if beside.is_file() else earlier], local=True
            ).one()
        except Unreadable as error:
            raise CannotResume(run, f"it goes on from run {short_id(earlier)}: {error.reason}") from None
    for each in runs.values():
        if "content" in each.start.lacks or "omitted" in each.start.marks:
            raise CannotResume(run, "only hashes were recorded (`hashes_only`), so there is no history")
        if any(isinstance(event, ev.Note) and event.name == "events-lost" for event in each.events):
            raise CannotResume(run, "some of its events were lost, so a finished call might be repeated")
    return list(reversed(runs.values()))


def is_foreign(run: Run) -> bool:
    """Whether it was recorded anywhere but in this store."""
    stored = Path(run.source).resolve().parent == (settings.store_folder() / "runs").resolve()
    return run.start.origin != "loudly" or run.start.imported or not stored


def _resumed_by(run: Run) -> str | None:
    # Every file, however old it looks: the clock may have been set back.
    for path in (settings.store_folder() / "runs").glob("*.jsonl"):
        with suppress(OSError, ValueError, msgspec.DecodeError), path.open("rb") as file:
            link = msgspec.json.decode(file.readline(), type=_Link).resumes
            # An import may have renamed either run.
            if link and safe_id(link) == safe_id(run.id):
                return short_id(path.stem)
    return None
