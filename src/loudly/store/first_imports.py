"""Knows a run again that the first release imported under another id.

An id may hash a run's events, so it changes where an importer has learned to read its file better.
"""

from loudly.store.base import Filter, Store
from loudly.store.keys import digest
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

# The format that then got the files of formats which have their own importer now.
_TOOK_ANY_CHAT = "openai"


def is_first_import(run: Run) -> bool:
    return run.start.version == 1 and run.start.origin != "loudly"


def likeness(run: Run) -> str:
    """A key that two readings of one run share. A task's first line may be a heading that one took off."""
    last_line = run.start.task.strip().rpartition("\n")[2]
    return digest(ascii((last_line, _said(run))))


def has_first_imports(store: Store) -> bool:
    return store.count(Filter(first_import=""), at_most=1) > 0


def first_import_of(run: Run, store: Store) -> Run | None:
    """None too for a run that the store has under its own id, or that is itself such an import."""
    if is_first_import(run):
        return None
    ids = [report.id for report in store.reports(Filter(first_import=likeness(run)))]
    for run_id in () if run.id in ids else ids:
        try:
            if _is_same(old := store.read(run_id), run):
                return old
        except Unreadable:
            continue
    return None


def _is_same(old: Run, new: Run) -> bool:
    """Of two with one likeness. The new reading may show more, but nothing that both show differs."""
    then, now = old.start, new.start
    facts: list[tuple[object, object]] = [(then.time, now.time), (then.model, now.model)]
    if then.origin == now.origin:
        # Each importer puts prompts and results together in its own way.
        facts += [(then.prompt_hash, now.prompt_hash), (_results(old), _results(new))]
    return (
        then.origin in (now.origin, _TOOK_ANY_CHAT)
        and bool(now.task.strip() and (_said(new) or old.calls))
        and then.task.strip().endswith(now.task.strip())
        and _calls(old) in ([], _calls(new))
        and all(before == after for before, after in facts if before and after)
    )


def _said(run: Run) -> str:
    """The pieces of a streamed reply may have been read as replies, and a closing answer not at all."""
    return "".join(model.reply.strip() for model in run.models if model.purpose != "closing")


def _calls(run: Run) -> list[tuple[str, str]]:
    return [(call.start.tool, call.start.arguments_hash) for call in run.calls]


def _results(run: Run) -> list[str]:
    return [call.result.result_hash for call in run.calls if call.result]
