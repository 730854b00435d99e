"""Keeps `loudly import` from adding a run again that the first release imported: a legacy import.

An id may be a hash of the run's events, so it changes when an importer learns to read a file better. A legacy
import is therefore found by its content: the index gives the runs with the same `content_key`, and
`_is_same_run` compares them.
"""

from loudly.store.base import Filter, Store
from loudly.store.keys import digest
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

# In the first release, this importer also read chats that have an importer of their own now.
_CATCH_ALL_FORMAT = "openai"


def is_legacy_import(run: Run) -> bool:
    return run.start.version == 1 and run.start.origin != "loudly"


def content_key(run: Run) -> str:
    """Equal for two readings of one run. Only the task's last line counts, since one may drop a heading."""
    last_line = run.start.task.strip().rpartition("\n")[2]
    return digest(ascii((last_line, _replies(run))))


def has_legacy_imports(store: Store) -> bool:
    return store.count(Filter(legacy_import=""), at_most=1) > 0


def legacy_import_of(run: Run, store: Store) -> Run | None:
    """The stored copy of `run` under its old id. None if it has none, or its id has not changed."""
    if is_legacy_import(run):
        return None
    ids = [report.id for report in store.reports(Filter(legacy_import=content_key(run)))]
    for run_id in () if run.id in ids else ids:
        try:
            if _is_same_run(old := store.read(run_id), run):
                return old
        except Unreadable:
            continue
    return None


def _is_same_run(old: Run, new: Run) -> bool:
    """Of two with one content key. The new reading may show more, but nothing that both show differs."""
    then, now = old.start, new.start
    facts: list[tuple[object, object]] = [(then.time, now.time), (then.model, now.model)]
    if then.origin == now.origin:
        # Each importer puts prompts and results together in its own way.
        facts += [(then.prompt_hash, now.prompt_hash), (_results(old), _results(new))]
    return (
        then.origin in (now.origin, _CATCH_ALL_FORMAT)
        and bool(now.task.strip() and (_replies(new) or old.calls))
        and then.task.strip().endswith(now.task.strip())
        and _calls(old) in ([], _calls(new))
        and all(before == after for before, after in facts if before and after)
    )


def _replies(run: Run) -> str:
    """Joined, since a streamed reply may have been read as several. A closing one may have been missed."""
    return "".join(model.reply.strip() for model in run.models if model.purpose != "closing")


def _calls(run: Run) -> list[tuple[str, str]]:
    return [(call.start.tool, call.start.arguments_hash) for call in run.calls]


def _results(run: Run) -> list[str]:
    return [call.result.result_hash for call in run.calls if call.result]
