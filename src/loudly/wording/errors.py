"""The kind, type, line and cause of a step's error, read from the words of smolagents or the sandbox."""

import re
from typing import Literal, TypedDict

Kind = Literal[
    "parsing", "syntax", "runtime", "policy", "limit", "sandbox", "tool", "model", "check", "stopped"
]

_BY_CLASS: dict[str, Kind] = {
    "AgentParsingError": "parsing",
    "AgentGenerationError": "model",
    "AgentToolCallError": "tool",
    "AgentToolExecutionError": "tool",
    "AgentMaxStepsError": "limit",
}
_BY_OPENING: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    (
        "parsing",
        re.compile(r"Error in code parsing|Error while parsing tool call|Your code snippet is invalid"),
    ),
    ("model", re.compile(r"Error (?:in|while) generating")),
    ("check", re.compile(r"Check \S+ failed with error")),
    ("stopped", re.compile(r"Agent interrupted")),
    (
        "tool",
        re.compile(
            r"Error (?:when |whe )?executing (?:tool|request to team member)|Error in tool call execution"
            r"|Unknown tool |Invalid (?:call to tool|request to team member)|Error in calling team member"
            r"|If you want to return an answer, please do not|Argument \S+ (?:is|has type) "
        ),
    ),
)
_SYNTAX = re.compile(r"Code (?:parsing|execution) failed on line (\d{1,9}|None) due to:\s+(\w+)")
_FAILED_AT = re.compile(r"Code execution failed at line\s+'")
_DUE_TO = re.compile(r"'\s+(?:due\s+to|because\s+of\s+the\s+following\s+error):\s*")
_EXCEPTION = re.compile(r"([A-Za-z_][\w.]*)(?::|$)")
_TOOL_EXCEPTION = re.compile(r": ([A-Z]\w*(?:Error|Exception)): ")
_AFTER_ARGUMENTS = re.compile(r": (?=[A-Z]\w*(?:Error|Exception): )")
_SYNTAX_OPENING = re.compile(r"Code (?:parsing|execution) failed on line \w+ due to:\s*")
_UNDEFINED = re.compile(r"(?:name|variable|evaluation:) [`'](\w+)[`'] is not|tried to execute (\w+)")
_LIMIT = re.compile(
    r"Reached the max number of operations|Maximum number of \d+ iterations"
    r"|Code execution exceeded the maximum execution time|Reached max (?:steps|iterations)"
)
_POLICY = re.compile(
    r"Import (?:of|from) \S+ is not allowed|Forbidden (?:access to|function evaluation|call to)"
    r"|It is not permitted to evaluate other functions|Cannot assign to name "
    r"|Invoking a builtin function that has not been explicitly added"
)

# The sandbox follows an exception with its places, a line each, and then a line of advice.
_SANDBOX_PLACE = re.compile(r"(?:That is|Called from) line (\d{1,9}|None)( of step \d+)?[.,:]")
_SANDBOX_ADVICE: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("policy", re.compile(r"The sandbox refused this|This is the user's rule")),
    ("limit", re.compile(r"The code reached the (?:sandbox's )?limit on ")),
    ("runtime", re.compile(r".*Variables set before the error still exist\.$")),
)
# A step that the sandbox ended from outside is told in one line.
_SANDBOX_ENDING = re.compile(
    r"(?P<cause>(?:(?P<type>\w+Error): )?"
    r"(?:(?P<limit>The step passed|The step was stopped|Files passed)|(?P<sandbox>The sandbox's worker)"
    r"|The Python process) .{0,500}?)(?: It was at line (?P<line>\d{1,9})(?:, in .{1,100}?)?\.)?"
    r" (?:Variables are as they were|The variables, functions and imports of earlier|A library's threads)"
)


class Diagnosis(TypedDict):
    """The fields of a `StepError` that its message gives."""

    kind: Kind
    type: str | None
    line: int | None
    cause: str | None
    undefined: str


def diagnose(message: str, error_class: str | None = None, code: str = "") -> Diagnosis:
    """`error_class` is the name of smolagents' exception, and `code` is that of the step."""
    kind, error_type, line = classify(message, error_class, code)
    return Diagnosis(
        kind=kind,
        type=error_type,
        line=line,
        cause=cause_in(message, kind),
        undefined=undefined_name(message),
    )


