"""Whether an answer is the known one: exactly, by number, by pattern, or by the user's function."""

import re
from decimal import Decimal
from numbers import Number
from typing import Any, NamedTuple

from loudly import settings
from loudly.render.text import one_line
from loudly.studies.writeups import redacted

# Commas group thousands. Digits that go on from a name, as in "A-17", are no number.
_NUMBER = (
    r"(?<![\w.])(?<!\w-)[-+]?[$€£]?"
    r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
)
_QUOTED = 200


class Judgement(NamedTuple):
    right: bool
    # One line, redacted.
    why: str


def exactly(answer: Any, expected: str) -> Judgement:
    """Space at the ends does not count. An answer that is a number has no spelling, so 7.5 is "7.50".

    Nor has a truth value: a spreadsheet saves True as TRUE, and JSON as true.
    """
    given, wanted = _text(answer), _text(expected)
    right = given == wanted or (given.lower() == wanted.lower() and wanted.lower() in ("true", "false"))
    if not right and isinstance(answer, Number):
        number = as_number(answer)
        right = number is not None and number == as_number(expected)
    ending = "as expected" if right else f"not {_quoted(expected)}"
    return Judgement(right, f"the answer is {_quoted(answer)}, {ending}")


def by_number(answer: Any, expected: Decimal, tolerance: Decimal) -> Judgement:
    """The answer may be a sentence, but with one number: among several, the right one could be luck."""
    wanted = f"{expected:f}" + (f" within {tolerance:f}" if tolerance else "")
    numbers = {_decimal(found) for found in re.findall(_NUMBER, _text(answer).replace("\u2212", "-"))}
    if len(numbers) != 1:
        holds = f"{len(numbers)} numbers" if numbers else "no number"
        return Judgement(False, f"the answer {_quoted(answer)} holds {holds}, and should hold one: {wanted}")
    right = abs(numbers.pop() - expected) <= tolerance
    return Judgement(right, f"the answer is {_quoted(answer)}, which is {'' if right else 'not '}{wanted}")


def by_pattern(answer: Any, pattern: str) -> Judgement:
    right = re.search(pattern, _text(answer)) is not None
    verb = "matches" if right else "does not match"
    return Judgement(right, f"the answer {_quoted(answer)} {verb} the pattern {_quoted(pattern)}")


def by_function(answer: Any, spec: str) -> Judgement:
    """It returns a bool, or a bool and why. A failed `assert` is a wrong answer, a crash a `LoadError`."""
    from loudly.adapters.loading import LoadError, load_object, users_code

    function = load_object(spec, settings.project_folder())
    with users_code(spec):
        try:
            said = function(answer)
        except AssertionError as error:
            said = False, str(error)
    right, why = said if isinstance(said, tuple) and len(said) == 2 else (said, "")
    # By name, to take in NumPy's.
    if type(right).__name__ not in ("bool", "bool_"):
        raise LoadError(f"{spec} should return True or False, or one of them and why, not {_quoted(said)}")
    reason = f": {one_line(redacted(str(why)), _QUOTED)}" if why else ""
    return Judgement(bool(right), f"{spec} {'accepts' if right else 'refuses'} {_quoted(answer)}{reason}")


def as_number(value: Any) -> Decimal | None:
    """None unless all of it is one finite number."""
    text = str(value).strip()
    return _decimal(text) if re.fullmatch(_NUMBER, text) else None


def _decimal(text: str) -> Decimal:
    return Decimal(re.sub("[,$€£]", "", text))


def _text(answer: Any) -> str:
    return str(answer).strip().replace("\r\n", "\n")


def _quoted(value: Any) -> str:
    return f'"{one_line(redacted(_text(value)), _QUOTED)}"'
