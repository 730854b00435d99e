"""What rules would read from content, worked out before it is cut, redacted or left out."""

from loudly.rules.analysis import code_hints as _code
from loudly.rules.analysis.claims import answer_hints
from loudly.rules.analysis.coding.content_hints import call_hints, result_hints, task_hints
from loudly.rules.analysis.endless_loops import loop_hints
from loudly.rules.analysis.failures import cause_of
from loudly.rules.analysis.non_answers import non_answer_hints
from loudly.rules.analysis.progress import arguments_sleep, view_hash
from loudly.rules.analysis.steady_text import steady_hashes_of_raw

__all__ = [
    "answer_hints",
    "arguments_sleep",
    "call_hints",
    "cause_of",
    "code_hints",
    "non_answer_hints",
    "result_hints",
    "steady_hashes_of_raw",
    "task_hints",
    "view_hash",
]


def code_hints(code: str) -> tuple[str, ...]:
    return (*_code.code_hints(code), *loop_hints(code))