def cause_in(message: str, kind: Kind) -> str | None:
    """The message without its opening, its advice, and the code or arguments that it quotes.

    None when that is the whole message, and empty when the message ends before its cause.

    >>> cause_in("Code execution failed at line 'd[1]' due to: KeyError: 1", "runtime")
    'KeyError: 1'
    """
    cause = _without_advice(message)
    if opening := _SYNTAX_OPENING.match(cause):
        # The code is quoted after the first line. Older versions give the reason after that.
        first, _, rest = cause[opening.end() :].partition("\n")
        _, marked, reason = f"\n{rest}".rpartition("Error: ")
        cause = f"{first}: {reason}" if marked and ":" not in first else first
    elif cause.startswith("Code execution failed at line"):
        due = _DUE_TO.search(cause)
        cause = cause[due.end() :] if due else ""
    elif kind == "tool":
        tool, marked, rest = cause.partition(" with arguments ")
        if marked and (end := _AFTER_ARGUMENTS.search(rest)):
            cause = tool + rest[end.start() :]
    return None if cause == message.strip() else cause


def undefined_name(message: str) -> str:
    """The variable or function that the code used and nothing had defined. Empty for any other error."""
    found = _UNDEFINED.search(message)
    return found[1] or found[2] if found else ""


def _without_advice(message: str) -> str:
    """The message without the places and the advice that the sandbox adds for the model."""
    message = message.strip()
    if ending := _SANDBOX_ENDING.match(message):
        return ending["cause"]
    return _split_advice(message)[0]


def _split_advice(message: str) -> tuple[str, Kind | None, int | None]:
    """What stands before the sandbox's additions, the kind that they tell, and the line in this step."""
    if not _FAILED_AT.match(message):
        return message, None, None
    *lines, advice = message.split("\n")
    kind = next((kind for kind, words in _SANDBOX_ADVICE if words.match(advice)), None)
    if not kind or not lines:
        return message, None, None
    line = None
    while place := _SANDBOX_PLACE.match(lines[-1]):
        if place[1].isdigit() and not place[2]:
            line = int(place[1])
        if lines.pop().startswith("That is"):
            break
    return "\n".join(lines), kind, line


def classify(
    message: str, error_class: str | None = None, code: str = ""
) -> tuple[Kind, str | None, int | None]:
    """The error's kind, the type of the exception behind it, and its line in `code`, where they show.

    >>> classify("Code execution failed at line 'd[1]' due to: KeyError: 1", code="d = {}\\nd[1]")
    ('runtime', 'KeyError', 2)
    """
    message = message.strip()
    if syntax := _SYNTAX.match(message):
        return "syntax", syntax[2], int(syntax[1]) if syntax[1].isdigit() else None
    kind = _BY_CLASS.get(error_class or "") or next(
        (kind for kind, opening in _BY_OPENING if opening.match(message)), None
    )
    if kind:
        raised = _TOOL_EXCEPTION.search(message) if kind == "tool" else None
        return kind, raised[1] if raised else None, None

    if ending := _SANDBOX_ENDING.match(message):
        kind = "limit" if ending["limit"] else "sandbox" if ending["sandbox"] else "runtime"
        return kind, ending["type"], int(ending["line"]) if ending["line"] else None

    message, told_kind, told_line = _split_advice(message)
    cause, line = message, None
    if (failed := _FAILED_AT.match(message)) and (due := _DUE_TO.search(message, failed.end())):
        cause, line = message[due.end() :], _line_of(message[failed.end() : due.start()], code)
    named = _EXCEPTION.match(cause)
    error_type = named[1] if named and (failed or named[1].endswith(("Error", "Exception"))) else None
    if told_kind:
        return told_kind, error_type, told_line
    if named and error_type:
        cause = cause[named.end() :]
    cause = " ".join(cause[:300].split())
    if _LIMIT.match(cause):
        return "limit", error_type, line
    return "policy" if _POLICY.match(cause) else "runtime", error_type, line


def _line_of(statement: str, code: str) -> int | None:
    """smolagents quotes the top-level statement that failed, so one that begins a line is preferred."""
    if not statement:
        return None
    padded = f"\n{code}\n"
    for needle in (f"\n{statement}\n", f"\n{statement}", statement):
        if (at := padded.find(needle)) >= 0:
            return padded.count("\n", 0, at + 1)
    return None
