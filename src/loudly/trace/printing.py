"""Values as Python prints them, both ways. Nothing here raises."""

import ast
import warnings
from typing import Any

_LONGEST_LITERAL = 100_000


def safe_str(value: object) -> str:
    """`str(value)`, for values whose `__str__` may raise."""
    try:
        return str(value)
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def literal(text: str) -> Any:
    """The value that Python printed so, or else the same text.

    >>> literal("{'a': 1}"), literal("{{1}}")
    ({'a': 1}, '{{1}}')
    """
    return text if len(text) >= _LONGEST_LITERAL else literal_or(text, text)


def literal_or(text: str, default: Any) -> Any:
    try:
        # An odd escape in the text is no business of the reader's.
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return default
