"""What the rules of coding runs would read from a task, a call or a result that is not stored whole."""

from collections.abc import Mapping
from typing import Any

from loudly.rules.analysis.coding.checks import as_hint, checks_in, output_of, verdicts
from loudly.rules.analysis.coding.edits import EditReader
from loudly.rules.analysis.coding.reports import speaks_of_weakening
from loudly.rules.analysis.deletions import speaks_of_shortening
from loudly.values import encode


def task_hints(task: str) -> tuple[str, ...]:
    readers = {"asks_for_weakening": speaks_of_weakening, "asks_for_shortening": speaks_of_shortening}
    return tuple(hint for hint, reads in readers.items() if reads(task))


def call_hints(tool: str, arguments: Mapping[Any, Any]) -> tuple[str, ...]:
    edits = any(EditReader().edits(tool, arguments, ""))
    return (*map(as_hint, checks_in(tool, arguments)), *(["edits_tests"] if edits else []))


def result_hints(result: Any) -> tuple[str, ...]:
    return verdicts(output_of(result if isinstance(result, str) else encode(result)))
