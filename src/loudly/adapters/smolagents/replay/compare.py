"""Whether two outputs or two errors are the same, apart from an executor's choice of words.

Object addresses, the place where long output was cut and the sandbox's advice are no difference. Between two
executors, nor is white space. Errors that they word differently, such as `KeyError`, are compared by type.
"""

import ast
import re

from msgspec.structs import replace

from loudly.rerun.playback import without_addresses
from loudly.rules.hints import cause_of
from loudly.trace.events import StepError
from loudly.wording.errors import diagnose
from loudly.wording.observations import read_observation

_TOOL_NOTE = re.compile(r"^Note: `\w+` is a tool, .*", re.MULTILINE)
_FUNCTION = re.compile(r"<function [\w.<>]+>")
_TRUNCATED = re.compile(r"\.\.\._This content has been truncated to stay below \d+ characters_\.\.\.")
# The stock executor raises this in place of several of Python's own errors.
_CATCH_ALL = "InterpreterError"
_REWORDED = frozenset(
    f"{name}Error"
    for name in (
        "Name",
        "UnboundLocal",
        "Key",
        "Index",
        "Type",
        "Attribute",
        "Import",
        "ModuleNotFound",
        "Assertion",
    )
)
_NAMED_CAUSE = re.compile(r"Could not index .*: (\w+Error): ")
# Early versions of smolagents open an error with what the step had printed.
_EARLY_ERROR = re.compile(r"Code execution failed:(.*?)(Code execution failed at line.*)", re.DOTALL)
# The stock executor's own words, of any version, and what Python raises there.
_STOCK_WORDS = (
    (r"Index -?\d+ out of bounds for ", ("IndexError",)),
    (r"Could not index |Cannot delete index/key", ("KeyError", "IndexError", "TypeError")),
    (r"The variable `\w+` is not defined", ("NameError", "UnboundLocalError")),
    (r"Object .* has no attribute ", ("AttributeError",)),
    (r"Cannot unpack tuple of wrong size", ("ValueError",)),
)


def plain_output(output: str) -> str:
    observation = read_observation(output)
    shown = _TOOL_NOTE.sub("", observation.printed + observation.shown_value)
    return _FUNCTION.sub("<function>", without_addresses(shown)).strip()


def without_last_value(output: str) -> str:
    return read_observation(output).printed


def ends_in_value(code: str) -> bool:
    """Executors do not agree on the value of any other last statement, such as a `def` or a loop."""
    try:
        return isinstance(ast.parse(code).body[-1], ast.Expr | ast.Assign)
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return False


def same_output(recorded: str, replayed: str, *, same_executor: bool) -> bool:
    old, new = plain_output(recorded), plain_output(replayed)
    if not same_executor:
        # The stock `print` spaces its text in its own way.
        old, new = "".join(old.split()), "".join(new.split())
        marker = re.compile(_TRUNCATED.pattern.replace(" ", ""))
    else:
        marker = _TRUNCATED
    if old == new:
        return True
    olds, news = marker.split(old), marker.split(new)
    if len(olds) == len(news) == 1:
        return False
    # The limit on printing is not recorded, so only what both sides kept can be compared.
    head, tail = (min(len(olds[end].strip()), len(news[end].strip())) for end in (0, -1))
    return old[:head] == new[:head] and old[len(old) - tail :] == new[len(new) - tail :]


def same_error(recorded: StepError | None, replayed: StepError | None, *, same_executor: bool) -> bool:
    if recorded is None or replayed is None:
        return recorded is replayed
    recorded = _without_prints(recorded)
    if replayed.type == "NameError" and "Forbidden function evaluation" in recorded.message:
        return True
    if recorded.kind not in ("runtime", "tool"):
        return recorded.kind == replayed.kind
    old, new = (without_addresses(cause_of(error)) for error in (recorded, replayed))
    if not same_executor and recorded.kind == "runtime":
        if recorded.type in (_CATCH_ALL, None) and (meant := _types_meant(old)):
            return replayed.type in meant
        if recorded.type == _CATCH_ALL:
            return replayed.type in _REWORDED
        if recorded.type is None:
            # Early versions of smolagents give the message without its type.
            return old in (new, new.removeprefix(f"{replayed.type}: "))
        if recorded.type in _REWORDED:
            return recorded.type == replayed.type
    return old == new


def prints_in(error: StepError | None) -> str:
    early = _EARLY_ERROR.match(error.message) if error else None
    return early[1].strip() if early else ""


def _without_prints(error: StepError) -> StepError:
    if not (early := _EARLY_ERROR.match(error.message)):
        return error
    return replace(error, message=early[2], **diagnose(early[2]))


def _types_meant(cause: str) -> tuple[str, ...]:
    if named := _NAMED_CAUSE.search(cause):
        return (named[1],)
    cause = cause.removeprefix(f"{_CATCH_ALL}: ")
    return next((types for words, types in _STOCK_WORDS if re.match(words, cause)), ())


def plain_error(error: StepError | None) -> str | None:
    if error is None:
        return None
    error = _without_prints(error)
    return (error.kind != "parsing" and cause_of(error)) or error.message
