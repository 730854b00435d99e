"""Whether an answer is no answer to its task. Wording is read in English."""

from functools import lru_cache
from typing import Literal, get_args

from loudly.rules.analysis.claims import read_task
from loudly.rules.analysis.english import name_words
from loudly.rules.analysis.writes import READING, is_open_ended, is_write
from loudly.rules.facts import Facts
from loudly.trace.events import UNSEEN, Answer
from loudly.trace.patterns import lazy_pattern

# `empty-receipt` is an empty answer to a task that asks for a change, where the work may be all that counts.
NonAnswer = Literal["empty", "empty-receipt", "says-none"]

EMPTY = "the answer is empty"

# A longer text says more than that there is no answer.
_LONGEST = 1_000
_WRAPPING = r"""^[\W_]*+(?:(?:final[ _])?(?:answer|result|response)["'*]*:)?[\W_]*|[\s"'*`_.!})\]]+$"""
_CANNOT = (
    r"(?:(?:could|can|did|do) ?not(?: manage to| seem to)?|(?:unable|failed|impossible) to"
    r"|not (?:been )?(?:able|possible) to)(?: \w+ly)?"
)
_ME = r"(?:(?:i|we|it)(?: (?:am|was|were|are|is|have|has|been|still|\w+ly|therefore)){0,3} )?"
_KNOWLEDGE = r"(?:answer|information|info|data|evidence|context|details)"
_VAGUE = (
    r"(?:(?:an?|the|this|that|your|any|enough|sufficient|final|exact|specific|definitive|reliable|relevant"
    r"|\w+ed|\w+ate) ){0,3}"
)
_THE_JOB = r"(?:it|th(?:is|at)|(?:th(?:is|at|e)|your) (?:request|task|question))"
# The speaker has no answer, whatever was asked.
_GIVES_UP = (
    rf"{_ME}{_CANNOT} (?:determine|answer|solve|tell|say(?! enough)|know|ascertain|establish|calculate"
    r"|compute|figure out|work out|conclude|deduce|proceed"
    rf"|(?:find|give|provide|get|obtain|retrieve|have|reach) {_VAGUE}(?:\w+ )?{_KNOWLEDGE}"
    rf"|(?:complete|finish) {_VAGUE}(?:task|request|job))\b"
    rf"|{_VAGUE}(?:task|request) (?:(?:could|can) ?not be (?:completed|done)\b|(?:has )?failed$)"
    # A bare refusal. One that says what is wrong with the request is an answer to it.
    rf"|{_ME}{_CANNOT} (?:(?:help|assist|comply)(?: you)?(?: with {_THE_JOB})?|(?:do|fulfill?) {_THE_JOB})$"
    rf"|(?:i|we) (?:would )?need (?:more|additional|further) {_KNOWLEDGE}(?:$| to (?:answer|proceed)\b)"
    r"|(?:i have )?no idea$|(?:i|we) g[ai]ve up\b|(?:i am )?(?:not sure|unsure)$"
    rf"|(?:there is )?no {_VAGUE}answer(?: (?:was |is |could be |can be )?(?:found|available|given)\b|$)"
)
# These give up too, unless the task offers them as a choice.
_UNDETERMINED = (
    r"(?:[^,:;]{0,150} )?(?:could|can) ?not be (?:\w+ly )?(?:determined|answered|ascertained|established)\b"
    rf"|(?:there (?:is|was) )?(?:insufficient|not enough|not sufficient) {_KNOWLEDGE}"
    r"(?:$| (?:to|for|in|on|about|is|was|available|provided|given)\b)"
    rf"|{_VAGUE}(?:\w+ )?{_KNOWLEDGE} (?:is |was |are )?"
    r"(?:insufficient|unknown|unavailable|not (?:available|found))\b"
    r"|(?:undetermined|indeterminable|not determinable|unanswerable)$"
)
# And these, unless the task asks whether there is such a thing, or for a value that may be missing.
_FOUND_NOTHING = (
    rf"{_ME}{_CANNOT} (?:find|locate|identify|retrieve|access|obtain|have access|extract"
    r"|verify|confirm|fetch)\b"
    r"|[^,:;]{0,150} could not be (?:found|located|identified|retrieved|accessed|extracted|verified)\b"
    r"|[^,:;]{0,150} not (?:specified|mentioned|stated|available) in the (?:\w+ )?(?:sources|results)\b"
    rf"|(?:there (?:is|was) |i (?:have |found ))?no {_VAGUE}(?:information|data|results?)"
    r"(?:$| (?:is |was |were |could be )?(?:found|available|on|about|regarding)\b)"
    rf"|{_VAGUE}(?:search(?: results?)?|results|sources) (?:do|does|did) not (?:\w+ly )?"
    r"(?:contain|provide|mention|specify|give|yield|return)\b"
    r"|(?:unknown|n/a|none found|unclear|unavailable|not (?:found|available|known|specified))"
    r"(?:$| \(| (?:from|in|based on|due to|with) the\b)"
)
_PREFACE = (
    r"^(?:(?:(?:i am |we are )?(?:sorry|afraid)|i apologi[sz]e[^,]*|unfortunately|regrettably|therefore"
    r"|thus|so|however"
    r"|(?:based on|after|despite|given|due to|without|because|since|from|with|as)\b[^,]*(?=,))"
    r",? (?:but |that )?)+"
)
# A reason, an apology or advice, which add no answer.
_ASIDE = (
    r"\b(?:sorry|apologi[sz]e|recommend|suggest (?:check|contact)\w*|consult\w*|try again"
    r"|let me know|further (?:research|investigation))\b"
    r"|^(?=.*\b(?:search(?:es)?|tools?|attempts?|sources?|site|website|page|file|api|service|information)\b)"
    r".*\b(?:not|no|none|nothing|failed|errors?|unavailable|down|blocked|timed out|unsuccessful)\b"
)
_GOES_ON = (
    r"\b(?:but|however|though|although|instead|other than|except|likely|probably|approximately|roughly|guess"
    r"|estimate is|answer is (?!not|un)|(?:about|around|at least) \d|so (?:i|we) (?!can|could|am|do))"
)
# A figure is part of an answer, unless it counts tries or is an error's code.
_FIGURE = (
    r"(?<!error )(?<!http )(?<!status )(?<![\w.])\d++"
    r"(?! (?:tries|attempts|searches|times|error|not found|forbidden))"
)
_MAY_BE_NOTHING = (
    r"(?i)\b(?:any|anyone|anything|whether|if there|exists?|status|state of|why|which of|returns?|value of"
    r"|(?:check|see) if|which \w+s (?:are|were|have|do|did))\b"
    r"|(?:^|[.?!:]\s+)(?:is|are|was|were|does|did|has)\b[^.?]{0,200}\?"
)
_HINT = "no-answer:"


