"""Decides whose fault a failed step is, and what the model should do about it."""

from __future__ import annotations

import errno
import mmap
import os

from loudly.sandbox.tracebacks import entries_of, text_of
from loudly.sandbox.wire import ANSWER_TOOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

_KEPT = "Variables set before the error still exist."
_YOURS = f"The fault is in your code, and the same code will fail again: change that line. {_KEPT}"
_RULES = (
    "Code may write only in the working folder and the temporary folder (`tempfile.gettempdir()`), and read "
    "only there, in Python's installation and in folders that the user named. It has no network and cannot "
    "reach outside processes. Use a relative path, or one of your tools."
)
_REFUSED = f"The sandbox refused this, and will refuse it again. {_RULES}"
_NO_MEMORY = (
    "The code reached the sandbox's limit on memory. Work in smaller pieces, use generators, and `del` large "
    "variables."
)
_NO_DISK = "The code reached the limit on disk space. Delete files that you no longer need, or write less."
_NO_THREAD_MEMORY = (
    "The code reached the sandbox's limit on memory, with no room for another thread. `del` large variables."
)
_NO_TEMPORARY_FOLDER = (
    "The sandbox refused this: its temporary folder is read-only. Keep the data in memory, or use a tool."
)
_NO_DATABASE = f"The sandbox refused this, unless the database's folder is simply missing. {_RULES}"
_NO_LOCKS = "The sandbox refused this: it has no `multiprocessing` locks or pools. Use a ThreadPoolExecutor."
_NO_TASKS = "The code reached the sandbox's limit on processes or threads. Start fewer, and wait for them."
_LIMITS = {
    errno.ENOMEM: _NO_MEMORY,
    errno.EFBIG: "The code reached the limit on a file's size. Write less to one file.",
    errno.ENOSPC: _NO_DISK,
    errno.EDQUOT: _NO_DISK,
    errno.EMFILE: "The code reached the limit on open files. Close each file when you are done with it.",
}
# Libraries written in C, C++ or Rust often pass a refusal on as words alone, in an exception of their own.
_ERRNO_BY_WORDS = {
    **{os.strerror(code): code for code in (errno.EACCES, errno.EPERM, errno.EROFS, *_LIMITS)},
    "failed to map segment": errno.ENOMEM,
}
_SQLITE_REFUSALS = ("unable to open database file", "attempt to write a readonly database")
_THREAD_STACK_BYTES = 8 << 20


def blame(
    error: BaseException, deepest: TracebackType | None, tool: str | None, confined: bool
) -> tuple[str, str]:
    """The kind of error, and the advice. `deepest` is its last entry in generated code."""
    if tool:
        return "runtime", (
            f"The call to the tool `{tool}` raised this. Check your arguments against its description; if "
            f"they are right, the tool is at fault, so try another way. {_KEPT}"
        )
    for cause in _causes(error):
        if not _was_raised_on_purpose(cause) and (verdict := _blame_sandbox(cause, confined)):
            return verdict
    return "runtime", _advice(error, deepest)


def _blame_sandbox(error: BaseException, confined: bool) -> tuple[str, str] | None:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException":
        return "limit", _NO_MEMORY
    if _could_not_start_a_task(error):
        return "limit", _NO_TASKS if _has_room_for_a_thread() else _NO_THREAD_MEMORY
    if isinstance(error, FileNotFoundError) and "No usable temporary directory" in text_of(error):
        return "policy", _NO_TEMPORARY_FOLDER
    code = _errno_of(error)
    if code in _LIMITS:
        return "limit", _LIMITS[code]
    if not confined:
        return None
    if code == errno.EACCES and "SemLock" in _names_where_raised(error):
        return "policy", _NO_LOCKS
    if code in (errno.EACCES, errno.EPERM) or type(error).__name__ == "gaierror":
        return "policy", _REFUSED
    if code == errno.EROFS:
        return "policy", f"The sandbox refused this: the file system is read-only. {_RULES}"
    if type(error).__module__ == "sqlite3" and text_of(error) in _SQLITE_REFUSALS:
        return "policy", _NO_DATABASE
    return None


def _errno_of(error: BaseException) -> int:
    if isinstance(error, OSError) and type(error.errno) is int:
        return error.errno
    # Python's own errors quote the code's data, which may hold any words.
    if type(error).__module__ == "builtins" and not isinstance(error, OSError | ImportError | RuntimeError):
        return 0
    text = f": {text_of(error)}"
    return next((code for words, code in _ERRNO_BY_WORDS.items() if f": {words}" in text), 0)


def _has_room_for_a_thread() -> bool:
    try:
        mmap.mmap(-1, _THREAD_STACK_BYTES, mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


def _could_not_start_a_task(error: BaseException) -> bool:
    if isinstance(error, BlockingIOError):
        # A read that would block raises the same error.
        return not {"fork", "fork_exec", "_fork_exec", "posix_spawn"}.isdisjoint(_names_where_raised(error))
    text = text_of(error)
    if type(error).__name__ == "PanicException":  # From a library written in Rust.
        return "thread" in text.lower() and os.strerror(errno.EAGAIN) in text
    return type(error) is RuntimeError and text == "can't start new thread"


def _names_where_raised(error: BaseException) -> list[str]:
    return [name for entry in entries_of(error)[-1:] for name in entry.tb_frame.f_code.co_names]


def _causes(error: BaseException) -> list[BaseException]:
    """The error, and those that a library wrapped in it, as `urlopen` does. One that generated code caught
    is not the cause of what its handler then got wrong."""
    found = [error]
    while (cause := found[-1].__cause__ or found[-1].__context__) is not None and len(found) < 10:
        if cause is not found[-1].__cause__ and any(map(_is_generated, entries_of(cause)[:1])):
            break
        found.append(cause)
    return found


def _is_generated(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_filename.startswith("<step ")


def _was_raised_on_purpose(error: BaseException) -> bool:
    """It began at a `raise` in generated code."""
    if not (entries := entries_of(error)):
        return False
    from opcode import opname

    last = entries[-1]
    return _is_generated(last) and opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _advice(error: BaseException, deepest: TracebackType | None) -> str:
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return f"Your code tried to end the program. To finish the task, call `{ANSWER_TOOL}`. {_KEPT}"
    if isinstance(error, EOFError) and "reading a line" in text_of(error):
        return f"Nobody can type here, so your code cannot use `input()`. Put the values in the code. {_KEPT}"
    if isinstance(error, ModuleNotFoundError):
        return f"That module is not installed, and your code cannot install it. Use another. {_KEPT}"
    if type(error) is NameError and error.name and deepest:
        from difflib import get_close_matches

        frame = deepest.tb_frame
        known = [name for name in (*frame.f_locals, *frame.f_globals, *frame.f_builtins) if type(name) is str]
        for near in get_close_matches(error.name, [name for name in known if name.isidentifier()], 1, 0.75):
            return f"Did you mean `{near}`? {_YOURS}"
    return _YOURS
