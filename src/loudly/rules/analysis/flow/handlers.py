"""Whether an `except` lets anybody know."""

import ast

from loudly.rules.analysis.syntax import last_name
from loudly.trace.roles import role_of

_REPORTING_CALLS = {
    *("print", "pprint", "print_exc", "print_exception", "format_exc", "exit"),
    *("debug", "info", "warn", "warning", "error", "exception", "critical", "log", "write"),
}
_PARSING_ERRORS = {
    *("ValueError", "KeyError", "IndexError", "TypeError", "AttributeError", "JSONDecodeError"),
    *("SyntaxError", "ZeroDivisionError", "StopIteration"),
}
_NOT_FROM_TOOLS = {"ImportError", "ModuleNotFoundError", "NameError", "KeyboardInterrupt", "SystemExit"}


def _reports(name: str) -> bool:
    return name in _REPORTING_CALLS or role_of(name) == "answer"


def speaks(nodes: list[ast.AST], error_name: str | None = None) -> bool:
    """It raises, prints or logs, or keeps the error for later."""
    return any(
        isinstance(node, ast.Raise)
        or (isinstance(node, ast.Call) and _reports(last_name(node.func)))
        or (isinstance(node, ast.Name) and node.id == error_name)
        for node in nodes
    )


def caught_names(types: list[ast.expr]) -> set[str]:
    return {last_name(one) for given in types for one in getattr(given, "elts", [given])}


def may_catch_tools(names: set[str]) -> bool:
    return not names or not names <= _NOT_FROM_TOOLS


def is_for_parsing(names: set[str]) -> bool:
    return bool(names) and names <= _PARSING_ERRORS