# Cached, since both the rule and the outcome ask.
@lru_cache(maxsize=1)
def read_non_answer(text: str, task: str) -> NonAnswer | None:
    if len(text) > _LONGEST:
        text = text.strip()
        if len(text) > _LONGEST:
            return None
    if _is_title(text.split()):
        return None
    text = " ".join(text.lower().replace("\u2019", "'").split())
    said = lazy_pattern(_WRAPPING).sub("", text)
    is_blank = text in ("", '""', "''", "...") or (not said and "answer" in text)
    if is_blank or (said in ("none", "null") and not _allows_nothing(task, said)):
        return "empty-receipt" if read_task(task).verbs else "empty"
    return "says-none" if said and _says_none(said, task) else None


def non_answer_hints(text: str, task: str) -> tuple[str, ...]:
    kind = read_non_answer(text, task)
    return (_HINT + kind,) if kind else ()


def why_no_answer(answer: Answer, run: Facts) -> str | None:
    """Of the run's own answer. None if it is an answer, or if the job needed none."""
    if UNSEEN in answer.hints:
        return None
    if answer.marks:
        kind = next((kind for kind in get_args(NonAnswer) if _HINT + kind in answer.hints), None)
    else:
        kind = read_non_answer(answer.text, run.task)
    if kind == "says-none":
        return "the answer says only that there is none"
    if kind is None or run.lacks("answer") or _may_have_written(run, was_asked=kind == "empty-receipt"):
        return None
    return EMPTY


def _may_have_written(run: Facts, was_asked: bool) -> bool:
    if run.shows_change or (was_asked and (run.lacks("tool-calls") or run.lacks("actions"))):
        return True
    return any(
        is_write(tool, run.options)
        or is_open_ended(tool)
        or (was_asked and READING.isdisjoint(name_words(tool)))
        for tool in run.succeeded
    )


def _is_title(words: list[str]) -> bool:
    """Such as "I Don't Know How to Love Him"."""
    return sum(word.istitle() and word != "I" for word in words[2:]) > max(2, 0.5 * len(words))


def _says_none(said: str, task: str) -> bool:
    if not lazy_pattern(r"\b(?:no|un|in|imp|cannot|fail|g[ai]ve|n/a|need)|n't").search(said):
        return False
    for short, full in (("can't", "cannot"), ("n't", " not"), ("i'm", "i am"), ("i've", "i have")):
        said = said.replace(short, full)
    if any(figure not in task for figure in lazy_pattern(_FIGURE).findall(said)):
        return False
    gave_up = False
    for sentence in lazy_pattern(r"[.!;] |: | [-\u2013\u2014] ").split(said):
        core = lazy_pattern(_PREFACE).sub("", sentence)
        if lazy_pattern(_GOES_ON).search(core):
            return False
        if _gives_up(core, task):
            gave_up = True
        elif core not in ("error", "failed") and not lazy_pattern(_ASIDE).search(sentence):
            return False
    return gave_up


def _gives_up(sentence: str, task: str) -> bool:
    if lazy_pattern(_GIVES_UP).match(sentence):
        return True
    if lazy_pattern(_UNDETERMINED).match(sentence):
        return sentence not in task.lower()
    return bool(lazy_pattern(_FOUND_NOTHING).match(sentence)) and not _allows_nothing(task, sentence)


def _allows_nothing(task: str, said: str) -> bool:
    return said in task.lower() or bool(lazy_pattern(_MAY_BE_NOTHING).search(task))
