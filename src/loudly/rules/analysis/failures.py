"""When two failures are the same one, and how to quote one."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from loudly.rules.analysis.english import shortened
from loudly.rules.analysis.writes import is_open_ended
from loudly.trace.events import StepError
from loudly.trace.patterns import lazy_pattern

_PLACE = lazy_pattern(
    r" ?\((?:<\w+>, |detected at )line \d+\)| (?:on|at) line \d+|, line \d+| at 0x[0-9a-f]+"
)
_WORD_CHARACTER = lazy_pattern(r"\w")
_LONGEST_QUOTE = 80
_MOST_ECHOES = 64
_LONGEST_ITEM = 200
_REMEDIES = {
    "parsing": "Show the model one short example of an action, or use a model that keeps to the format.",
    "syntax": "Check that replies are not cut off by a token limit, or use a model that writes valid Python.",
    "policy": "Allow what the code needs, such as the import, or give the agent a tool that does this work.",
    "limit": "Raise the limit, or move the heavy work into a tool.",
    "sandbox": "The executor failed, not the model: check its set-up.",
    "model": "The call to the model fails: check its key, its quota and the size of the context.",
    "check": "Have the check of the final answer say what a good answer looks like.",
}
# Failures that no other arguments or code would mend.
_OUTAGE = lazy_pattern(
    r"(?i)rate.?limit|too many requests|quota|(?:enough|insufficient|out of) credits|api.?key|unauthori[sz]ed"
    r"|\(forbidden\)|service (?:is )?(?:down|unavailable)|bad gateway|internal server error"
    r"|connection ?(?:error|refused|reset)|disk (?:is )?full|no space left"
    r"|(?:error|http|status(?: ?code)?)\W{1,3}(?:40[13]|429|50[0234])\b|\b(?:40[13]|429|50[0234]) \w+ error"
)
_OUTAGE_REMEDY = "Mend what is behind it (a service, a key, a quota, a disk): no other call will do better."
# A shorter error, such as "Error: invalid date", leaves the model to guess.
_FEWEST_CLEAR_WORDS = 5
# Exceptions that no description of a tool would prevent.
_OWN_BUGS = ("ZeroDivisionError", "NameError", "UnboundLocalError", "RecursionError")


def stated_cause(error: StepError) -> str:
    return error.message.strip() if error.cause is None else error.cause


def cause_of(error: StepError) -> str:
    """What went wrong, without advice, or the line numbers and quoted code that change from try to try.

    Empty when the message does not show it.
    """
    if error.kind == "parsing":
        return "the reply held no usable action"
    return " ".join(_PLACE.sub("", stated_cause(error)).split())


def cause_key(error: StepError) -> str:
    """Equal for two errors with one cause, whatever was stored of their messages. Empty when unknown."""
    return error.cause_hash or cause_of(error) or error.hash


def without_echo(message: str, arguments: Iterable[Any]) -> str:
    """The message with a blank wherever it repeats one of these values as a whole word.

    >>> without_echo("Error: /a/b denied, a 403", ["/a/b", 40])
    'Error: … denied, a 403'
    """
    values = {str(value) for value in islice(arguments, _MOST_ECHOES) if isinstance(value, str | int | float)}
    for value in sorted(values - {""}, key=lambda value: (-len(value), value)):
        message = _blanked(message, value)
    return message


def _blanked(text: str, word: str) -> str:
    """By plain search, since a pattern would have to be compiled for each new argument."""
    kept, start, at = [], 0, text.find(word)
    while at >= 0:
        end = at + len(word)
        if _WORD_CHARACTER.match(text, end) or (at and _WORD_CHARACTER.match(text, at - 1)):
            at = text.find(word, at + 1)
        else:
            kept.append(text[start:at])
            start, at = end, text.find(word, end)
    return "…".join([*kept, text[start:]])


def item_words(values: Iterable[Any]) -> Counter[str]:
    """The runs of letters and of digits by which these arguments name an item."""
    text = " ".join(str(value)[:_LONGEST_ITEM] for value in islice(values, _MOST_ECHOES))
    return Counter(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def is_respelling(one: Counter[str], other: Counter[str]) -> bool:
    """Whether both name one item: in another case or order, or with words or an ending added.

    >>> [is_respelling(item_words(["a.txt"]), item_words([path])) for path in ("./A.txt", "b.txt")]
    [True, False]
    """
    short, long = sorted((_surplus(one, other), _surplus(other, one)), key=len)
    return short in ("", long) or (short.isalpha() and len(short) > 2 and long.startswith(short))


def _surplus(one: Counter[str], other: Counter[str]) -> str:
    return "".join([word * (times - other.get(word, 0)) for word, times in one.items()])


def quoted(text: Any) -> str:
    """A short ending for a message. Empty for what is not text, or was not stored."""
    line = " ".join(text[: 4 * _LONGEST_QUOTE].split()) if isinstance(text, str) else ""
    return f": {shortened(line, _LONGEST_QUOTE)}" if line else ""


def is_outage(failure: Any) -> bool:
    return failure is not None and _OUTAGE.search(str(failure)[:400]) is not None


def is_clear(failure: Any) -> bool:
    return len(str(failure)[:400].split()) >= _FEWEST_CLEAR_WORDS


def remedy_for_tool(tool: str, failure: Any) -> str:
    """For a tool that fails in one way, whatever it is given."""
    if is_outage(failure):
        return _OUTAGE_REMEDY
    if is_open_ended(tool):
        return "Rewording the command will not help. Give the agent what it lacks, or say that it is absent."
    if is_clear(failure):
        return (
            f"The model does not act on the error. Say in the description of `{tool}` how to check for this "
            "beforehand, and what to do in its place."
        )
    return f"Have the error of `{tool}` say what is wrong and what a right call looks like."


def remedy_for(error: StepError) -> str:
    if error.kind in ("runtime", "tool") and is_outage(stated_cause(error)):
        return _OUTAGE_REMEDY
    if error.kind == "runtime" and error.undefined:
        return f"Nothing defines `{error.undefined}`: look for an import or an earlier step that failed."
    if error.kind == "policy" and error.undefined:
        return f"There is no `{error.undefined}`: give the agent such a tool, or tell it which one to use."
    if error.kind == "runtime" and error.type == "ModuleNotFoundError":
        return "Install the module, or take it off the imports that the agent is allowed."
    if error.kind == "runtime" and error.type in _OWN_BUGS:
        return "The model does not mend its own bug: split the task, or use a stronger model."
    return _REMEDIES.get(
        error.kind, "Describe what the tools take and return, so that the model need not guess at it."
    )
