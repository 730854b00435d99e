"""Words a failed step for the model: what happened, where, whose fault it is, and how to go on.

The first line has the form that smolagents gives it, which models and readers of traces already know.
"""

from __future__ import annotations

from loudly.sandbox.refusals import blame_on
from loudly.sandbox.tracebacks import MAX_TEXT, cut, entries_of, text_of
from loudly.sandbox.worker.blame import blame
from loudly.sandbox.worker.rewrite import lines_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any

    Sources = dict[str, tuple[int, str]]

_MAX_LINE = 200
_MAX_CALLERS = 4

_INVALID = "Your code is not valid Python, so none of it ran. Correct it and send the whole step again."
_TOO_DEEP = (
    "An expression in your code is too long or too deeply nested, so none of it ran. Split it into several "
    "statements, or put its terms in a list, and send the whole step again."
)


def explain_syntax(error: Exception, code: str) -> dict[str, Any]:
    lines = lines_of(code)
    line = getattr(error, "lineno", None)
    if line is None and "\0" in code:
        line = len(lines_of(code.partition("\0")[0]))
    text = getattr(error, "msg", None) or str(error) or "the code is too deeply nested"
    parts = [f"Code parsing failed on line {line} due to: {type(error).__name__}: {cut(text, MAX_TEXT)}"]
    if line and line <= len(lines):
        column = max((getattr(error, "offset", None) or 1) - 1, 0)
        start = max(column - _MAX_LINE // 2, 0)
        parts += [lines[line - 1][start : start + _MAX_LINE], " " * (column - start) + "^"]
    parts.append(_TOO_DEEP if isinstance(error, RecursionError) else _INVALID)
    return {"kind": "syntax", "error_type": type(error).__name__, "line": line, "message": "\n".join(parts)}


def explain(
    error: BaseException, filename: str, sources: Sources, tool: str | None, confined: bool
) -> dict[str, Any]:
    """`filename` is the current step's, and `tool` the one that raised the error, if any."""
    entries = [entry for entry in entries_of(error) if entry.tb_frame.f_code.co_filename in sources]
    kind, advice = blame_on(error) or blame(error, entries[-1] if entries else None, tool, confined)
    name = type(error).__name__
    text = text_of(error)
    quoted = _source_line(entries[-1], sources) if entries else ""
    parts = [
        f"Code execution failed at line '{quoted}' due to: {name}{': ' if text else ''}{text}",
        *_places(entries, filename, sources),
        advice,
    ]
    line = entries[-1].tb_lineno if entries else None
    failure = {"kind": kind, "error_type": name, "line": line, "message": "\n".join(parts)}
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str) and not tool:
        failure["missing_file"] = error.filename
    return failure


def _source_line(entry: TracebackType, sources: Sources) -> str:
    lines = lines_of(sources[entry.tb_frame.f_code.co_filename][1])
    return (
        cut(lines[entry.tb_lineno - 1].strip(), _MAX_LINE) if 0 < (entry.tb_lineno or 0) <= len(lines) else ""
    )


def _places(entries: list[TracebackType], filename: str, sources: Sources) -> list[str]:
    """Where it happened, then the calls that led there. The current step has no number, so that the same
    failure always has the same words."""
    distinct = {(entry.tb_frame.f_code.co_filename, entry.tb_lineno): entry for entry in entries[:-1]}
    if entries:
        distinct.pop((entries[-1].tb_frame.f_code.co_filename, entries[-1].tb_lineno), None)
    callers = list(distinct.values())
    if len(callers) > _MAX_CALLERS:
        del callers[1 : 1 - _MAX_CALLERS]

    def place(entry: TracebackType) -> str:
        code = entry.tb_frame.f_code
        step = "" if code.co_filename == filename else f" of step {sources[code.co_filename][0]}"
        inside = "" if code.co_name.startswith("<") else f", in `{code.co_name}`"
        return f"line {entry.tb_lineno}{step}{inside}"

    return [f"That is {place(entry)}." for entry in entries[-1:]] + [
        f"Called from {place(entry)}: {_source_line(entry, sources)}" for entry in reversed(callers)
    ]
