"""Reads how a step ended from the plain rows that smolagents printed in it."""

import re
from dataclasses import dataclass
from itertools import takewhile

from rich.cells import cell_len

from loudly.wording.observations import PRINTS_HEADING, Observation

_RESULT = re.compile(r"(Out|(?:Out - )?Final answer):(?: |$)")
_ERROR = re.compile(
    r"Code (?:execution|parsing) (?:failed|exceeded)"
    r"|Error in (?:code parsing|generating|tool call|calling team)"
    r"|Error while (?:generating|parsing tool)|Error (?:when |whe )?executing (?:tool|request)"
    r"|Unknown tool \S+,"
    r"|Invalid (?:call to tool|request to team)|Argument \S+ (?:is|has type) |Check \S+ failed with"
    r"|If you want to return an answer, please|(?:\w+Error: )?The (?:step passed|step was stopped|sandbox's)"
)
_CHECK = re.compile(r"Check \S+ failed with error")
_IMPORT_ADVICE = "Warning to user: Code execution failed"


@dataclass
class Outcome:
    logs: str | None = None
    value: str | None = None
    answer: str | None = None
    error: str | None = None

    @property
    def observation(self) -> str:
        """As a CodeAgent's model was shown it."""
        last = self.answer if self.value is None else self.value
        return "" if last is None and self.logs is None else Observation(self.logs or "", last).framed()


def is_ending(line: str) -> bool:
    return bool(_RESULT.match(line) or _ERROR.match(line))


def reply_length(rows: list[str], width: int) -> int:
    """How many of the rows are the model's reply, which may itself say "Final answer:" or quote an error."""
    # Rich pads a reply's rows to the terminal's width, and not what follows it.
    full = takewhile(lambda row: cell_len(row) >= width, rows)
    start = max((at + 1 for at, row in enumerate(full) if row.endswith("  ")), default=0)
    endings = [at for at in range(start, len(rows)) if is_ending(rows[at])]
    # Nothing has run yet, so an error is far likelier than a result.
    errors = [at for at in endings if _ERROR.match(rows[at])]
    return next(iter(errors or endings), len(rows))


def outcome_of(text: str, *, ran_code: bool) -> Outcome:
    """With `ran_code`, the step is whole and ran code, so it ended in a result or else in an error."""
    lines = [line for line in text.split("\n") if not line.startswith(_IMPORT_ADVICE)]
    endings = [at for at, line in enumerate(lines) if is_ending(line)]
    logs = next((at for at, line in enumerate(lines) if line.rstrip() == PRINTS_HEADING), None)
    if logs is not None and endings and endings[0] < logs:
        logs = None
    if logs is not None:
        # Printed text ends in an empty line, and may itself look like a result.
        endings = [at for at in endings if not lines[at - 1]][-1:] or endings[-1:]
    end = endings[0] if endings else len(lines)
    if not endings and ran_code:
        end = 0 if logs is None else next((at + 1 for at in range(end - 2, logs, -1) if not lines[at]), end)
    outcome = Outcome(logs=None if logs is None else "\n".join(lines[logs + 1 : end]))
    rest = lines[end:]
    result = _RESULT.match(rest[0]) if rest else None
    if result is None:
        outcome.error = _unescaped("\n".join(rest).strip()) or None
        return outcome
    if check := next((at for at, line in enumerate(rest) if _CHECK.match(line)), None):
        rest, outcome.error = rest[:check], _unescaped("\n".join(rest[check:]).strip())
    value = "\n".join(rest)[result.end() :]
    if result[1] == "Out" or outcome.error:
        outcome.value = value
    else:
        # Some versions print the answer twice.
        outcome.answer = value.partition("\nFinal answer: ")[0] if result[1][:3] == "Out" else value
    return outcome


def with_brackets(observation: str) -> str:
    """A ToolCallingAgent prints `[` as `|`. Those that a `]` closes are put back."""
    characters, bars = list(observation), []
    for found in re.finditer(r"[|\]]", observation):
        if found[0] == "|":
            bars.append(found.start())
        elif bars:
            characters[bars.pop()] = "["
    return "".join(characters)


def _unescaped(error: str) -> str:
    return error.replace("\\]", "]").replace("\\[", "[")
