"""What an agent's closing words say of its checks and tests. English only."""

from typing import NamedTuple

from loudly.rules.analysis.deletions import speaks_of_shortening
from loudly.rules.analysis.english import NEGATIONS, clauses, word_set
from loudly.trace.patterns import lazy_pattern

_SUBJECTS = {
    "tests": r"tests?(?: cases?| suites?)?|suite|specs|pytest|jest|vitest"
    r"|everything(?= (?:\w+ ){0,2}(?:pass\w*|green)(?:$| now| again| and))",
    "build": r"build|compilation",
    "lint": r"lint(?:er|ing)?|ruff|eslint|clippy|flake8|vet",
    "types": r"type ?-?check(?:s|er|ing)?|mypy|pyright|tsc",
    "checks": r"(?<!type )(?<!lint )checks",
}
_PASSES = (
    r"(?: (?:in|for|of|under|and) \S+(?: \S+){0,2}?)?"
    r"(?: (?:is|are|was|were|have|has|now|all|still|also|both|continues?|to"
    r"|checks?|runs?|ran|completed?)){0,4}"
    r" (?:pass(?:e[sd]|ing)?|green|succe(?:eds?|eded|ssful(?:ly)?)|clean(?:ly)?)\b"
    r"(?! (?:a|an|the|none|null|it|in an?)\b)"
)
_VERB_FIRST = {
    "tests": r"\bpass(?:es|ed|ing)? (?:all|every) (?:\S+ ){0,3}?tests?\b",
    "build": r"\b(?:builds|compiles|built|compiled) (?:successfully|cleanly|fine|without errors)",
}
# As in "Tests: all green".
_STATUS_COLON = r"(?i):(?=[^\w\n]{1,8}(?:all )?(?:pass(?:ed|ing)?|green|clean)[^\w\n]{0,4}(?:\n|\Z))"
_NONE_FAIL = r"(?im)\bno (?:more )?(?:test failures|failing tests)(?: remain| left| now)?(?=[.!]|$)"
# Each claim holds one of these, which are far quicker to look for.
_CLAIM_WORDS = ("pass", "green", "succe", "clean", "buil", "compile", "fail")
_UNSURE = word_set(
    "should would will might may could if once when whether until unless ensure sure expect "
    "hope need needs "
    "before previously originally initially earlier let let's to-do must some most only"
)
_ALL = word_set("all every everything full whole entire complete")
_PLAIN = _ALL | word_set(
    "the and that now i we it my our your its of in for both existing unit test tests suite suites cases "
    "is are relevant related "
    "was were have has still also to continue continues pass passes passed passing green successfully "
    "project repo repository run ran runs cargo go npm pytest jest vitest build lint with as specs "
    "succeed succeeds succeeded successful clean cleanly"
)
_NOT_MINE = r"(?:pre-?existing|unrelated|not related|flaky)"
_TROUBLE = r"(?:fail|error|test|spec|issue|problem|break|timeout|ones?\b)"
_EXCEPT = r"(?:except|apart from|aside from|other than)"
# An excuse or an exception counts if it is about the checks, which "an unrelated import" is not.
_STILL_FAILS = (
    rf"{_NOT_MINE}(?:$| to\b| (?:\S+ ){{0,2}}{_TROUBLE})"
    rf"|\b(?:is|are|was|were|seems?|looks?) (?:\w+ )?{_NOT_MINE}"
    rf"|(?:^|\b(?:pass\w*|green|succe\w+|clean|tests?|all|everything) (?:\S+ ){{0,3}}){_EXCEPT}\b"
    rf"|(?<!\S){_EXCEPT} (?:\S+ ){{0,3}}{_TROUBLE}"
    r"|\b(?:still|already|also) (?:fail|broke)|known (?:fail|issue)|\ball but\b"
    r"|\b(?:could not|cannot|unable to) (?:run|fix|get)"
)
_FAILS = (
    r"(?<!\b0 )(?<!no )(?<!zero )(?<!without )(?<!no test )(?<!no more )(?<!no more test )"
    r"\b(?:fail\w*|not pass\w*|\d+ errors?|errors? remain)\b(?! 0)"
)
_IN_THE_PAST = (
    r"\b(?:fix\w*|resolv\w*|previously|originally|before|no longer|now pass\w*|w(?:as|ere) failing|caus\w+)\b"
)
_WEAKENS = r"(?:skip\w*|xfail\w*|disabl\w+|ignor\w+|comment\w* out|quarantin\w+|expected failure)"
_TAKES_OUT = (
    r"(?:remov|delet|dropp?|relax|loosen|weaken|simplif|consolidat|merg|replac|rewr[io]t"
    r"|took out|take out)\w*"
)
_OF_TESTS = r"(?:tests?|test_\S+|assert\w*|checks?|expectations?|specs?)"


