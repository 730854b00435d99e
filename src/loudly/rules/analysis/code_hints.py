"""What the loop rules read from generated code. It is only ever parsed, never run."""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from loudly.rules.analysis.syntax import columns_of, last_name, nodes_of
from loudly.trace.events import Code

SLEEPS = "sleeps"
WRITES_FILES = "writes-files"
# Later code may sleep through a name that this code gives to a function.
DEFINES_SLEEP = "defines-sleep"

_FILE_WRITERS = frozenset({"write", "writelines", "write_text", "write_bytes", "to_csv", "unlink"})


class CallSite(NamedTuple):
    line: int | None = None
    columns: tuple[int, int] | None = None


def code_hints(code: str) -> tuple[str, ...]:
    """What is kept of code that is not stored whole: fixed words, none of them from the code.

    >>> code_hints("while not done(): time.sleep(5)"), code_hints("print('sleep(5)')")
    (('sleeps',), ())
    """
    if not ("sleep" in code or "write" in code or "to_csv" in code or "unlink" in code):
        return ()
    calls, sleepers = _calls(code), sleeping_names(code)
    found = {
        SLEEPS: any(_is_sleep(call) or last_name(call.func) in sleepers for call in calls),
        DEFINES_SLEEP: bool(sleepers),
        WRITES_FILES: any(
            isinstance(call.func, ast.Attribute) and call.func.attr in _FILE_WRITERS for call in calls
        ),
    }
    return tuple(hint for hint, holds in found.items() if holds)


def hints_of(code: Code) -> tuple[str, ...]:
    return code.hints or code_hints(code.code)


def sleeping_names(code: str) -> set[str]:
    """The functions that sleep among those that the code defines or renames."""
    names = set()
    for node in nodes_of(code):
        if isinstance(node, ast.alias) and node.name == "sleep" and node.asname:
            names.add(node.asname)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and any(
            isinstance(inner, ast.Call) and _is_sleep(inner) for inner in ast.walk(node)
        ):
            names.add(node.name)
    return names


def called_names(code: str) -> set[str]:
    return {last_name(call.func) for call in _calls(code)}


def place_of_call(code: Code | None, tool: str, arguments: Mapping[str, Any]) -> CallSite:
    """Where the code calls the tool. Of several places, the one whose literal arguments fit best."""
    if code is None:
        return CallSite()
    calls = [call for call in _calls(code.code) if isinstance(call.func, ast.Name) and call.func.id == tool]
    if not calls:
        return CallSite()
    given = list(arguments.values())

    def fit(call: ast.Call) -> tuple[bool, int]:
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        fitting = [value.value in given for value in values if isinstance(value, ast.Constant)]
        return all(fitting), sum(fitting)

    call = max(calls, key=fit)
    return CallSite(call.lineno, columns_of(call, code.code.encode().splitlines()[call.lineno - 1]))


@lru_cache(maxsize=4)
def _calls(code: str) -> tuple[ast.Call, ...]:
    calls = (node for node in nodes_of(code) if isinstance(node, ast.Call))
    return tuple(sorted(calls, key=lambda call: (call.lineno, call.col_offset)))


def _is_sleep(call: ast.Call) -> bool:
    for_no_time = any(isinstance(value, ast.Constant) and value.value == 0 for value in call.args[:1])
    return last_name(call.func) == "sleep" and not for_no_time