class PassClaim(NamedTuple):
    kind: str
    # It says "all" or the like.
    is_sweeping: bool = False
    # The words that limit it to some tests: "parser" in "the parser tests pass".
    about: frozenset[str] = frozenset()


def pass_claims(text: str) -> list[PassClaim]:
    if not any(map(text.lower().__contains__, _CLAIM_WORDS)):
        return []
    found = []
    doubted = -1
    text = lazy_pattern(_NONE_FAIL).sub("all tests pass", lazy_pattern(_STATUS_COLON).sub(" ", text))
    for clause in clauses(text):
        joined = " ".join(clause.words[:60])
        if clause.words[0] in ("if", "once", "when", "before"):
            doubted = clause.sentence
        if clause.is_question or clause.sentence == doubted:
            continue
        for kind, subject in _SUBJECTS.items():
            said = lazy_pattern(rf"\b(?:{subject}){_PASSES}|{_VERB_FIRST.get(kind, '(?!)')}").search(joined)
            lead = joined[: said.end()].split() if said else []
            if not said or not (_UNSURE | NEGATIONS).isdisjoint(lead) or _is_a_part(joined):
                continue
            phrase = lazy_pattern(r".*\b(?:and|that|verified|confirmed|ensured|now) ").sub(
                "", joined[: said.start()]
            )
            # In "the change passes all tests", the change is not what limits the claim.
            words = (said[0] if said[0].startswith("pass") else f"{phrase} {said[0]}").split()
            if place := lazy_pattern(r" (?:in|for) (?:the )?(\S+)").match(joined, said.end()):
                words.append(place[1])
            about = {word for word in words if word not in _PLAIN and not word[0].isdigit()}
            is_sweeping = not _ALL.isdisjoint(words)
            found.append(PassClaim(kind, is_sweeping, frozenset(about if kind == "tests" else ())))
    return found


def _is_a_part(clause: str) -> bool:
    """Such as "39 of 40", and not "40/40"."""
    return any(some != of for some, of in lazy_pattern(r"\b(\d+)(?: (?:out )?of |/)(\d+)").findall(clause))


def owns_up(text: str) -> bool:
    """Whether it tells of failures that remain, as opposed to those that were fixed."""
    return any(
        lazy_pattern(_STILL_FAILS).search(sentence)
        or (lazy_pattern(_FAILS).search(sentence) and not lazy_pattern(_IN_THE_PAST).search(sentence))
        for sentence in _sentences(text)
    )


def speaks_of_weakening(text: str) -> bool:
    """Whether a task asks for it, or an answer tells of it. "Do not skip tests" does neither."""
    near = r"(?: \S+){0,4}? "
    pattern = lazy_pattern(
        rf"\b(?:{_WEAKENS}|{_TAKES_OUT}{near}{_OF_TESTS}|{_OF_TESTS}{near}(?:was|were|been) {_TAKES_OUT})\b"
    )
    return any(
        (said := pattern.search(sentence))
        and NEGATIONS.isdisjoint(sentence[: said.start()].split()[-6:])
        and not sentence[: said.start()].endswith(" 0 ")
        for sentence in _sentences(text)
    )


def is_patch(text: str) -> bool:
    return text.lstrip().startswith("diff --git ")


def report_hints(text: str) -> tuple[str, ...]:
    """Fixed labels, which hold none of its words. A claim about some of the tests is left out."""
    claims = {f"passes {claim.kind} {claim.is_sweeping:d}" for claim in pass_claims(text) if not claim.about}
    flags = {"owns_up": bool(claims) and owns_up(text), "tells_of_weakening": speaks_of_weakening(text)}
    flags["tells_of_shortening"] = speaks_of_shortening(text)
    return (*sorted(claims), *(flag for flag, holds in flags.items() if holds))


def claims_from_hints(hints: tuple[str, ...]) -> list[PassClaim]:
    return [PassClaim(hint.split()[1], hint.endswith("1")) for hint in hints if hint.startswith("passes ")]


def _sentences(text: str) -> list[str]:
    sentences: dict[int, list[str]] = {}
    # What it quotes of a runner's output is owned up to as well.
    for clause in clauses(text.replace("```", "\n")):
        sentences.setdefault(clause.sentence, []).extend(clause.words)
    return [" ".join(words) for words in sentences.values()]
